"""Merges an adapter into a plain checkpoint."""

import shutil
from pathlib import Path

from apgrpo_hf import checkpoints
from apgrpo_hf.errors import InputError
from apgrpo_hf.outputs import require_unused, write_json
from apgrpo_hf.policies.loading import load_policy

# Copied as they are: our Qwen processor lacks the image parts that its plain class asks for.
_PROCESSOR_FILES = (
    *("preprocessor_config.json", "processor_config.json", "video_preprocessor_config.json"),
    *("chat_template.json", "chat_template.jinja", "normalizer.json"),
)


def export(model: str, output: Path) -> None:
    require_unused(output, "empty it")
    if not checkpoints.is_adapter(model):
        raise InputError(f"{model} is a plain checkpoint already: it has no adapter to merge.")
    policy = load_policy(model)
    policy.merge_adapter()
    policy.save_vocabulary(output)
    base = checkpoints.base_model(model)
    for name in _PROCESSOR_FILES:
        if found := checkpoints.find(base, name):
            shutil.copyfile(found, output / name)
    write_json(output / checkpoints.SEEN_TAKES, sorted(policy.seen_takes))
    if summary := checkpoints.run_summary(model):
        write_json(output / checkpoints.RUN_SUMMARY, summary)
    policy.model.save_pretrained(output)
