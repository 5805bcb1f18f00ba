"""An audio encoder in front of a Qwen2 language model, asked by its own chat template to transcribe."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn
from transformers.models.whisper.tokenization_whisper import LANGUAGES

from apgrpo_hf.audio import SAMPLE_RATE
from apgrpo_hf.errors import InputError
from apgrpo_hf.models.checkpoint import Checkpoint
from apgrpo_hf.policies.abilities import Stack
from apgrpo_hf.policies.audio_lm.qwen2_decoder import Sampling, score_groups
from apgrpo_hf.policies.autoregressive.policy import Advance, AutoregressivePolicy
from apgrpo_hf.policies.base import Policy
from apgrpo_hf.policies.passes import OWN_ATTENTION, full_precision

_ENCODER = r".*audio_tower\.layers\.\d+\..*(q_proj|k_proj|v_proj|out_proj|fc1|fc2)"
_DECODER = r".*language_model\.layers\.\d+\..*(q_proj|k_proj|v_proj|o_proj|gate_proj|up_proj|down_proj)"
_PROBE = "probe"


class AudioLanguageModelPolicy(AutoregressivePolicy):
    lora_targets: ClassVar[dict[str, str]] = {
        "decoder": _DECODER,
        "encoder": _ENCODER,
        "all": f"{_ENCODER}|{_DECODER}",
    }
    may_train_whole = False
    refused_keys = Policy.refused_keys | OWN_ATTENTION
    # Before fine-tuning, a chat model may wrap its transcript in a sentence.
    spare_tokens = 32
    feature_mask: ClassVar[str]
    """The processor's name for the mask of the audio features."""

    def __init__(self, model: Any, processor: Any, language: str) -> None:
        super().__init__(model, processor, language)
        if (
            "sliding_attention" in self._decoder.config.layer_types
            or not self._decoder.config.model_type.startswith("qwen2")
        ):
            raise InputError(
                f"{model.name_or_path}: only a Qwen2 language model with full attention is supported."
            )
        request = self.conversation()
        self._prompt = processor.apply_chat_template(request, add_generation_prompt=True, tokenize=False)
        answer = {"role": "assistant", "content": [{"type": "text", "text": _PROBE}]}
        ending = processor.apply_chat_template([*request, answer], tokenize=False).rpartition(_PROBE)[2]
        self.end_token = self.tokenizer.encode(ending, add_special_tokens=False)[0]

        ids = self.inputs([np.zeros(SAMPLE_RATE, np.float32)])["input_ids"][0]
        first, last = (ids == processor.audio_token_id).nonzero()[[0, -1], 0].tolist()
        self._before, self._after = ids[:first].tolist(), ids[last + 1 :].tolist()
        # The output layer is padded past the tokenizer, and control tokens are no part of a transcript.
        unused = range(len(self.tokenizer), self._decoder.config.vocab_size)
        self._ban([*unused, *self.tokenizer.added_tokens_decoder.keys() - {self.end_token}])

    @abstractmethod
    def conversation(self) -> list[dict[str, Any]]:
        """The request that the model's makers use for speech recognition."""

    @classmethod
    def check(cls, checkpoint: Checkpoint, language: str) -> None:
        if language not in LANGUAGES:
            raise InputError(f"{language!r} is no language code. Give one such as en or de.")

    @property
    def max_completion_tokens(self) -> int:
        return 1024

    def inputs(self, clips: Sequence[np.ndarray], **options: Any) -> Any:
        """What the model's own `forward` and `generate` take."""
        texts = [self._prompt] * len(clips)
        return self.processor(
            text=texts, audio=list(clips), return_tensors="pt", text_kwargs={"padding": True}, **options
        )

    def layer_stacks(self, seconds: float, group_size: int) -> list[Stack]:
        inputs = self.inputs([np.zeros(round(seconds * SAMPLE_RATE), np.float32)])
        encoder, decoder = self._parts.audio_tower.layers, self._decoder.layers
        return [
            Stack(encoder, len(encoder), inputs["input_features"].shape[-1] // 2),
            Stack(
                decoder, len(decoder), inputs["input_ids"].shape[-1] + group_size * self.token_limit(seconds)
            ),
        ]

    @property
    def _parts(self) -> Any:
        return self.bare_model.model

    @property
    def _decoder(self) -> Any:
        return self._parts.language_model

    def _encoder_modules(self) -> list[nn.Module]:
        return [module for module in self._parts.children() if module is not self._decoder]

    def _run_encoder(self, clips: Sequence[np.ndarray]) -> Sequence[Tensor]:
        with full_precision():
            inputs = self.inputs(clips)
        features = inputs["input_features"].to(self.device, self.model.dtype)
        frames = self.model.get_audio_features(
            features, inputs[self.feature_mask].to(self.device), return_dict=True
        )
        return frames.pooler_output.split(
            (inputs["input_ids"] == self.processor.audio_token_id).sum(dim=1).tolist()
        )

    def _prompts(self, encoded: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        """Every clip's embedded prompt in one flat row, and a mask of clips by tokens."""
        words = self._decoder.embed_tokens(torch.tensor(self._before + self._after, device=self.device))
        before, after = words[: len(self._before)], words[len(self._before) :]
        lengths = torch.tensor([len(words) + len(frames) for frames in encoded], device=self.device)
        flat = torch.cat([part for frames in encoded for part in (before, frames.to(words.dtype), after)])
        return flat, torch.arange(int(lengths.max()), device=self.device) < lengths[:, None]

    def _hidden_states(self, encoded: Sequence[Tensor], tokens: Tensor, mask: Tensor) -> Tensor:
        return score_groups(self._decoder, *self._prompts(encoded), tokens, mask)

    def _prefill(self, encoded: Sequence[Tensor]) -> tuple[Tensor, Advance]:
        prompts, mask = self._prompts(encoded)
        sampling = Sampling(self._decoder, mask)
        return sampling.prefill(prompts), sampling.advance
