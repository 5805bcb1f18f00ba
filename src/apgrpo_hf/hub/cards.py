"""Fills the cards. An adapter's names no speaker, no clip and no local path."""

import json
from pathlib import Path
from typing import Any

from huggingface_hub import DatasetCardData, EvalResult, ModelCardData, metadata_load
from jinja2 import Environment, FileSystemLoader, StrictUndefined
from transformers.utils import cached_file

from apgrpo_hf import checkpoints
from apgrpo_hf.dataset.manifest import Manifest
from apgrpo_hf.markdown import as_text
from apgrpo_hf.outputs import write_text
from apgrpo_hf.placeholder import PLACEHOLDER
from apgrpo_hf.resources import shipped_folder

CARD = "README.md"
_LOCAL = "a local model"
_FIGURES = {
    "wer": "WER",
    "capped_wer": "Capped WER",
    "cer": "CER",
    "bleu4": "BLEU-4",
    "content_f1": "Content F1",
    "ras": "RAS",
    "meaning_preservation": "Meaning preservation",
}


def public_name(model: str) -> str:
    return _LOCAL if Path(model).is_absolute() or Path(model).is_dir() else model


def write_card(run: Path, metrics_file: Path | None = None) -> None:
    """A README that we did not write is left alone."""
    if not (run / CARD).exists() or b"- apgrpo-hf" in (run / CARD).read_bytes():
        metrics = json.loads(metrics_file.read_text(encoding="utf-8")) if metrics_file else None
        write_text(run / CARD, model_card(run, checkpoints.origin(str(run)), metrics))


def model_card(run: Path, base: str, metrics: dict[str, Any] | None, repo_id: str | None = None) -> str:
    """`metrics` is this adapter's metrics.json, of which only the pooled figures are shown."""
    summary = checkpoints.run_summary(str(run))
    is_on_hub, is_adapter = public_name(base) != _LOCAL, checkpoints.is_adapter(str(run))
    tokenizer = run / "tokenizer.json"
    licence = _licence(base) if is_on_hub else None
    metrics = metrics if metrics and metrics["wer"] is not None else None
    results = _model_index(metrics, summary["stages"][-1])
    header = ModelCardData(
        base_model=base if is_on_hub else None,
        base_model_relation=("adapter" if is_adapter else "finetune") if is_on_hub else None,
        language=summary["language"],
        library_name="peft" if is_adapter else "transformers",
        pipeline_tag="automatic-speech-recognition",
        tags=["apgrpo-hf", *(["lora"] if is_adapter else [])],
        model_name=(repo_id or "adapter").rpartition("/")[2] if results else None,
        eval_results=results or None,
    )
    return _render(
        "model.md",
        header=header.to_yaml(),
        base=public_name(base),
        licence=licence,
        is_whisper=checkpoints.read_config(checkpoints.base_model(str(run))).get("model_type") == "whisper",
        adapter=repo_id or "path/to/this/folder",
        language=summary["language"],
        stages=summary["stages"],
        method_name=checkpoints.method_name,
        is_adapter=is_adapter,
        abstains=tokenizer in checkpoints.model_files(run) and PLACEHOLDER.encode() in tokenizer.read_bytes(),
        metrics=metrics,
        figures={key: name for key, name in _FIGURES.items() if key in (metrics or ())},
    )


def _licence(base: str) -> str | None:
    """As the base model's own card states it."""
    try:
        stated = metadata_load(cached_file(base, CARD)) or {}
    except (OSError, ValueError):
        return None
    return stated.get("license_name") or stated.get("license")


def _model_index(metrics: dict[str, Any] | None, stage: dict[str, Any]) -> list[EvalResult]:
    if metrics is None:
        corpus, split = stage["data"].get("corpus", "folder"), "validation"
        figures = next(entry for entry in stage["validation"] if entry["step"] == stage["best_step"])
    else:
        corpus, split, figures = metrics["corpus"], metrics["split"], metrics
        if metrics["seen_clips"]:
            return []
    dataset = "private-recordings" if corpus == "folder" else corpus
    if (metrics or stage["settings"]).get("snr") is not None:
        dataset += "-with-noise"
    return [
        EvalResult(
            "automatic-speech-recognition",
            dataset,
            dataset,
            key,
            round(figures[key], 4),
            dataset_split=split,
            metric_name=name,
        )
        for key, name in _FIGURES.items()
        if key in figures
    ]


def dataset_card(manifest: Manifest) -> str:
    """The card's header is what tells `datasets.load_dataset` where the splits are."""
    files = [{"split": split, "path": f"data/{split}-*.parquet"} for split in manifest.clips]
    # `datasets` keys its cache on this header and the folder's last name, never on the files. Without the
    # content id it would answer with another dataset of the same name, or with this one's earlier version.
    config = {"config_name": "default", "description": manifest.content_id, "data_files": files}
    header = DatasetCardData(language=[manifest.language], configs=[config])
    return _render("dataset.md", header=header.to_yaml(), manifest=manifest)


def _render(template: str, **values: Any) -> str:
    templates = Environment(loader=FileSystemLoader(shipped_folder("model_cards")), undefined=StrictUndefined)
    templates.filters["text"] = as_text
    templates.filters["share"] = lambda part, whole: f"{part} ({part / whole:.0%})" if whole else "unknown"
    return templates.get_template(template).render(values)
