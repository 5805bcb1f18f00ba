"""Fills an adapter's card. It names no speaker, no clip and no local path."""

from pathlib import Path
from typing import Any

from huggingface_hub import ModelCardData
from jinja2 import Environment, FileSystemLoader, StrictUndefined

from apgrpo_hf import checkpoints
from apgrpo_hf.outputs import write_text
from apgrpo_hf.resources import shipped_folder

CARD = "README.md"


def write_card(run: Path, language: str, stages: list[dict[str, Any]]) -> None:
    """`stages` are run summaries, in the order of training. A README that we did not write is left alone."""
    if (run / CARD).exists() and b"- apgrpo-hf" not in (run / CARD).read_bytes():
        return
    base = checkpoints.base_model(str(run))
    header = ModelCardData(
        base_model=None if Path(base).is_absolute() else base,
        language=language,
        library_name="peft",
        pipeline_tag="automatic-speech-recognition",
        tags=["apgrpo-hf", "lora"],
    )
    templates = Environment(loader=FileSystemLoader(shipped_folder("model_cards")), undefined=StrictUndefined)
    write_text(
        run / CARD, templates.get_template("adapter.md").render(header=header.to_yaml(), stages=stages)
    )
