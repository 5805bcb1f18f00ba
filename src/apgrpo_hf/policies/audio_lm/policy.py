"""An audio encoder in front of a language model, asked to transcribe in the way that its makers ask."""

from collections.abc import Sequence
from typing import Any, ClassVar
from unittest.mock import patch

import numpy as np
import torch
from torch import Tensor, nn
from transformers.modeling_outputs import BaseModelOutputWithPast
from transformers.models.whisper.tokenization_whisper import LANGUAGES

from apgrpo_hf.audio import SAMPLE_RATE
from apgrpo_hf.errors import InputError
from apgrpo_hf.models.checkpoint import Checkpoint
from apgrpo_hf.policies.abilities import Stack
from apgrpo_hf.policies.audio_lm.groups import Sampling, score_groups
from apgrpo_hf.policies.autoregressive.policy import Advance, AutoregressivePolicy
from apgrpo_hf.policies.base import Policy
from apgrpo_hf.policies.completions import Completions
from apgrpo_hf.policies.passes import full_precision

_ENCODER = (
    r".*(audio_tower|model\.encoder)\.layers\.\d+\..*"
    r"(q_proj|k_proj|v_proj|out_proj|fc1|fc2|to_q|to_kv|to_out|up_proj|down_proj)"
)
_DECODER = r".*language_model\.layers\.\d+\..*(q_proj|k_proj|v_proj|o_proj|gate_proj|up_proj|down_proj)"
_END_OF_TURN = "<|im_end|>"
_ENCODER_FRAMES_A_SECOND = 50


