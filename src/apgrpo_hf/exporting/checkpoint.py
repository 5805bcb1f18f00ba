"""A plain `transformers` checkpoint."""

import shutil
from pathlib import Path

from apgrpo_hf.models.checkpoint import Checkpoint
from apgrpo_hf.models.run import PROCESSOR_FILES
from apgrpo_hf.policies.base import Policy
from apgrpo_hf.policies.tempo import tempo_of


def write(policy: Policy, base: Checkpoint, folder: Path) -> None:
    policy.save_vocabulary(folder)
    # Copied as they are: our Qwen processor lacks the image parts that its plain class asks for.
    for found in filter(None, map(base.find, PROCESSOR_FILES)):
        shutil.copyfile(found, folder / found.name)
    if (
        policy.takes_tempo(policy.processor)
        and tempo_of(extractor := policy.processor.feature_extractor) != 1
    ):
        # The base model's settings in this file would take precedence.
        (folder / "processor_config.json").unlink(missing_ok=True)
        extractor.save_pretrained(folder)
    policy.model.save_pretrained(folder)
