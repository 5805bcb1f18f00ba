"""Whisper for faster-whisper, by CTranslate2's own converter."""

from pathlib import Path
from typing import Any

from ctranslate2.converters import TransformersConverter

from apgrpo_hf.models.checkpoint import Checkpoint
from apgrpo_hf.policies.base import Policy


def write(policy: Policy, base: Checkpoint, folder: Path, int8: bool = False) -> None:
    class Converter(TransformersConverter):
        """It would read the merged model from a copy on disk."""

        def load_model(self, *arguments: Any, **options: Any) -> Any:
            return policy.model

        def load_tokenizer(self, *arguments: Any, **options: Any) -> Any:
            return policy.tokenizer

    converter = Converter(base.name, revision=base.revision)
    converter.convert(str(folder), quantization="int8" if int8 else "float16", force=True)
    # Without them, faster-whisper would fetch whisper-tiny's tokenizer, and assume 80 mel bins.
    policy.tokenizer.backend_tokenizer.save(str(folder / "tokenizer.json"))
    policy.processor.feature_extractor.save_pretrained(folder)
