"""Runs a frozen CTC model."""

from collections.abc import Sequence

import numpy as np
import torch
from transformers import AutoFeatureExtractor, AutoModelForCTC

from apgrpo_hf.audio import SAMPLE_RATE


class PosteriorModel:
    def __init__(self, name: str, device: torch.device) -> None:
        self._features = AutoFeatureExtractor.from_pretrained(name)
        self._model = AutoModelForCTC.from_pretrained(name, dtype=torch.float32).to(device).eval()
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
        return logits.log_softmax(dim=-1).to(torch.float16).cpu().numpy()
