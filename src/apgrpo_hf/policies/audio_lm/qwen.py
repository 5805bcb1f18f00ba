"""Qwen3-ASR and Qwen2-Audio as policies."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from transformers import Qwen2AudioForConditionalGeneration, Qwen3ASRForConditionalGeneration
from transformers.models.qwen3_asr.processing_qwen3_asr import LANGUAGE_CODE_TO_NAME
from transformers.models.whisper.tokenization_whisper import LANGUAGES

from apgrpo_hf.errors import InputError
from apgrpo_hf.models.checkpoint import Checkpoint
from apgrpo_hf.policies.audio_lm.policy import AudioLanguageModelPolicy


class Qwen3ASRPolicy(AudioLanguageModelPolicy):
    model_class = Qwen3ASRForConditionalGeneration
    hears_padding = True

    @classmethod
    def check(cls, checkpoint: Checkpoint, language: str) -> None:
        if language not in LANGUAGE_CODE_TO_NAME:
            raise InputError(
                f"{checkpoint.name} knows {', '.join(LANGUAGE_CODE_TO_NAME)}, and not {language!r}."
            )

    def inputs(self, clips: Sequence[np.ndarray], **options: Any) -> Any:
        return self.processor.apply_transcription_request(list(clips), language=self.language, **options)


class Qwen2AudioPolicy(AudioLanguageModelPolicy):
    model_class = Qwen2AudioForConditionalGeneration

    def conversation(self) -> list[dict[str, Any]]:
        request = f"Transcribe the {LANGUAGES[self.language].title()} speech into text."
        return [{"role": "user", "content": [{"type": "audio"}, {"type": "text", "text": request}]}]
