"""Runs the evidence models over the clips that the journal does not hold yet."""

import logging
from collections.abc import Callable, Iterable
from contextlib import ExitStack, closing
from functools import partial
from itertools import batched
from typing import Any

import numpy as np
from tqdm import tqdm

from apgrpo_hf.audio import decoding
from apgrpo_hf.corpora.records import Clip, Problems, describe_span
from apgrpo_hf.corpora.screening import SharedTranscript
from apgrpo_hf.dataset.columns import HeardWord
from apgrpo_hf.dataset.manifest import AnchorModel, EvidenceSource
from apgrpo_hf.evidence.agreement import matches_its_sound
from apgrpo_hf.evidence.alignment import align_words
from apgrpo_hf.evidence.dividing import divide_transcript
from apgrpo_hf.evidence.jobs import HearSounds, HearWords
from apgrpo_hf.evidence.journal import Journal
from apgrpo_hf.evidence.whisperx import WhisperXAligner
from apgrpo_hf.hardware.team import spread
from apgrpo_hf.metrics import normalise
from apgrpo_hf.policies.ctc.paths import likeliest_words

logger = logging.getLogger(__name__)


class Listener:
    """Each model is loaded only if some clip needs it."""

    def __init__(self, source: EvidenceSource, journal: Journal, batch_size: int) -> None:
        self._source, self._journal, self._batch_size = source, journal, batch_size
        self._speller = source.speller()

    def divide(self, transcripts: list[SharedTranscript], problems: Problems) -> None:
        """Give each piece of a long recording its share of the transcript."""
        self._make_ppgs([piece for transcript in transcripts for piece in transcript.pieces])
        for transcript in tqdm(transcripts, desc="Aligning transcripts", unit="file", disable=None):
            pieces = transcript.pieces
            texts = divide_transcript(transcript.text, partial(self._ppgs, pieces), self._speller)
            if texts is None:
                problems.keep_untranscribed(
                    pieces[0].record.path, "the transcript does not align with the audio"
                )
                continue
            for piece, text, ppg in zip(pieces, texts, self._ppgs(pieces), strict=True):
                if not normalise(text, self._source.language):
                    reason = "no word of the transcript falls here"
                elif not matches_its_sound(text, ppg, self._speller):
                    reason = "the transcript does not match the sound"
                else:
                    piece.record.text = text
                    continue
                part = describe_span(piece.offset, piece.offset + piece.duration)
                problems.keep_untranscribed(piece.record.path, reason, part)

    def gather(self, clips: list[Clip]) -> None:
        keys, models = {clip.audio_key for clip in clips}, self._source.anchor_models
        if done := keys.intersection(*(self._journal.finished(model.aligned_id) for model in models)):
            logger.info("Reusing the evidence of %d of %d clips.", len(done), len(keys))
        self._make_ppgs(clips)
        for model in models:
            self._make_words(model, clips)
            if keys - self._journal.finished(model.aligned_id):
                self._align(model, clips)

    def heard(self, clip: Clip) -> list[list[HeardWord]]:
        """By each anchor model, once gathered."""
        return [
            self._journal.result(model.aligned_id, clip.audio_key) for model in self._source.anchor_models
        ]

    def columns(self, clip: Clip) -> dict[str, Any]:
        first, *others = self.heard(clip)
        ppg = list(self._journal.result(self._source.ppg_id, clip.audio_key))
        return {"anchors": first, "other_anchors": others, "ppg": ppg, "evidence_id": self._source.id}

    def _make_words(self, model: AnchorModel, clips: list[Clip]) -> None:
        source, durations = self._source, {clip.audio_key: clip.duration for clip in clips}
        if model.revision != source.ctc_revision:
            job = HearWords(model.name, source.language)
            self._fill(model.words_id, model.name, clips, partial(self._run, job))
            return

        def read(key: str) -> list[tuple[str, float]]:
            """The CTC model need not listen twice: its PPG holds its words."""
            return likeliest_words(self._journal.result(source.ppg_id, key), durations[key], self._speller)

        self._fill(
            model.words_id, "Reading words", clips, lambda batches: (map(read, keys) for keys in batches)
        )

    def _align(self, model: AnchorModel, clips: list[Clip]) -> None:
        source, durations = self._source, {clip.audio_key: clip.duration for clip in clips}
        with ExitStack() as stack:
            if source.whisperx:
                whisperx = stack.enter_context(
                    closing(WhisperXAligner(source.whisperx["model"], source.language))
                )

            def align(key: str) -> list[HeardWord]:
                words = self._journal.result(model.words_id, key)
                if source.whisperx:
                    return whisperx(words, decoding.from_bytes(self._journal.audio(key)))
                ppg = self._journal.result(source.ppg_id, key)
                return align_words(words, ppg, durations[key], self._speller)

            self._fill(
                model.aligned_id, "Aligning", clips, lambda batches: (map(align, keys) for keys in batches)
            )

    def _make_ppgs(self, clips: list[Clip]) -> None:
        source = self._source
        self._fill(source.ppg_id, source.ctc_model, clips, partial(self._run, HearSounds(source)))

    def _fill(
        self, maker: str, label: str, clips: list[Clip], make: Callable[[list[list[str]]], Iterable[Any]]
    ) -> None:
        """`make` takes batches of audio keys, and gives a batch of results for each."""
        durations = {clip.audio_key: clip.duration for clip in clips}
        # Clips of like length finish decoding together.
        waiting = sorted(
            durations.keys() - self._journal.finished(maker), key=lambda key: (-durations[key], key)
        )
        if not waiting:
            return
        batches = [list(keys) for keys in batched(waiting, self._batch_size, strict=False)]
        with tqdm(
            desc=label, unit="clip", total=len(durations), initial=len(durations) - len(waiting)
        ) as progress:
            for keys, results in zip(batches, make(batches), strict=True):
                self._journal.add(maker, zip(keys, results, strict=True))
                progress.update(len(keys))

    def _run(self, job: Any, batches: list[list[str]]) -> Iterable[Any]:
        return spread(job, ([self._journal.audio(key) for key in keys] for keys in batches))

    def _ppgs(self, clips: list[Clip]) -> Iterable[np.ndarray]:
        return (self._journal.result(self._source.ppg_id, clip.audio_key) for clip in clips)
