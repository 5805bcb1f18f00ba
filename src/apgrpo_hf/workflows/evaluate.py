"""Evaluates a model on a prepared dataset."""

from collections.abc import Sequence
from pathlib import Path

from datasets import Dataset
from tqdm import tqdm

from apgrpo_hf.dataset.columns import anchor_transcript
from apgrpo_hf.dataset.reading import PreparedDataset, waveform
from apgrpo_hf.evaluation.comparison import Comparison, System
from apgrpo_hf.evaluation.predicting import Prediction, predict
from apgrpo_hf.evaluation.report import REPORT, write_results
from apgrpo_hf.metrics import is_looping
from apgrpo_hf.outputs import require_unused
from apgrpo_hf.policies.loading import best_device, check_model, load_policy
from apgrpo_hf.workflows import hardware


def evaluate(
    model: str,
    dataset_folder: Path,
    output: Path,
    *,
    split: str = "test",
    baseline: str | None = None,
    overwrite: bool = False,
    notes: Sequence[str] = (),
) -> list[str]:
    """Write metrics, predictions and the report, and return the findings."""
    if output.is_file() or not overwrite:
        require_unused(output)
    dataset = PreparedDataset.open(dataset_folder)
    clips, language = dataset.split(split, ("id", "take", "audio", "text")), dataset.manifest.language
    for name in filter(None, (model, baseline)):
        check_model(name, language)

    anchor_model = None
    if dataset.manifest.evidence is not None and "anchors" in clips.column_names:
        heard = [anchor_transcript(anchors) for anchors in clips["anchors"]]
        anchor_model = System(dataset.evidence().anchor_model, [Prediction(t, is_looping(t)) for t in heard])
    comparison = Comparison(
        split=split,
        language=language,
        ids=list(clips["id"]),
        takes=list(clips["take"]),
        references=list(clips["text"]),
        model=_run(model, clips, language),
        baseline=_run(baseline, clips, language) if baseline else None,
        anchor_model=anchor_model,
    )
    return [*write_results(comparison, output, notes), f"The report: {output / REPORT}"]


def _run(name: str, clips: Dataset, language: str) -> System:
    policy = load_policy(name, language, device=best_device())
    waveforms = (waveform(row) for row in clips.select_columns("audio"))
    predictions = predict(policy, waveforms, hardware.BATCH_SIZE)
    return System(name, list(tqdm(predictions, desc=name, total=len(clips), unit="clip")))
