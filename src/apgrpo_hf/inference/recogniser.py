"""A finished model, ready to transcribe recordings of any length."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import groupby, islice
from pathlib import Path

import numpy as np
import torch

from apgrpo_hf.audio import SAMPLE_RATE, decoding
from apgrpo_hf.audio.pauses import cut_at_pauses
from apgrpo_hf.audio.speech import holds_speech
from apgrpo_hf.errors import InputError
from apgrpo_hf.evidence.source import describe_source
from apgrpo_hf.hardware.defaults import BATCH_SIZE
from apgrpo_hf.inference.predicting import Prediction, predictions_of
from apgrpo_hf.inference.reranking import Reranker
from apgrpo_hf.inference.subtitles import FORMATS, Segment, speech_times
from apgrpo_hf.metrics.abstaining import below_threshold
from apgrpo_hf.policies.abilities import SearchesBeams
from apgrpo_hf.policies.base import Policy
from apgrpo_hf.policies.completions import Word
from apgrpo_hf.policies.loading import PolicySource, load_for_inference
from apgrpo_hf.text.placeholder import GAP, with_gaps

Audio = str | Path | np.ndarray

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
        self._evidence = describe_source([str(model)], ctc_model, self.language) if rerank else None

    def __call__(self, audio: Audio, sampling_rate: int = SAMPLE_RATE) -> str:
        """The text of a file, or of an array of samples or of (samples, channels) at `sampling_rate`."""
        return FORMATS["text"](self.segments(audio, sampling_rate))

    def segments(self, audio: Audio, sampling_rate: int = SAMPLE_RATE) -> list[Segment]:
        """The recording in pieces, each with its `start`, `end` and `text`, and from a CTC model `words`."""
        if isinstance(audio, np.ndarray):
            blocks: Iterable[np.ndarray] = [decoding.from_array(audio, sampling_rate)]
        # Decoding is cheap beside the model, and a truncated file shows only at its end.
        elif sum(not decoding.is_silent(block) for block in decoding.stream(Path(audio))):
            blocks = decoding.stream(Path(audio))
        else:
            raise decoding.BadAudio(Path(audio), "silence")
        segments = list(self._segments(blocks))
        name = "The array" if isinstance(audio, np.ndarray) else audio
        if not segments:
            logger.warning("%s: no speech was found.", name)
        for segment in filter(lambda segment: segment.looping, segments):
            logger.warning(
                "%s: the model loops in the piece from %.0f s; words may be lost.", name, segment.start
            )
        return segments

    def predict(self, clips: Sequence[np.ndarray]) -> list[Prediction]:
        """For one batch of 16 kHz clips, each short enough for the model."""
        if self._reranker:
            return self._reranker(clips)
        if self._beams > 1 and isinstance(self._policy, SearchesBeams):
            return predictions_of(self._policy, self._policy.beam_search(clips, self._beams))
        return predictions_of(self._policy, self._policy.greedy(clips))

    @cached_property
    def _policy(self) -> Policy:
        return load_for_inference(self._source, self._device)

    @cached_property
    def _reranker(self) -> Reranker | None:
        return Reranker(self._policy, self._evidence) if self._evidence else None

    def _segments(self, blocks: Iterable[np.ndarray]) -> Iterator[Segment]:
        scaled = ((start, decoding.within_full_scale(piece)) for start, piece in cut_at_pauses(blocks))
        pieces = ((start, piece) for start, piece in scaled if len(piece) and holds_speech(piece))
        while batch := list(islice(pieces, BATCH_SIZE)):
            for (start, piece), found in zip(batch, self.predict([piece for _, piece in batch]), strict=True):
                text = (
                    found.text
                    if self._abstain is None
                    else below_threshold(found.scored_words, self._abstain)
                )
                yield Segment(
                    start,
                    start + len(piece) / SAMPLE_RATE,
                    " ".join(with_gaps(text).split()),
                    found.looping,
                    speech_times(start, piece),
                    list(_as_shown(found.words, start, self._abstain or 0.0)),
                )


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
