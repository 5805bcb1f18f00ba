"""Runs a frozen CTC model."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from transformers import AutoFeatureExtractor, AutoModelForCTC

from apgrpo_hf.audio import SAMPLE_RATE
from apgrpo_hf.errors import InputError
from apgrpo_hf.weights import load_quietly


def _load(name: str) -> Any:
    model, missing = load_quietly(AutoModelForCTC, name, dtype=torch.float32)
    # A missing head makes the PPG noise.
    if missing:
        raise InputError(f"{name} is not a trained CTC model: it lacks the weights {missing[0]}.")
    return model


class PosteriorModel:
    def __init__(self, name: str, device: torch.device, columns: list[int] | None = None) -> None:
        """`columns` are the outputs to keep, blank first."""
        self._columns = columns
        self._features = AutoFeatureExtractor.from_pretrained(name)
        self._model = _load(name).to(device).eval()
        config = self._model.config
        # Padding reaches the output through group norm (wav2vec2-base) or through convolutions after the
        # attention mask (adapters, conformers). Only a design known to be free of both is batched.
        self._ignores_padding = (
            config.model_type == "wav2vec2" and config.feat_extract_norm == "layer" and not config.add_adapter
        )

    def __call__(self, clips: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Each clip's log-posteriors, frames by units, the same whatever it is batched with."""
        if not self._ignores_padding:
            return [self._run([clip])[0] for clip in clips]
        frames = self._model._get_feat_extract_output_lengths(torch.tensor([len(clip) for clip in clips]))
        padded = self._run(clips, padding=True, return_attention_mask=True)
        return [ppg[:count] for ppg, count in zip(padded, frames.tolist(), strict=True)]

    @torch.no_grad()
    def _run(self, clips: Sequence[np.ndarray], **options: bool) -> np.ndarray:
        inputs = self._features(list(clips), sampling_rate=SAMPLE_RATE, return_tensors="pt", **options)
        logits = self._model(**inputs.to(self._model.device)).logits
        log_probs = logits.log_softmax(dim=-1)
        if self._columns is not None:
            log_probs = _restricted(log_probs, self._columns)
        return log_probs.to(torch.float16).cpu().numpy()


def _restricted(log_probs: torch.Tensor, columns: list[int]) -> torch.Tensor:
    """A foreign phone is still a sound, so its probability goes to the kept phones and not to the blank."""
    blank, *sounds = columns
    any_sound = log_probs.index_fill(-1, log_probs.new_tensor([blank]).long(), -torch.inf).logsumexp(-1, True)
    return torch.cat(
        [log_probs[..., [blank]], any_sound + log_probs[..., sounds].log_softmax(dim=-1)], dim=-1
    )
