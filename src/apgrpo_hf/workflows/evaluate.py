"""Evaluates a model on a prepared dataset, and pools the evaluations of folds."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from datasets import Dataset
from tqdm import tqdm

from apgrpo_hf import checkpoints
from apgrpo_hf.dataset.columns import anchor_transcript
from apgrpo_hf.dataset.reading import PreparedDataset
from apgrpo_hf.evaluation.collecting import pool_folds
from apgrpo_hf.evaluation.comparison import ANCHOR_MODEL, BASELINE, MODEL, Comparison, Row
from apgrpo_hf.evaluation.predicting import Prediction
from apgrpo_hf.evaluation.report import REPORT, write_results
from apgrpo_hf.metrics import is_looping
from apgrpo_hf.outputs import require_unused
from apgrpo_hf.policies.loading import check_model
from apgrpo_hf.workflows import hardware
from apgrpo_hf.workflows.jobs import Transcribe
from apgrpo_hf.workflows.team import spread

_CARRIED = ("id", "take", "speaker", "condition", "severity", "kind", "duration", "anchors")


def evaluate(
    model: str,
    dataset_folder: Path,
    output: Path,
    *,
    split: str = "test",
    baseline: str | None = None,
    embed_audio: bool = False,
    overwrite: bool = False,
    notes: Sequence[str] = (),
) -> list[str]:
    """Write metrics, predictions and the report, and return the findings."""
    if output.is_file() or not overwrite:
        require_unused(output)
    dataset = PreparedDataset.open(dataset_folder)
    manifest = dataset.manifest
    clips = dataset.split(split, ("id", "take", "audio", "text", "fingerprints"))
    names = {MODEL: model} | ({BASELINE: baseline} if baseline else {})
    for name in names.values():
        check_model(name, manifest.language)

    carried = clips.select_columns([name for name in _CARRIED if name in clips.column_names]).to_list()
    rows = [
        row | {"reference": text, "looping": [], "seen_by": []}
        for row, text in zip(carried, clips["text"], strict=True)
    ]
    systems = {key: _describe(name) for key, name in names.items()}
    if manifest.evidence is not None and "anchors" in clips.column_names:
        names[ANCHOR_MODEL] = dataset.evidence().anchor_model
        systems[ANCHOR_MODEL] = {"model": names[ANCHOR_MODEL], "base_model": None, "method": None}
    for key, name in names.items():
        predictions = _heard(rows) if key == ANCHOR_MODEL else _transcribe(name, clips, manifest.language)
        seen = checkpoints.seen_takes(name)
        for row, marks, prediction in zip(rows, clips["fingerprints"], predictions, strict=True):
            row[key] = prediction.text
            row["looping"] += [key] if prediction.looping else []
            row["seen_by"] += [key] if seen.intersection(marks) else []

    data = {
        "corpus": manifest.corpus,
        "protocol": manifest.protocol,
        "split": split,
        "language": manifest.language,
    }
    index_of = {row["id"]: index for index, row in enumerate(rows)}
    summary = write_results(
        Comparison(data, systems, rows),
        output,
        notes,
        checkpoints.run_summary(model).get("stages", []),
        (lambda clip_id: clips[index_of[clip_id]]["audio"]["bytes"]) if embed_audio else None,
    )
    return [*summary, f"The report: {output / REPORT}"]


def pool(folders: Sequence[Path], output: Path, *, overwrite: bool = False) -> list[str]:
    if output.is_file() or not overwrite or output.resolve() in map(Path.resolve, folders):
        require_unused(output, "pass --overwrite, unless it is one of the folds")
    summary = write_results(pool_folds(folders), output, [f"Pooled over {len(folders)} folds."])
    return [*summary, f"The report: {output / REPORT}"]


def _describe(name: str) -> dict[str, Any]:
    stages = checkpoints.run_summary(name).get("stages", [])
    method = " + ".join(checkpoints.METHOD_NAMES[stage["method"]] for stage in stages)
    return {
        "model": name,
        "base_model": checkpoints.base_model(name),
        "method": method or ("adapter" if checkpoints.is_adapter(name) else "zero-shot"),
        "adapter_digest": checkpoints.adapter_digest(name),
    }


def _heard(rows: list[Row]) -> Iterator[Prediction]:
    texts = (anchor_transcript(row["anchors"]) for row in rows)
    return (Prediction(text, is_looping(text)) for text in texts)


def _transcribe(name: str, clips: Dataset, language: str) -> list[Prediction]:
    batches = clips.select_columns("audio").iter(hardware.BATCH_SIZE)
    results = spread(
        Transcribe(name, language), ([clip["bytes"] for clip in batch["audio"]] for batch in batches)
    )
    return list(tqdm((each for batch in results for each in batch), desc=name, total=len(clips), unit="clip"))
