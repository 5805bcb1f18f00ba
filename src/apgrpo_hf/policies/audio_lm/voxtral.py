"""Voxtral as a policy. Its tokenizer is Mistral's own, which cannot be given a placeholder."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from transformers import VoxtralForConditionalGeneration
from transformers.utils import is_mistral_common_available

from apgrpo_hf.audio import SAMPLE_RATE
from apgrpo_hf.errors import InputError
from apgrpo_hf.models.checkpoint import Checkpoint
from apgrpo_hf.policies.audio_lm.policy import AudioLanguageModelPolicy


class VoxtralPolicy(AudioLanguageModelPolicy):
    model_class = VoxtralForConditionalGeneration

    @classmethod
    def check(cls, checkpoint: Checkpoint, language: str) -> None:
        super().check(checkpoint, language)
        if not is_mistral_common_available():
            raise InputError("Voxtral needs the `voxtral` extra: pip install '.[voxtral]' in the checkout.")

    def inputs(self, clips: Sequence[np.ndarray], **options: Any) -> Any:
        return self.processor.apply_transcription_request(
            list(clips), "voxtral", self.language, SAMPLE_RATE, format="wav", **options
        )

    @classmethod
    def placeholder_in(cls, processor: Any) -> None:
        return None

    def add_placeholder(self) -> None:
        raise InputError("Voxtral's tokenizer cannot take a placeholder. Abstain by a threshold instead.")

    def _control_tokens(self) -> set[int]:
        return set(self.tokenizer.all_special_ids)

    def _plain_tokens(self, text: str) -> list[int]:
        """This tokenizer never reads a control token from text."""
        return self.tokenizer.encode(text, add_special_tokens=False)
