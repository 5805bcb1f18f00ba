"""`apgrpo push`: a run, a dataset or a metric."""

from pathlib import Path

from apgrpo_hf import metrics
from apgrpo_hf.dataset.manifest import MANIFEST
from apgrpo_hf.errors import InputError
from apgrpo_hf.evaluation.collecting import read_metrics
from apgrpo_hf.evaluation.report import METRICS
from apgrpo_hf.hub.pushing import Destination, Parcel, dataset_parcel, run_parcel, send
from apgrpo_hf.hub.spaces import metric_parcel
from apgrpo_hf.models.run import model_files, weights_digest


def push(
    source: str,
    destination: Destination,
    *,
    base_model: str | None = None,
    evaluation: Path | None = None,
    dry_run: bool = False,
) -> list[str]:
    parcel = _parcel(source, destination, base_model, evaluation)
    if dry_run:
        visibility = "public" if destination.public else "private"
        return [
            f"Would send to the {visibility} {parcel.repo_type} repository {destination.repo_id}:",
            *parcel.listing(),
        ]
    return [f"Pushed {len(parcel.files)} files to {send(parcel, destination)}"]


def _parcel(source: str, destination: Destination, base_model: str | None, evaluation: Path | None) -> Parcel:
    folder = Path(source)
    if model_files(folder):
        measured = read_metrics(evaluation) if evaluation else None
        if evaluation is None and (folder / METRICS).is_file():
            own = read_metrics(folder)
            measured = own if own.get("adapter_digest") == weights_digest(source) else None
        return run_parcel(folder, destination.repo_id, base_model, measured)
    if (folder / MANIFEST).is_file():
        return dataset_parcel(folder, public=destination.public)
    if source in metrics.NAMES:
        if destination.repo_id.rpartition("/")[2] != source:
            raise InputError(f"`evaluate` finds a metric by its Space's name, so name it your-name/{source}.")
        return metric_parcel(source)
    raise InputError(
        f"{source} is no run, no prepared dataset, and none of the metrics {', '.join(metrics.NAMES)}."
    )
