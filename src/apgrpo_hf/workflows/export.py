"""`apgrpo export`."""

from dataclasses import replace
from importlib import import_module
from pathlib import Path

import torch

from apgrpo_hf.errors import InputError, needs_extra
from apgrpo_hf.files.outputs import OutputFolder, require_space
from apgrpo_hf.models.run import RUN, Run
from apgrpo_hf.policies.abilities import HearsFrames
from apgrpo_hf.policies.loading import PolicySource
from apgrpo_hf.spelling.phrases import keep_phrases, phrases_file

CHECKPOINT = "transformers"


def export(model: str, folder: Path, form: str = CHECKPOINT, *, int8: bool = False) -> list[str]:
    """Write the model, with any adapter merged into it. Gives what to tell the user."""
    with OutputFolder(folder, RUN).claimed(may_be_used=False, remedy="empty it") as output:
        source, phrases = PolicySource(model), phrases_file(Path(model))
        _require_fit(source, form, int8)
        with needs_extra("export"):
            writer = import_module(f"apgrpo_hf.exporting.{'checkpoint' if form == CHECKPOINT else form}")
        policy = source.load(torch.float32)
        policy.merge_adapter()
        require_space(folder, (1 + int8) * sum(weight.nbytes for weight in policy.parameters()))
        with output.drafts() as drafts:
            writer.write(policy, source.checkpoint.base, drafts, **({"int8": True} if int8 else {}))
        if form != CHECKPOINT:
            return [f"Wrote {folder}.", *([f"That runtime does not use {phrases}."] if phrases else [])]
        if run := Run.read(source.checkpoint):
            merged = replace(run, base_model=source.lineage.origin, base_weights=None)
            merged.write(output, source.lineage.seen_takes)
        keep_phrases(phrases, folder)
    return [f"Wrote {folder}."]


def _require_fit(source: PolicySource, form: str, int8: bool) -> None:
    name = source.checkpoint.name
    if form == CHECKPOINT and not source.checkpoint.is_adapter:
        raise InputError(f"{name} is a plain checkpoint already: it has no adapter to merge.")
    fitting = [CHECKPOINT]
    fitting += ["ctranslate2", "ggml"] if source.checkpoint.base.config["model_type"] == "whisper" else []
    fitting += ["onnx"] if issubclass(source.family, HearsFrames) else []
    if form not in fitting:
        raise InputError(f"{name} cannot be exported as {form}, only as {' or '.join(fitting)}.")
    if int8 and form not in ("ctranslate2", "onnx"):
        raise InputError("--int8 is for ctranslate2 and onnx. For ggml, whisper.cpp has whisper-quantize.")
