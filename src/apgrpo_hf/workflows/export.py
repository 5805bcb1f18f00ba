"""`apgrpo export`."""

import shutil
from dataclasses import replace
from pathlib import Path

import torch

from apgrpo_hf.errors import InputError
from apgrpo_hf.files.outputs import OutputFolder, require_space
from apgrpo_hf.models.run import PROCESSOR_FILES, RUN, Run
from apgrpo_hf.policies.loading import PolicySource
from apgrpo_hf.policies.tempo import tempo_of


def export(model: str, folder: Path) -> None:
    """Merge an adapter into a plain checkpoint."""
    with OutputFolder(folder, RUN).claimed(may_be_used=False, remedy="empty it") as output:
        source = PolicySource(model)
        if not source.checkpoint.is_adapter:
            raise InputError(f"{model} is a plain checkpoint already: it has no adapter to merge.")
        policy = source.load(torch.float32)
        policy.merge_adapter()
        require_space(folder, sum(weight.nbytes for weight in policy.parameters()))
        with output.drafts() as drafts:
            policy.save_vocabulary(drafts)
            # Copied as they are: our Qwen processor lacks the image parts that its plain class asks for.
            for found in filter(None, map(source.checkpoint.base.find, PROCESSOR_FILES)):
                shutil.copyfile(found, drafts / found.name)
            if (
                source.family.takes_tempo(policy.processor)
                and tempo_of(extractor := policy.processor.feature_extractor) != 1
            ):
                # The base model's settings in this file would take precedence.
                (drafts / "processor_config.json").unlink(missing_ok=True)
                extractor.save_pretrained(drafts)
            policy.model.save_pretrained(drafts)
        if run := Run.read(source.checkpoint):
            merged = replace(run, base_model=source.lineage.origin, base_weights=None)
            merged.write(output, source.lineage.seen_takes)
