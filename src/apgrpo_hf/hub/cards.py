"""Fills the cards. An adapter's names no speaker, no clip and no local path."""

from pathlib import Path
from typing import Any

from huggingface_hub import DatasetCardData, ModelCardData
from jinja2 import Environment, FileSystemLoader, StrictUndefined

from apgrpo_hf import checkpoints
from apgrpo_hf.dataset.manifest import Manifest
from apgrpo_hf.markdown import as_text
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
    write_text(run / CARD, _render("adapter.md", header=header.to_yaml(), stages=stages))


def write_dataset_card(folder: Path, manifest: Manifest) -> None:
    """The card's header is what tells `datasets.load_dataset` where the splits are."""
    files = [{"split": split, "path": f"data/{split}-*.parquet"} for split in manifest.clips]
    # `datasets` keys its cache on this header and the folder's last name, never on the files. Without the
    # content id it would answer with another dataset of the same name, or with this one's earlier version.
    config = {"config_name": "default", "description": manifest.content_id, "data_files": files}
    header = DatasetCardData(language=[manifest.language], configs=[config])
    write_text(folder / CARD, _render("dataset.md", header=header.to_yaml(), manifest=manifest))


def _render(template: str, **values: Any) -> str:
    templates = Environment(loader=FileSystemLoader(shipped_folder("model_cards")), undefined=StrictUndefined)
    templates.filters["text"] = as_text
    templates.filters["share"] = lambda part, whole: f"{part} ({part / whole:.0%})" if whole else "unknown"
    return templates.get_template(template).render(values)
