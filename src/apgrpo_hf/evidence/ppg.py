"""Runs a frozen CTC model."""

from collections.abc import Sequence

import numpy as np
import torch
from transformers import AutoModelForCTC

from apgrpo_hf.dataset.manifest import EvidenceSource
from apgrpo_hf.models.checkpoint import Checkpoint
from apgrpo_hf.policies.ctc.frames import frame_logits
from apgrpo_hf.policies.loading import load_weights
from apgrpo_hf.policies.shortcuts import BFLOAT16, frozen
from apgrpo_hf.policies.tempo import own_extractor


class PosteriorModel:
    def __init__(self, source: EvidenceSource, device: torch.device) -> None:
        checkpoint = Checkpoint(source.ctc_model)
        self._columns, self._speller = source.columns, source.speller()
        self._extractor = own_extractor(checkpoint)
        model = load_weights(AutoModelForCTC, checkpoint, torch.float32).to(device).eval()
        self._model = frozen(model, is_rounded=BFLOAT16 in source.shortcuts.get(source.ctc_revision, ()))

    @torch.no_grad()
    def __call__(self, clips: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Each clip's PPG, which only rounding ties to what it is batched with."""
        log_probs = [
            logits.log_softmax(dim=-1) for logits in frame_logits(self._model, self._extractor, clips)
        ]
        if self._columns is not None:
            log_probs = [_restricted(each, self._columns) for each in log_probs]
        return [self._speller.pack(each.cpu().numpy()) for each in log_probs]


def _restricted(log_probs: torch.Tensor, columns: list[int]) -> torch.Tensor:
    """A foreign phone is still a sound, so its probability goes to the kept phones and not to the blank."""
    blank, *sounds = columns
    any_sound = log_probs.index_fill(-1, log_probs.new_tensor([blank]).long(), -torch.inf).logsumexp(-1, True)
    return torch.cat(
        [log_probs[..., [blank]], any_sound + log_probs[..., sounds].log_softmax(dim=-1)], dim=-1
    )