class AudioLanguageModelPolicy(AutoregressivePolicy):
    """A family gives its `model_class`, and either a `conversation` or its own `inputs`."""

    lora_targets: ClassVar[dict[str, str]] = {
        "decoder": _DECODER,
        "encoder": _ENCODER,
        "all": f"{_ENCODER}|{_DECODER}",
    }
    may_train_whole = False
    refused_keys = Policy.refused_keys | {"attn_implementation": "only `sdpa` takes a group's attention mask"}
    # Before fine-tuning, a chat model may wrap its transcript in a sentence.
    spare_tokens = 32
    hears_padding: ClassVar[bool] = False
    """If so, a batch would change a clip's encoding, and each is encoded alone."""

    def __init__(self, model: Any, processor: Any, language: str) -> None:
        super().__init__(model, processor, language)
        config = self._decoder.config
        if "sliding_attention" in (getattr(config, "layer_types", None) or ()):
            raise InputError(f"{model.name_or_path}: only a language model with full attention is supported.")
        self._decoder.set_attn_implementation("sdpa")
        # A chat model's own end token may be that of a document, which it never writes after a turn.
        self.end_token = self.tokenizer.get_vocab().get(_END_OF_TURN, self.end_token)
        ids = self.inputs([np.zeros(SAMPLE_RATE, np.float32)])["input_ids"][0]
        first, last = (ids == self.model.config.audio_token_id).nonzero()[[0, -1], 0].tolist()
        self._before, self._after = ids[:first].tolist(), ids[last + 1 :].tolist()
        # The output layer is padded past the tokenizer, and control tokens are no part of a transcript.
        unused = range(len(self.tokenizer), config.vocab_size)
        self._ban([*unused, *self._control_tokens() - {self.end_token}])

    def conversation(self) -> list[dict[str, Any]]:
        """The request for a transcript, with an `audio` part that holds none."""
        raise NotImplementedError

    def inputs(self, clips: Sequence[np.ndarray], **options: Any) -> Any:
        """What the model's own `forward` and `generate` take."""
        text = self.processor.apply_chat_template(
            self.conversation(), add_generation_prompt=True, tokenize=False
        )
        return self.processor(
            text=[text] * len(clips),
            audio=list(clips),
            return_tensors="pt",
            text_kwargs={"padding": True},
            **options,
        )

    def _control_tokens(self) -> set[int]:
        return set(self.tokenizer.added_tokens_decoder)

    @classmethod
    def check(cls, checkpoint: Checkpoint, language: str) -> None:
        if language not in LANGUAGES:
            raise InputError(f"{language!r} is no language code. Give one such as en or de.")

    @property
    def max_completion_tokens(self) -> int:
        return 1024

    def train(self, mode: bool = True) -> AudioLanguageModelPolicy:
        super().train(mode)
        for module in self.modules():
            # Its statistics would drift, and a clip's encoding would depend on the step.
            if isinstance(module, nn.BatchNorm1d):
                module.eval()
        return self

    def sample(self, *arguments: Any, **options: Any) -> Completions:
        # In training mode, layers that recompute their activations would drop the cache.
        was_training = self._decoder.training
        self._decoder.eval()
        try:
            return super().sample(*arguments, **options)
        finally:
            self._decoder.train(was_training)

    def layer_stacks(self, seconds: float, group_size: int) -> list[Stack]:
        inputs = self.inputs([np.zeros(round(seconds * SAMPLE_RATE), np.float32)])
        encoder = next(
            part.layers for name, part in self._parts.named_children() if name in ("audio_tower", "encoder")
        )
        # Features come either as bins by frames, padded perhaps to a window, or as frames by bins.
        frames = max(round(seconds * _ENCODER_FRAMES_A_SECOND), inputs["input_features"].shape[-1] // 2)
        written = inputs["input_ids"].shape[-1] + group_size * self.token_limit(seconds)
        return [
            Stack(encoder, len(encoder), frames),
            Stack(self._decoder.layers, len(self._decoder.layers), written),
        ]

    @property
    def _parts(self) -> Any:
        return self.bare_model.model

    @property
    def _decoder(self) -> Any:
        return self._parts.language_model

    def _encoder_modules(self) -> list[nn.Module]:
        return [module for module in self._parts.children() if module is not self._decoder]

    def activation_checkpointing_enable(self, **options: Any) -> None:
        whole = self.bare_model
        (whole if whole.supports_gradient_checkpointing else self._decoder).activation_checkpointing_enable(
            **options
        )

    def _run_encoder(self, clips: Sequence[np.ndarray]) -> Sequence[Tensor]:
        batches = [[clip] for clip in clips] if self.hears_padding else [clips]
        return [frames for batch in batches for frames in self._embedded_sound(batch)]

    def _embedded_sound(self, clips: Sequence[np.ndarray]) -> Sequence[Tensor]:
        """Every model brings sound into its prompt in its own way, so its own forward pass does that."""
        with full_precision():
            inputs = self.inputs(clips)
        is_sound = inputs["input_ids"] == self.model.config.audio_token_id
        inputs = inputs.to(self.device, self.model.dtype)
        positions = torch.arange(is_sound.shape[1], device=self.device).expand(len(clips), -1)
        with patch.object(self._decoder, "forward", _pass_through):
            embedded = self._parts(**inputs, position_ids=positions, use_cache=False).last_hidden_state
        return embedded[is_sound.to(self.device)].split(is_sound.sum(dim=1).tolist())

    def _prompts(self, encoded: Sequence[Tensor]) -> list[Tensor]:
        ids = torch.tensor(self._before + self._after, device=self.device)
        before, after = self._decoder.get_input_embeddings()(ids).split([len(self._before), len(self._after)])
        return [torch.cat([before, frames.to(before.dtype), after]) for frames in encoded]

    def _generation_inputs(self, encoded: Tensor) -> dict[str, Any]:
        return {"inputs_embeds": self._prompts([encoded])[0][None]}

    def _hidden_states(self, encoded: Sequence[Tensor], tokens: Tensor, mask: Tensor) -> Tensor:
        return score_groups(self._decoder, self._prompts(encoded), tokens, mask)

    def _prefill(self, encoded: Sequence[Tensor]) -> tuple[Tensor, Advance]:
        sampling = Sampling(self._decoder)
        return sampling.prefill(self._prompts(encoded)), sampling.advance


def _pass_through(inputs_embeds: Tensor, **_: Any) -> BaseModelOutputWithPast:
    return BaseModelOutputWithPast(last_hidden_state=inputs_embeds)
