"""A finished model, ready to transcribe recordings of any length."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import cached_property
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from apgrpo_hf.audio import SAMPLE_RATE, decoding
from apgrpo_hf.audio.pauses import cut_at_pauses
from apgrpo_hf.audio.speech import holds_speech
from apgrpo_hf.errors import InputError
from apgrpo_hf.hardware.defaults import BATCH_SIZE
from apgrpo_hf.inference.biasing import Biasing
from apgrpo_hf.inference.predicting import Prediction, predictions_of
from apgrpo_hf.inference.subtitles import FORMATS, Segment, speech_times
from apgrpo_hf.metrics.abstaining import below_threshold
from apgrpo_hf.models.memory import release_freed_memory
from apgrpo_hf.policies.abilities import HearsFrames, SearchesBeams
from apgrpo_hf.policies.base import Policy
from apgrpo_hf.policies.completions import Word
from apgrpo_hf.policies.loading import PolicySource, load_for_inference
from apgrpo_hf.spelling.phrases import chosen_phrases
from apgrpo_hf.text.placeholder import GAP, with_gaps

Audio = str | Path | np.ndarray

_SECONDS_AT_ONCE, _SECONDS_A_BATCH, _CLIPS_A_BATCH = 600, 120, 32
_BLOCKS_KEPT = 60

logger = logging.getLogger(__name__)


class Recogniser:
    """Transcribes with a downloaded or an adapted model, as `apgrpo transcribe` does.

    The settings are checked at once, and the weights load on first use.

    Args:
        model: A run's folder, a model's folder or a Hub id.
        language: A code such as `en`. By default the run's own, or else English.
        abstain: Show each word below this probability as a gap.
        beams: Search with this many beams, and not greedily. Not for CTC models.
        rerank: Let the reward choose among several transcripts of each piece.
        ctc_model: The CTC model that `rerank` listens with.
        phrases: Names and set phrases to favour: a file, or a list. By default a run's own phrases.txt.
        device: By default a GPU if there is an NVIDIA one, and else the CPU.

    Example:
        ```python
        from apgrpo_hf import Recogniser

        recogniser = Recogniser("nvidia/parakeet-ctc-0.6b")
        print(recogniser("recordings/clip00.wav"))
        for segment in recogniser.segments("recordings/clip00.wav"):
            for word in segment.words:
                print(word.text, word.start, word.end, word.probability)
        ```
    """

    def __init__(
        self,
        model: str | Path,
        language: str | None = None,
        *,
        abstain: float | None = None,
        beams: int = 1,
        rerank: bool = False,
        ctc_model: str | None = None,
        phrases: str | Path | Sequence[str] | None = None,
        device: torch.device | str | None = None,
    ) -> None:
        if abstain is not None and not 0 <= abstain <= 1:
            raise InputError(f"`abstain` is a probability, and cannot be {abstain}.")
        if ctc_model and not rerank:
            raise InputError("A CTC model is used only to rerank. Ask for that, or leave it out.")
        self._source, self._abstain, self._device = PolicySource(model, language), abstain, device
        if beams < 1 or (beams > 1 and rerank):
            raise InputError(f"`beams` is 1 or more, and only 1 with `rerank`, not {beams}.")
        if beams > 1 and not issubclass(self._source.family, SearchesBeams):
            raise InputError(f"{model} decides each frame alone, so it takes no beam search.")
        self.language, self._beams = self._source.language, beams
        self._reranker = None
        if rerank:
            # The rewards and their libraries take a second to import.
            from apgrpo_hf.inference.reranking import Reranker

            self._reranker = Reranker(str(model), ctc_model, self.language, device)
        self.phrases = chosen_phrases(phrases, Path(model))

    def __call__(self, audio: Audio, sampling_rate: int = SAMPLE_RATE) -> str:
        """The text of a file, or of an array of samples or of (samples, channels) at `sampling_rate`."""
        return FORMATS["text"](self.segments(audio, sampling_rate))

    def segments(self, audio: Audio, sampling_rate: int = SAMPLE_RATE) -> list[Segment]:
        """The recording in pieces, each with its `start`, `end` and `text`, and from a CTC model `words`."""
        (segments,) = self.segments_of_each([audio], sampling_rate)
        if isinstance(segments, decoding.BadAudio):
            raise segments
        return segments

    def segments_of_each(
        self, recordings: Iterable[Audio], sampling_rate: int = SAMPLE_RATE
    ) -> Iterator[list[Segment] | decoding.BadAudio]:
        """Yield each recording's `segments`, or the error that says why it has none.

        Short recordings share batches, which is faster than taking them one by one.
        """
        waiting: list[_Recording] = []
        pieces: list[_Piece] = []
        for audio in recordings:
            waiting.append(
                recording := _Recording("The array" if isinstance(audio, np.ndarray) else str(audio))
            )
            try:
                for start, samples in speech_pieces(audio, sampling_rate):
                    pieces.append(_Piece(recording, start, samples))
                    if sum(len(piece.samples) for piece in pieces) >= _SECONDS_AT_ONCE * SAMPLE_RATE:
                        self._transcribe(pieces)
                        yield from (each.outcome() for each in waiting[:-1])
                        waiting, pieces = [recording], []
            except decoding.BadAudio as error:
                recording.error = error
        self._transcribe(pieces)
        yield from (each.outcome() for each in waiting)

    def predict(self, clips: Sequence[np.ndarray]) -> list[Prediction]:
        """For 16 kHz clips, each short enough for the model."""
        # Clips of like length need little padding, and finish decoding together.
        order = sorted(range(len(clips)), key=lambda index: -len(clips[index]))
        found: dict[int, Prediction] = {}
        while order:
            size = int(np.clip(_SECONDS_A_BATCH * SAMPLE_RATE // len(clips[order[0]]), 1, self._most_clips))
            batch, order = order[:size], order[size:]
            found.update(zip(batch, self._predict_batch([clips[index] for index in batch]), strict=True))
        return [self._without_shortcut_loop(clip, found[index]) for index, clip in enumerate(clips)]

    def _without_shortcut_loop(self, clip: np.ndarray, heard: Prediction) -> Prediction:
        """A loop may come of pooled padding alone, and is rare enough to be worth a whole window."""
        if not heard.looping or self._policy.usage.padding_stride == 1 or self._beams > 1:
            return heard
        with self._policy.using(padding_stride=1):
            return self._predict_batch([clip])[0]

    def _predict_batch(self, clips: Sequence[np.ndarray]) -> list[Prediction]:
        release_freed_memory()
        policy = self._policy
        # Beams run on another encoding than all else.
        with policy.hearing_once() if self._beams == 1 else nullcontext():
            if self._reranker:
                heard = self._reranker(policy, clips)
            elif self._beams > 1 and isinstance(policy, SearchesBeams):
                heard = predictions_of(policy, policy.beam_search(clips, self._beams))
            else:
                heard = predictions_of(policy, policy.greedy(clips))
            return list(map(self._biasing, clips, heard, strict=True)) if self._biasing else heard

    @cached_property
    def _most_clips(self) -> int:
        """Where a short clip costs as much memory as a whole window, few go together."""
        is_unpadded = isinstance(self._policy, HearsFrames) or self._policy.usage.padding_stride > 1
        return _CLIPS_A_BATCH if is_unpadded and self._beams == 1 and not self._reranker else BATCH_SIZE

    @cached_property
    def _biasing(self) -> Biasing | None:
        return Biasing(self._policy, self.phrases) if self.phrases else None

    @cached_property
    def _policy(self) -> Policy:
        return load_for_inference(self._source, self._device)

    def _transcribe(self, pieces: list[_Piece]) -> None:
        for piece, found in zip(pieces, self.predict([piece.samples for piece in pieces]), strict=True):
            text = found.text if self._abstain is None else below_threshold(found.scored_words, self._abstain)
            segment = Segment(
                piece.start,
                piece.start + len(piece.samples) / SAMPLE_RATE,
                " ".join(with_gaps(text).split()),
                found.looping,
                speech_times(piece.start, piece.samples),
                list(_as_shown(found.words, piece.start, self._abstain or 0.0)),
            )
            piece.recording.segments.append(segment)


@dataclass
class _Recording:
    name: str
    segments: list[Segment] = field(default_factory=list)
    error: decoding.BadAudio | None = None

    def outcome(self) -> list[Segment] | decoding.BadAudio:
        if not (self.segments or self.error):
            logger.warning("%s: no speech was found.", self.name)
        for segment in filter(lambda segment: segment.looping, self.segments):
            logger.warning(
                "%s: the model loops in the piece from %.0f s; words may be lost.", self.name, segment.start
            )
        return self.error or self.segments


class _Piece(NamedTuple):
    recording: _Recording
    start: float
    samples: np.ndarray


def speech_pieces(audio: Audio, sampling_rate: int = SAMPLE_RATE) -> Iterator[tuple[float, np.ndarray]]:
    """The pieces that hold speech, each with its start in seconds."""
    if isinstance(audio, np.ndarray):
        blocks: Iterable[np.ndarray] = [decoding.from_array(audio, sampling_rate)]
    else:
        blocks = _sound_blocks(Path(audio))
    scaled = ((start, decoding.within_full_scale(piece)) for start, piece in cut_at_pauses(blocks))
    return ((start, piece) for start, piece in scaled if len(piece) and holds_speech(piece))


def _sound_blocks(path: Path) -> Iterable[np.ndarray]:
    """A truncated file shows only at its end, so all is decoded first. A long one is then decoded again."""
    kept, count, has_sound = [], 0, False
    for count, block in enumerate(decoding.stream(path), start=1):
        has_sound = has_sound or not decoding.is_silent(block)
        kept += [block] if count <= _BLOCKS_KEPT else []
    if not has_sound:
        raise decoding.BadAudio(path, "silence")
    return kept if count == len(kept) else decoding.stream(path)


def _as_shown(words: Sequence[Word], offset: float, threshold: float) -> Iterator[Word]:
    """The timed words, with one gap for each run of doubtful ones."""
    timed = [
        Word(word.text, word.probability, offset + word.start, offset + word.end)
        for word in words
        if word.start is not None and word.end is not None
    ]
    for is_doubtful, group in groupby(timed, lambda word: word.probability < threshold):
        run = list(group)
        gap = Word(GAP, min(word.probability for word in run), run[0].start, run[-1].end)
        yield from [gap] if is_doubtful else run
