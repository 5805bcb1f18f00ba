"""Runs a CTC model on clips, so that what it gives for one never depends on the others."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from apgrpo_hf.audio import MIN_CLIP_SECONDS, SAMPLE_RATE
from apgrpo_hf.models.internals import frame_counts
from apgrpo_hf.policies.ctc.parakeet import packed_logits
from apgrpo_hf.policies.distortion import Distortion
from apgrpo_hf.policies.passes import full_precision

# On a CPU, padding costs as much as speech. Past this share of a batch, another pass is cheaper.
_MOST_PADDING = 0.15


def frame_logits(
    model: Any,
    extractor: Any,
    clips: Sequence[np.ndarray],
    *,
    in_lockstep: bool = False,
    distortion: Distortion | None = None,
) -> list[Tensor]:
    """Each clip's logits, (frames, units), in float32."""
    # The first convolutions need some sound to work on.
    clips = [np.pad(clip, (0, max(0, int(MIN_CLIP_SECONDS * SAMPLE_RATE) - len(clip)))) for clip in clips]
    with full_precision():
        inputs = [
            extractor(clip, sampling_rate=SAMPLE_RATE, return_tensors="pt", return_attention_mask=True)
            for clip in clips
        ]
    if distortion is not None:
        for each, clip in zip(inputs, clips, strict=True):
            own = distortion(each[model.main_input_name][0, : int(each["attention_mask"].sum())], clip)[None]
            each.update({model.main_input_name: own, "attention_mask": torch.ones(own.shape[:2]).long()})
    if not _ignores_padding(model.config):
        return [model(**each.to(model.device, model.dtype)).logits[0].float() for each in inputs]
    features = [each[model.main_input_name][0] for each in inputs]
    lengths = [int(each["attention_mask"].sum()) for each in inputs]
    is_one_batch = in_lockstep or model.device.type != "cpu"
    if model.config.model_type == "parakeet_ctc" and not is_one_batch:
        unpadded = [each[:length].to(model.dtype) for each, length in zip(features, lengths, strict=True)]
        return [each.float() for each in packed_logits(model, unpadded)]
    logits: dict[int, Tensor] = {}
    for batch in [list(range(len(clips)))] if is_one_batch else _of_like_length(lengths):
        padded = pad_sequence([features[index] for index in batch], batch_first=True)
        own_lengths = torch.tensor([lengths[index] for index in batch])
        mask = (torch.arange(padded.shape[1]) < own_lengths[:, None]).long()
        output = model(padded.to(model.device, model.dtype), attention_mask=mask.to(model.device)).logits
        for index, row, count in zip(batch, output, frame_counts(model, own_lengths).tolist(), strict=True):
            logits[index] = row[:count].float()
    return [logits[index] for index in range(len(clips))]


def _ignores_padding(config: Any) -> bool:
    """Padding reaches the output through group norm (wav2vec2-base), or through convolutions that come
    after the mask (adapters, most conformers). Only a design known to be free of both is batched.
    """
    if config.model_type == "wav2vec2":
        return config.feat_extract_norm == "layer" and not config.add_adapter
    return config.model_type == "parakeet_ctc"


def _of_like_length(lengths: list[int]) -> list[list[int]]:
    batches: list[list[int]] = []
    for index in sorted(range(len(lengths)), key=lambda index: -lengths[index]):
        joined = [lengths[each] for each in (*(batches[-1] if batches else ()), index)]
        if batches and np.mean(joined) >= (1 - _MOST_PADDING) * joined[0]:
            batches[-1].append(index)
        else:
            batches.append([index])
    return batches
