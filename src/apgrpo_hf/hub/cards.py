"""Fills the cards. An adapter's names no speaker, no clip and no local path."""

from pathlib import Path
from typing import Any

from huggingface_hub import DatasetCardData, EvalResult, ModelCardData, metadata_load
from jinja2 import Environment, FileSystemLoader, StrictUndefined
from transformers.models.auto.modeling_auto import MODEL_FOR_CTC_MAPPING_NAMES
from transformers.utils import cached_file

from apgrpo_hf.dataset.manifest import Manifest
from apgrpo_hf.files.outputs import OutputFolder
from apgrpo_hf.files.reading import read_json
from apgrpo_hf.files.shipped import shipped_folder
from apgrpo_hf.files.writing import write_text
from apgrpo_hf.models.checkpoint import LOCAL_MODEL, Checkpoint
from apgrpo_hf.models.run import CARD, FEATURES, Run, Stage, model_files
from apgrpo_hf.text.markdown import as_text
from apgrpo_hf.text.placeholder import PLACEHOLDER

_FIGURES = {
    "wer": "WER",
    "capped_wer": "Capped WER",
    "cer": "CER",
    "bleu4": "BLEU-4",
    "content_f1": "Content F1",
    "ras": "RAS",
    "meaning_preservation": "Meaning preservation",
}


def write_card(output: OutputFolder, metrics: dict[str, Any] | None = None) -> None:
    """A README that we did not write is left alone."""
    model = Checkpoint(str(output.path))
    if (run := Run.read(model)) and output.may_write(CARD):
        write_text(output.file(CARD), model_card(model, run, run.base_model or model.base.name, metrics))


def model_card(
    model: Checkpoint, run: Run, base: str, metrics: dict[str, Any] | None, repo_id: str | None = None
) -> str:
    """`metrics` is this adapter's metrics.json, of which only the pooled figures are shown."""
    folder, public_base = Path(model.name), Checkpoint(base).public_name
    is_on_hub, is_adapter = public_base != LOCAL_MODEL, model.is_adapter
    tokenizer, kind = folder / "tokenizer.json", model.base.config.get("model_type")
    licence = _licence(base) if is_on_hub else None
    metrics = metrics if metrics and metrics["wer"] is not None else None
    results = _model_index(metrics, run.stages[-1])
    header = ModelCardData(
        base_model=base if is_on_hub else None,
        base_model_relation=("adapter" if is_adapter else "finetune") if is_on_hub else None,
        language=run.language,
        library_name="peft" if is_adapter else "transformers",
        pipeline_tag="automatic-speech-recognition",
        tags=["apgrpo-hf", *(["lora"] if is_adapter else [])],
        model_name=(repo_id or "adapter").rpartition("/")[2] if results else None,
        eval_results=results or None,
    )
    return _render(
        "model.md",
        header=header.to_yaml(),
        base=public_base,
        licence=licence,
        is_whisper=kind == "whisper",
        is_ctc=kind in MODEL_FOR_CTC_MAPPING_NAMES,
        tempo=read_json(folder / FEATURES).get("tempo", 1) if (folder / FEATURES).is_file() else 1,
        revision=model.base.revision,
        adapter=repo_id or "path/to/this/folder",
        language=run.language,
        stages=run.stages,
        is_adapter=is_adapter,
        abstains=tokenizer in model_files(folder) and PLACEHOLDER.encode() in tokenizer.read_bytes(),
        metrics=metrics,
        figures={key: name for key, name in _FIGURES.items() if key in (metrics or ())},
    )


def _licence(base: str) -> str | None:
    """As the base model's own card states it."""
    try:
        stated = metadata_load(cached_file(base, CARD)) or {}
    except OSError, ValueError:
        return None
    return stated.get("license_name") or stated.get("license")


def _model_index(metrics: dict[str, Any] | None, stage: Stage) -> list[EvalResult]:
    if metrics is None:
        corpus, split = stage.data.get("corpus", "folder"), "validation"
        figures = next(entry for entry in stage.validation if entry["step"] == stage.best_step)
    else:
        corpus, split, figures = metrics["corpus"], metrics["split"], metrics
        if metrics["seen_clips"]:
            return []
    dataset = "private-recordings" if corpus == "folder" else corpus
    if (metrics or stage.settings).get("snr") is not None:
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
