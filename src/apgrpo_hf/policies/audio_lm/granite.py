"""Granite Speech as a policy."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers import AutoTokenizer, BatchFeature, GraniteSpeechForConditionalGeneration
from transformers.audio_utils import mel_filter_bank, spectrogram, window_function

from apgrpo_hf.audio import MAX_CLIP_SECONDS, SAMPLE_RATE
from apgrpo_hf.errors import InputError
from apgrpo_hf.models.checkpoint import Checkpoint
from apgrpo_hf.policies.audio_lm.policy import AudioLanguageModelPolicy

_REQUEST = "<|audio|>can you transcribe the speech into a written format?"
_FFT, _WINDOW, _HOP = 512, 400, 160


@dataclass
class _TextOnlyProcessor:
    """The checkpoint's own needs torchaudio, which has no build for most of today's torch."""

    tokenizer: Any


class GraniteSpeechPolicy(AudioLanguageModelPolicy):
    model_class = GraniteSpeechForConditionalGeneration
    hears_padding = True

    @classmethod
    def check(cls, checkpoint: Checkpoint, language: str) -> None:
        super().check(checkpoint, language)
        if checkpoint.config.get("has_lora_adapter", True):
            raise InputError(f"{checkpoint.name} hears only through an adapter of its own. Merge that first.")

    @classmethod
    def load_processor(cls, checkpoint: Checkpoint) -> Any:
        return _TextOnlyProcessor(checkpoint.load(AutoTokenizer))

    @property
    def max_samples(self) -> float:
        return MAX_CLIP_SECONDS * SAMPLE_RATE

    def inputs(self, clips: Sequence[np.ndarray], **options: Any) -> Any:
        (clip,), config = clips, self.model.config
        features = _features(clip, config.encoder_config.input_dim // 2)
        count = math.ceil(len(features) / config.window_size) * (config.window_size // config.downsample_rate)
        turn = {"role": "user", "content": _REQUEST.replace("<|audio|>", "<|audio|>" * count)}
        text = self.tokenizer.apply_chat_template([turn], add_generation_prompt=True, tokenize=False)
        return BatchFeature({**self.tokenizer([text], return_tensors="pt"), "input_features": features[None]})

    def _logits(self, hidden: Tensor, temperature: float) -> Tensor:
        return super()._logits(hidden, temperature * self._decoder.config.logits_scaling)


def _features(clip: np.ndarray, bins: int) -> Tensor:
    """Log-mels, scaled as Whisper's are, with each two frames side by side."""
    filters = mel_filter_bank(_FFT // 2 + 1, bins, 0, SAMPLE_RATE / 2, SAMPLE_RATE)
    window = window_function(_WINDOW)
    levels = spectrogram(clip, window, _WINDOW, _HOP, _FFT, power=2, mel_filters=filters, log_mel="log10").T
    levels = np.maximum(levels, levels.max() - 8) / 4 + 1
    return torch.from_numpy(levels[: len(levels) // 2 * 2].reshape(-1, 2 * bins))
