"""Transcribes recordings of any length."""

import logging
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from apgrpo_hf import audio
from apgrpo_hf.evaluation.predicting import predict
from apgrpo_hf.pauses import cut_at_pauses
from apgrpo_hf.policies.base import Policy
from apgrpo_hf.policies.loading import best_device, load_policy
from apgrpo_hf.workflows import hardware

logger = logging.getLogger(__name__)


def transcribe_files(
    model: str, paths: Sequence[Path], language: str | None = None
) -> Iterator[tuple[Path, str | audio.BadAudio]]:
    """Yield each file's text, or what is wrong with it. One bad file does not stop the others."""
    policy = None
    for path in paths:
        try:
            # Decoding is cheap beside the model, and a truncated file shows only at its end.
            if not sum(not audio.is_silent(block) for block in audio.stream(path)):
                raise audio.BadAudio(path, "silence")
        except audio.BadAudio as error:
            yield path, error
            continue
        policy = policy or load_policy(model, language, device=best_device())
        yield path, _transcribe(policy, path)


def _transcribe(policy: Policy, path: Path) -> str:
    starts: list[float] = []

    def audible_pieces() -> Iterator[np.ndarray]:
        # Given silence, Whisper invents words.
        for start, piece in cut_at_pauses(audio.stream(path)):
            if not audio.is_silent(piece):
                starts.append(start)
                yield piece

    texts = []
    for index, prediction in enumerate(predict(policy, audible_pieces(), hardware.BATCH_SIZE)):
        if prediction.looping:
            logger.warning(
                "%s: the model loops in the piece from %.0f s; words may be lost.", path, starts[index]
            )
        texts += prediction.text.split()
    return " ".join(texts)
