"""Evaluates a model on a prepared dataset, and pools the evaluations of folds."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from datasets import Dataset
from tqdm import tqdm

from apgrpo_hf import checkpoints
from apgrpo_hf.dataset.columns import anchor_transcript
from apgrpo_hf.dataset.reading import PreparedDataset, transcribed_rows
from apgrpo_hf.errors import InputError
from apgrpo_hf.evaluation.collecting import pool_folds
from apgrpo_hf.evaluation.comparison import ANCHOR_MODEL, BASELINE, MODEL, TYPICAL, Comparison, Row
from apgrpo_hf.evaluation.predicting import Prediction
from apgrpo_hf.evaluation.report import REPORT, write_results
from apgrpo_hf.evidence.source import describe_source
from apgrpo_hf.metrics import is_looping
from apgrpo_hf.metrics.abstaining import below_threshold, best_threshold, where_wrong
from apgrpo_hf.metrics.meaning import Judge
from apgrpo_hf.metrics.ras import ALPHA
from apgrpo_hf.outputs import require_unused
from apgrpo_hf.policies.loading import best_device, check_model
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
    typical: Path | None = None,
    judge: str | None = None,
    snr: float | None = None,
    abstain: str | float | None = None,
    alpha: float = ALPHA,
    rerank: bool = False,
    ctc_model: str | None = None,
    embed_audio: bool = False,
    overwrite: bool = False,
    notes: Sequence[str] = (),
) -> list[str]:
    """Write metrics, predictions and the report, and return the findings.

    `typical` is a dataset of typical speech, whose split of the same name is scored apart.
    `abstain` puts placeholders into the model's text: below a word probability, below one `tuned` on the
    validation split, or wherever the `reference` shows it to be wrong.
    """
    if output.is_file() or not overwrite:
        require_unused(output)
    dataset = PreparedDataset.open(dataset_folder)
    manifest, language = dataset.manifest, dataset.manifest.language
    parts = [_Part.of(dataset, split), *([_Part.of_typical(typical, split, language)] if typical else [])]
    rows = [row for part in parts for row in part.rows]
    names = {MODEL: model} | ({BASELINE: baseline} if baseline else {})
    for name in names.values():
        check_model(name, language)
    if abstain == "reference" and any(len(transcribed_rows(part.clips)) < len(part.clips) for part in parts):
        raise InputError(
            f"--abstain reference needs a transcript for every {split} clip of {dataset_folder}."
        )
    judging = Judge(judge, language, best_device()) if judge else None

    jobs = {key: Transcribe(name, language, snr) for key, name in names.items()}
    systems = {key: _describe(name) for key, name in names.items()}
    if rerank:
        ctc_model = ctc_model or (manifest.evidence.ctc_model if manifest.evidence else None)
        jobs[MODEL].reranking = describe_source(model, ctc_model, language)
        systems[MODEL]["method"] += ", reranked"
        notes = [*notes, "The reward chose each transcript among several of the model's."]
    if abstain == "tuned":
        abstain = _tuned_threshold(jobs[MODEL], dataset, alpha)
    if abstain is not None:
        rule = (
            "wherever its reference differs"
            if abstain == "reference"
            else f"below a probability of {abstain:g}"
        )
        systems[MODEL]["method"] += f", abstaining {rule}"
        notes = [*notes, f"The model's words were replaced by gaps {rule}."]
    for key, name in names.items():
        job = jobs.pop(key)
        for part in parts:
            part.add(key, name, transcribe_clips(job, part.clips), abstain if key == MODEL else None)
    # The anchor model heard the clips without the noise.
    if manifest.evidence is not None and "anchors" in parts[0].clips.column_names and snr is None:
        name = dataset.evidence().anchor_model
        systems[ANCHOR_MODEL] = {"model": name, "base_model": None, "method": None}
        parts[0].add(ANCHOR_MODEL, name, _heard(parts[0].rows))
    if judging:
        _add_meaning(judging, rows, list(systems))

    data = {"corpus": manifest.corpus, "protocol": manifest.protocol, "split": split, "language": language}
    data_and_options = data | {"snr": snr, "alpha": alpha, "judge": judge}
    index_of = {row["id"]: index for index, row in enumerate(parts[0].rows)}
    summary = write_results(
        Comparison(data_and_options, systems, rows),
        output,
        notes,
        checkpoints.run_summary(model).get("stages", []),
        (lambda clip_id: parts[0].clips[index_of[clip_id]]["audio"]["bytes"]) if embed_audio else None,
    )
    return [*summary, f"The report: {output / REPORT}"]


@dataclass
class _Part:
    """A split's clips, and their lines of predictions.jsonl."""

    clips: Dataset
    rows: list[Row]
    language: str

    @classmethod
    def of(cls, dataset: PreparedDataset, split: str, carried: Sequence[str] = _CARRIED) -> "_Part":
        clips = dataset.split(split, ("id", "take", "audio", "text", "fingerprints"))
        known = clips.select_columns([name for name in carried if name in clips.column_names]).to_list()
        rows = [
            row | {"reference": text, "looping": [], "seen_by": []}
            for row, text in zip(known, clips["text"], strict=True)
        ]
        return cls(clips, rows, dataset.manifest.language)

    @classmethod
    def of_typical(cls, folder: Path, split: str, language: str) -> "_Part":
        dataset = PreparedDataset.open(folder)
        part = cls.of(dataset, split, ("id", "take", "duration"))
        if part.language != language or not transcribed_rows(part.clips):
            raise InputError(f"{folder} must have transcribed {split} clips in the language {language!r}.")
        for row in part.rows:
            row[TYPICAL] = dataset.manifest.corpus
        return part

    def add(
        self, key: str, model: str, made: Iterable[Prediction], abstain: str | float | None = None
    ) -> None:
        seen = checkpoints.seen_takes(model)
        for row, marks, prediction in zip(self.rows, self.clips["fingerprints"], made, strict=True):
            row[key] = _text(prediction, abstain, row, self.language)
            row["looping"] += [key] if prediction.looping else []
            row["seen_by"] += [key] if seen.intersection(marks) else []


