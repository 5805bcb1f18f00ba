"""Runs the evidence models over the clips that the journal does not hold yet."""

import logging
from collections.abc import Callable, Iterable
from contextlib import closing
from functools import cached_property, partial
from typing import Any

import numpy as np
from tqdm import tqdm

from apgrpo_hf import audio
from apgrpo_hf.corpora.records import Clip, Problems, describe_span
from apgrpo_hf.corpora.screening import SharedTranscript
from apgrpo_hf.dataset.manifest import EvidenceSource
from apgrpo_hf.evidence.alignment import align_words
from apgrpo_hf.evidence.dividing import divide_transcript
from apgrpo_hf.evidence.journal import Journal
from apgrpo_hf.evidence.ppg import PosteriorModel
from apgrpo_hf.evidence.whisperx import WhisperXAligner
from apgrpo_hf.metrics import normalise
from apgrpo_hf.policies.base import Policy
from apgrpo_hf.policies.loading import best_device, load_policy

logger = logging.getLogger(__name__)


class Listener:
    """Each model is loaded only if some clip needs it."""

    def __init__(self, source: EvidenceSource, journal: Journal, batch_size: int) -> None:
        self._source, self._journal, self._batch_size = source, journal, batch_size
        self._alphabet = source.alphabet()

    def divide(self, transcripts: list[SharedTranscript], problems: Problems) -> None:
        """Give each piece of a long recording its share of the transcript."""
        self._make_ppgs([piece for transcript in transcripts for piece in transcript.pieces])
        for transcript in tqdm(transcripts, desc="Aligning transcripts", unit="file", disable=None):
            pieces = transcript.pieces
            texts = divide_transcript(transcript.text, partial(self._ppgs, pieces), self._alphabet)
            if texts is None:
                problems.keep_untranscribed(
                    pieces[0].record.path, "the transcript does not align with the audio"
                )
                continue
            for piece, text in zip(pieces, texts, strict=True):
                if normalise(text, self._source.language):
                    piece.record.text = text
                else:
                    part = describe_span(piece.offset, piece.offset + piece.duration)
                    problems.keep_untranscribed(
                        piece.record.path, "no word of the transcript falls here", part
                    )

    def gather(self, clips: list[Clip]) -> None:
        source = self._source
        durations = {clip.audio_key: clip.duration for clip in clips}
        if done := len(durations.keys() & self._journal.finished(source.id)):
            logger.info("Reusing the evidence of %d of %d clips.", done, len(durations))
        self._make_ppgs(clips)
        self._fill(
            source.words_id,
            source.anchor_model,
            clips,
            lambda keys: self._recogniser.recognise(self._audio(keys)),
        )
        if done == len(durations):
            return

        def words(key: str) -> list[tuple[str, float]]:
            return self._journal.result(source.words_id, key)

        def by_ppg(keys: list[str]) -> list[Any]:
            ppgs = (self._journal.result(source.ppg_id, key) for key in keys)
            return [
                align_words(words(key), ppg, durations[key], self._alphabet)
                for key, ppg in zip(keys, ppgs, strict=True)
            ]

        if source.whisperx is None:
            self._fill(source.id, "Aligning", clips, by_ppg)
            return
        with closing(WhisperXAligner(source.whisperx["model"], source.language)) as aligner:
            self._fill(
                source.id,
                "WhisperX",
                clips,
                lambda keys: list(map(aligner, map(words, keys), self._audio(keys))),
            )

    def _make_ppgs(self, clips: list[Clip]) -> None:
        self._fill(
            self._source.ppg_id,
            self._source.ctc_model,
            clips,
            lambda keys: self._posteriors(self._audio(keys)),
        )

    def _fill(
        self, maker: str, label: str, clips: list[Clip], make: Callable[[list[str]], list[Any]]
    ) -> None:
        durations = {clip.audio_key: clip.duration for clip in clips}
        # Clips of like length finish decoding together.
        waiting = sorted(
            durations.keys() - self._journal.finished(maker), key=lambda key: (-durations[key], key)
        )
        if not waiting:
            return
        with tqdm(
            desc=label, unit="clip", total=len(durations), initial=len(durations) - len(waiting)
        ) as progress:
            for first in range(0, len(waiting), self._batch_size):
                keys = waiting[first : first + self._batch_size]
                self._journal.add(maker, zip(keys, make(keys), strict=True))
                progress.update(len(keys))

    def _audio(self, keys: list[str]) -> list[np.ndarray]:
        return [audio.from_bytes(self._journal.audio(key)) for key in keys]

    def _ppgs(self, clips: list[Clip]) -> Iterable[np.ndarray]:
        return (self._journal.result(self._source.ppg_id, clip.audio_key) for clip in clips)

    @cached_property
    def _posteriors(self) -> PosteriorModel:
        return PosteriorModel(self._source.ctc_model, best_device(), self._source.columns)

    @cached_property
    def _recogniser(self) -> Policy:
        return load_policy(self._source.anchor_model, self._source.language, device=best_device())
