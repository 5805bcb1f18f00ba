"""Runs Whisper's own encoder modules on a clip, whole or without most of its padding.

Whisper pads every clip to 30 s, so a sentence fills a sixth of the frames. The padding cannot be cut off:
without it, the predictions change, most of all where the text ends. But neighbouring padding frames
are nearly alike, so one frame can stand for a run of them, if attention counts it that many times.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import gelu, pad

from apgrpo_hf.policies.distortion import Distortion
from apgrpo_hf.policies.recompute import run_layer
from apgrpo_hf.policies.whisper.attention import attend

# The frames just after the speech, and the window's last ones, are unlike their neighbours.
_AFTER_SPEECH, _AT_THE_END = 16, 16
# What a layer keeps for the backward pass, in times the size of its input.
_KEPT_BY_A_LAYER = 22
_GOLDEN_RATIO = (math.sqrt(5) - 1) / 2


@dataclass(frozen=True)
class PaddingPool:
    window: int
    """The frames of a whole window."""
    stride: int
    """How many padding frames one stands for."""

    def runs(self, speech_frames: int) -> int:
        return max(0, self.window - speech_frames - _AFTER_SPEECH - _AT_THE_END) // self.stride

    def unpooled_frames(self, speech_frames: int) -> int:
        return self.window - self.stride * self.runs(speech_frames)

    def log_counts(self, encoding: Tensor) -> Tensor:
        """For each of a clip's frames, the log of the number that it stands for."""
        runs = (self.window - len(encoding)) // (self.stride - 1)
        log_counts = torch.zeros(len(encoding), device=encoding.device)
        log_counts[-_AT_THE_END - runs : -_AT_THE_END] = math.log(self.stride)
        return log_counts

    def _chosen(self, runs: int) -> Tensor:
        """The frame that stands for each run, counted from the first run's start.

        The model has never seen a mean of places, and evenly spaced ones would meet the embeddings' fast
        waves at one phase. Those leave turbo a third and a fifth further from its exact log-probabilities.
        """
        run = torch.arange(runs)
        return run * self.stride + ((run * _GOLDEN_RATIO + 0.5) % 1 * self.stride).long()

    def encode(
        self, encoder: Any, features: Tensor, speech_frames: Sequence[int], room: float
    ) -> Sequence[Tensor]:
        """`features` need reach only as far as the longest clip's unpooled frames."""
        # All padding has the same features, so a clip cut short holds its window's end too.
        sounds, places = _embed(encoder, features)
        clips = []
        for frames, runs in zip(sounds, map(self.runs, speech_frames), strict=True):
            end = self.window - _AT_THE_END
            kept = end - self.stride * runs
            pooled = places[kept + self._chosen(runs).to(places.device)]
            parts = (
                frames[:kept] + places[:kept],
                frames[kept] + pooled,
                frames[-_AT_THE_END:] + places[end:],
            )
            clips.append(torch.cat(parts))
        return _run_layers(encoder, clips, [self.log_counts(clip)[None] for clip in clips], room)


def encode_whole(encoder: Any, features: Tensor, room: float) -> Sequence[Tensor]:
    """As the encoder's own `forward` does."""
    sounds, places = _embed(encoder, features)
    return _run_layers(encoder, list(sounds + places), [None] * len(sounds), room)


def distort(
    features: Tensor, clips: Sequence[np.ndarray], frames: Sequence[int], distortion: Distortion
) -> tuple[Tensor, list[int]]:
    """Whole windows with their speech distorted, and its new lengths. Two columns make an encoder frame."""
    windows, lengths = [], []
    for window, clip, count in zip(features, clips, frames, strict=True):
        speech = window[:, : 2 * count].T
        mean = speech.mean(dim=0)
        speech = distortion(speech - mean, clip, window.shape[1]) + mean
        # Padding is silence, which the extractor raises to the clip's lowest level.
        windows.append(pad(speech.T, (0, window.shape[1] - len(speech)), value=window.min().item()))
        lengths.append(math.ceil(len(speech) / 2))
    return torch.stack(windows), lengths


def _embed(encoder: Any, features: Tensor) -> tuple[Tensor, Tensor]:
    sounds = gelu(encoder.conv2(gelu(encoder.conv1(features)))).transpose(1, 2)
    window = torch.arange(encoder.config.max_source_positions, device=features.device)
    return sounds, encoder.embed_positions(window)


def _run_layers(encoder: Any, clips: list[Tensor], biases: list[Any], room: float) -> Sequence[Tensor]:
    """`room` is the bytes that may be kept for the backward pass."""
    hidden, lengths = torch.cat(clips), [len(clip) for clip in clips]
    for layer in encoder.layers:
        room -= _KEPT_BY_A_LAYER * hidden.nbytes
        hidden = run_layer(layer, partial(_run_layer, layer, lengths, biases), hidden, lacks_room=room < 0)
    return encoder.layer_norm(hidden).split(lengths)


def _run_layer(layer: Any, lengths: list[int], biases: list[Any], hidden: Tensor) -> Tensor:
    attention, normed = layer.self_attn, layer.self_attn_layer_norm(hidden)
    queries, keys, values = (
        project(normed).view(1, len(hidden), attention.num_heads, -1).transpose(1, 2)
        for project in (attention.q_proj, attention.k_proj, attention.v_proj)
    )
    mixed = [
        attend(query, key, value, None if bias is None else bias.to(query.dtype))[0].transpose(0, 1)
        for query, key, value, bias in zip(
            queries.split(lengths, 2), keys.split(lengths, 2), values.split(lengths, 2), biases, strict=True
        )
    ]
    hidden = hidden + attention.out_proj(torch.cat(mixed).flatten(1))
    return hidden + layer.fc2(layer.activation_fn(layer.fc1(layer.final_layer_norm(hidden))))
