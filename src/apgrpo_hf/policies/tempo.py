"""A model's tempo: how many times as fast as they were spoken it hears clips.

It is the feature extractor's step between frames. That keeps the pitch, and is a setting that plain
`transformers` saves and honours.
"""

from typing import Any

from transformers import AutoFeatureExtractor

from apgrpo_hf.models.checkpoint import Checkpoint
from apgrpo_hf.models.run import FEATURES


def tempo_of(extractor: Any) -> float:
    return getattr(extractor, "tempo", 1.0)


def set_tempo(extractor: Any, tempo: float) -> None:
    usual_step = round(extractor.hop_length / tempo_of(extractor))
    extractor.hop_length = round(usual_step * tempo)
    extractor.tempo = extractor.hop_length / usual_step


def own_extractor(checkpoint: Checkpoint) -> Any:
    """An adapter's own if it has one, since that holds its tempo."""
    has_own = checkpoint.is_adapter and checkpoint.find(FEATURES)
    return (checkpoint if has_own else checkpoint.base).load(AutoFeatureExtractor)
