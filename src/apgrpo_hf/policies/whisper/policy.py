"""Whisper as a policy."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn
from transformers import GenerationConfig, WhisperForConditionalGeneration, WhisperProcessor
from transformers.modeling_outputs import BaseModelOutput

from apgrpo_hf.audio import SAMPLE_RATE
from apgrpo_hf.errors import InputError
from apgrpo_hf.models.checkpoint import Checkpoint
from apgrpo_hf.policies.abilities import Stack
from apgrpo_hf.policies.autoregressive.policy import Advance, AutoregressivePolicy
from apgrpo_hf.policies.completions import Completions
from apgrpo_hf.policies.passes import OWN_ATTENTION, full_precision
from apgrpo_hf.policies.whisper.decoder import AudioLayout, Sampling, score_groups
from apgrpo_hf.policies.whisper.encoder import PaddingPool, distort, encode_whole

_LINEAR_LAYERS = r"\.layers\.\d+\..*(q_proj|k_proj|v_proj|out_proj|fc1|fc2)"


def _prefix(settings: Any, language: str, name: str) -> list[int]:
    if not hasattr(settings, "no_timestamps_token_id") or not hasattr(settings, "is_multilingual"):
        raise InputError(f"{name} lacks Whisper's generation_config.json. Copy it from its base model.")
    start, no_timestamps = settings.decoder_start_token_id, settings.no_timestamps_token_id
    if not settings.is_multilingual:
        if language != "en":
            raise InputError(f"{name} knows only English, not the language {language!r}.")
        return [start, no_timestamps]
    if f"<|{language}|>" not in settings.lang_to_id:
        raise InputError(f"{name} does not know the language {language!r}. Give a code such as en or de.")
    return [start, settings.lang_to_id[f"<|{language}|>"], settings.task_to_id["transcribe"], no_timestamps]


class WhisperPolicy(AutoregressivePolicy):
    model_class = WhisperForConditionalGeneration
    opening = " "
    # Its checkpoints are stored in float16, in which training is unstable.
    usual_dtype = torch.float32
    refused_keys = OWN_ATTENTION
    lora_targets: ClassVar[dict[str, str]] = {
        "decoder": rf"model\.decoder{_LINEAR_LAYERS}",
        "encoder": rf"model\.encoder{_LINEAR_LAYERS}",
        "all": rf"model\.(encoder|decoder){_LINEAR_LAYERS}",
    }

    def __init__(self, model: Any, processor: Any, language: str) -> None:
        super().__init__(model, processor, language)
        settings = model.generation_config
        self._prefix = _prefix(settings, language, model.name_or_path)
        if settings.is_multilingual:
            # For a saved checkpoint. Whisper would guess the language, often wrongly for disordered speech.
            settings.language, settings.task, settings.forced_decoder_ids = language, "transcribe", None
        # Every id after the end token is a control token or a timestamp.
        controls = range(self.end_token + 1, model.config.vocab_size)
        self._ban([*controls, *(settings.suppress_tokens or [])], settings.begin_suppress_tokens or [])

    @classmethod
    def check(cls, checkpoint: Checkpoint, language: str) -> None:
        _prefix(cls.generation_config(checkpoint), language, checkpoint.name)

    @classmethod
    def generation_config(cls, checkpoint: Checkpoint) -> Any:
        return checkpoint.load(GenerationConfig)

    @classmethod
    def load_processor(cls, checkpoint: Checkpoint) -> Any:
        return checkpoint.load(WhisperProcessor)

    @property
    def max_completion_tokens(self) -> int:
        return self.model.config.max_target_positions - len(self._prefix)

    def layer_stacks(self, seconds: float, group_size: int) -> list[Stack]:
        encoder, decoder = self.model.get_encoder().layers, self.model.get_decoder().layers
        frames = self.model.config.max_source_positions
        # Two of a decoder layer's ten projections run on the audio.
        rows = group_size * self.token_limit(seconds) + frames // 5
        return [Stack(encoder, len(encoder), frames), Stack(decoder, len(decoder), rows)]

    def _encoder_modules(self) -> list[nn.Module]:
        return [self.model.get_encoder()]

    @property
    def _pool(self) -> PaddingPool | None:
        window, stride = self.model.config.max_source_positions, self.usage.padding_stride
        return PaddingPool(window, stride) if stride > 1 else None

    def _run_encoder(self, clips: Sequence[np.ndarray]) -> Sequence[Tensor]:
        extractor, encoder, pool = self.processor.feature_extractor, self.model.get_encoder(), self._pool
        samples_a_frame = extractor.n_samples // self.model.config.max_source_positions
        frames = [math.ceil(len(clip) / samples_a_frame) for clip in clips]
        distortion = self.usage.distortion
        length = samples_a_frame * max(map(pool.unpooled_frames, frames)) if pool and not distortion else None
        with full_precision():
            inputs = extractor(list(clips), sampling_rate=SAMPLE_RATE, max_length=length, return_tensors="pt")
        features = inputs.input_features
        if distortion:
            features, frames = distort(features, clips, frames, distortion)
            features = features[..., : 2 * max(map(pool.unpooled_frames, frames))] if pool else features
        features = features.to(self.device, self.model.dtype)
        room = self.usage.activation_bytes
        return pool.encode(encoder, features, frames, room) if pool else encode_whole(encoder, features, room)

    def _audio(self, encoded: Sequence[Tensor]) -> tuple[Tensor, AudioLayout]:
        lengths, pool = torch.tensor([len(each) for each in encoded], device=self.device), self._pool
        is_frame = torch.arange(max(map(len, encoded)), device=self.device) < lengths[:, None]
        log_counts = torch.cat([pool.log_counts(each) for each in encoded]) if pool else None
        return torch.cat(list(encoded)), AudioLayout(is_frame, log_counts)

    def beam_search(self, clips: Sequence[np.ndarray], beams: int) -> Completions:
        # The model's own decoder does not know that a pooled frame counts several times.
        with self.using(padding_stride=1):
            return super().beam_search(clips, beams)

    def _generation_inputs(self, encoded: Tensor) -> dict[str, Any]:
        return {
            "encoder_outputs": BaseModelOutput(last_hidden_state=encoded[None]),
            "decoder_input_ids": torch.tensor([self._prefix], device=self.device),
        }

    def _hidden_states(self, encoded: Sequence[Tensor], tokens: Tensor, mask: Tensor) -> Tensor:
        return score_groups(self.model.get_decoder(), *self._audio(encoded), self._prefix, tokens, mask)

    def _prefill(self, encoded: Sequence[Tensor]) -> tuple[Tensor, Advance]:
        sampling = Sampling(self.model.get_decoder(), *self._audio(encoded))
        return sampling.prefill(self._prefix), sampling.advance