def _add_meaning(judge: Judge, rows: list[Row], systems: list[str]) -> None:
    judged = [(row, key) for row in rows for key in systems if row["reference"] and key in row]
    scores = judge([row["reference"] for row, _ in judged], [row[key] for row, key in judged])
    for (row, key), score in zip(judged, scores.tolist(), strict=True):
        row.setdefault("meaning", {})[key] = score


def pool(folders: Sequence[Path], output: Path, *, overwrite: bool = False) -> list[str]:
    if output.is_file() or not overwrite or output.resolve() in map(Path.resolve, folders):
        require_unused(output, "pass --overwrite, unless it is one of the folds")
    summary = write_results(pool_folds(folders), output, [f"Pooled over {len(folders)} folds."])
    return [*summary, f"The report: {output / REPORT}"]


def _describe(name: str) -> dict[str, Any]:
    stages = checkpoints.run_summary(name).get("stages", [])
    method = " + ".join(map(checkpoints.method_name, stages))
    return {
        "model": name,
        "base_model": checkpoints.origin(name),
        "method": method or ("adapter" if checkpoints.is_adapter(name) else "zero-shot"),
        "adapter_digest": checkpoints.weights_digest(name),
    }


def _heard(rows: list[Row]) -> Iterator[Prediction]:
    texts = (anchor_transcript(row["anchors"]) for row in rows)
    return (Prediction(text, is_looping(text)) for text in texts)


def _text(prediction: Prediction, abstain: str | float | None, row: Row, language: str) -> str:
    if abstain == "reference":
        return where_wrong(prediction.text, row["reference"], language)
    return prediction.text if abstain is None else below_threshold(prediction.words, float(abstain))


def _tuned_threshold(job: Transcribe, dataset: PreparedDataset, alpha: float) -> float:
    clips = dataset.splits.get("validation")
    if clips is None or not (rows := transcribed_rows(clips)):
        raise InputError(
            f"{dataset.folder} has no transcribed validation clips to tune on. Give --abstain a probability."
        )
    clips = clips.select(rows)
    words = [prediction.words for prediction in transcribe_clips(job, clips)]
    return best_threshold(words, list(clips["text"]), job.language, alpha)


def transcribe_clips(job: Transcribe, clips: Dataset) -> list[Prediction]:
    batches = clips.select_columns(["id", "audio"]).iter(hardware.BATCH_SIZE)
    named = ([(name, clip["bytes"]) for name, clip in zip(*batch.values(), strict=True)] for batch in batches)
    results = (each for batch in spread(job, named) for each in batch)
    return list(tqdm(results, desc=job.model, total=len(clips), unit="clip"))
