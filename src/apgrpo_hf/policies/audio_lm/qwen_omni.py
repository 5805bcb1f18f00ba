"""Qwen2.5-Omni's Thinker as a policy. The Talker, which makes speech, is never loaded."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from transformers import (
    AutoTokenizer,
    Qwen2_5OmniProcessor,
    Qwen2_5OmniThinkerForConditionalGeneration,
    WhisperFeatureExtractor,
)
from transformers.models.whisper.tokenization_whisper import LANGUAGES

from apgrpo_hf.models.checkpoint import Checkpoint
from apgrpo_hf.policies.audio_lm.policy import AudioLanguageModelPolicy


class _AudioOnlyProcessor(Qwen2_5OmniProcessor):
    """The image and video processors need torchvision, and have nothing to do here."""

    def check_argument_for_proper_class(self, argument_name: str, argument: Any) -> Any:
        return None if argument is None else super().check_argument_for_proper_class(argument_name, argument)


class QwenOmniPolicy(AudioLanguageModelPolicy):
    model_class = Qwen2_5OmniThinkerForConditionalGeneration

    @classmethod
    def load_processor(cls, checkpoint: Checkpoint) -> Any:
        tokenizer = checkpoint.load(AutoTokenizer)
        stored = Qwen2_5OmniProcessor.get_processor_dict(checkpoint.name, revision=checkpoint.revision)[0]
        template = stored.get("chat_template") or tokenizer.chat_template
        return _AudioOnlyProcessor(None, None, checkpoint.load(WhisperFeatureExtractor), tokenizer, template)

    def conversation(self) -> list[dict[str, Any]]:
        language = LANGUAGES[self.language].title()
        request = f"Transcribe the {language} audio into text without any punctuation marks."
        return [
            {"role": "system", "content": [{"type": "text", "text": "You are a speech recognition model."}]},
            {"role": "user", "content": [{"type": "audio"}, {"type": "text", "text": request}]},
        ]

    def inputs(self, clips: Sequence[np.ndarray], **options: Any) -> Any:
        # The processor would pad each clip to five minutes. One window of padding gives the same features.
        extractor = self.processor.feature_extractor
        frames = (max(map(len, clips)) + extractor.n_fft) // extractor.hop_length + 1
        return super().inputs(clips, audio_kwargs={"max_length": frames * extractor.hop_length}, **options)
