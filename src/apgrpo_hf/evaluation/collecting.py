"""Reads finished evaluations back, to pool folds or to set runs side by side."""

import csv
import io
import json
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

from apgrpo_hf.errors import InputError
from apgrpo_hf.evaluation.comparison import (
    BASELINE,
    MODEL,
    TYPICAL,
    Comparison,
    Row,
    rival_keys,
)
from apgrpo_hf.evaluation.report import METRICS, PREDICTIONS
from apgrpo_hf.files.reading import read_json_lines, read_text
from apgrpo_hf.metrics.ras import ALPHA
from apgrpo_hf.text.markdown import as_text

_DATA = ("corpus", "protocol", "split", "language")
# With the values that hold for an evaluation that does not state them.
_OPTIONS = {"snr": None, "alpha": ALPHA, "judge": None, "normaliser": "whisper", "held_out_speakers": False}
_COLUMNS = {"wer": "WER", "cer": "CER", "bleu4": "BLEU-4", "content_f1": "Content F1"}


def read_metrics(folder: Path) -> dict[str, Any]:
    try:
        metrics = json.loads(read_text(folder / METRICS))
        if all(key in metrics for key in (*_DATA, "population", "base_model")):
            return _OPTIONS | metrics
    except json.JSONDecodeError, TypeError:
        pass
    raise InputError(f"{folder / METRICS} was not written by `apgrpo evaluate`.")


def pool_folds(folders: Sequence[Path]) -> Comparison:
    """One comparison over every fold's clips. Each clip keeps the texts of its own fold's models."""
    folds = [_Fold(folder) for folder in folders]
    first = folds[0]
    origin_of: dict[str, _Fold] = {}
    for fold in folds:
        if fold.setting != first.setting:
            raise InputError(
                f"{fold.folder} and {first.folder} are not folds of one experiment: "
                f"{fold.setting} and {first.setting}."
            )
        for row in fold.rows:
            # Each fold's model hears the same typical clips, and a take is resampled with all its copies.
            if TYPICAL not in row and (other := origin_of.setdefault(row["id"], fold)) is not fold:
                raise InputError(
                    f"{other.folder} and {fold.folder} both hold {row['id']}: it would count twice."
                )
    systems = {}
    for key, system in first.systems.items():
        names = {fold.systems[key]["model"] for fold in folds}
        name = system["model"] if len(names) == 1 else f"{len(names)} folds' models"
        systems[key] = {"model": name, "base_model": system["base_model"], "method": system["method"]}
        if all(experiments := [fold.systems[key].get("experiment") for fold in folds]):
            seeds = [fold.systems[key]["seeds"] for fold in folds]
            systems[key] |= {"experiment": " ".join(sorted(map(str, experiments))), "seeds": seeds}
    data = {key: first.metrics[key] for key in (*_DATA, *_OPTIONS)}
    return Comparison(data, systems, [row for fold in folds for row in fold.rows])


class _Fold:
    def __init__(self, folder: Path) -> None:
        self.folder, self.metrics = folder, read_metrics(folder)
        self.rows: list[Row] = [row for _, row in read_json_lines(folder / PREDICTIONS)]
        others = {
            key: self.metrics[key] for key in (BASELINE, *rival_keys(self.metrics)) if key in self.metrics
        }
        self.systems = {MODEL: self.metrics} | others
        self.setting = [
            *(self.metrics[key] for key in (*_DATA, *_OPTIONS)),
            self.metrics["base_model"],
            *others,
        ]


def comparison_table(folders: Sequence[Path]) -> list[list[str]]:
    """A row for each backbone and method, baselines included, and four columns for each test set."""
    cells: dict[tuple[str, str], dict[str, list[dict[str, Any]]]] = {}
    titles: dict[tuple[Any, ...], str] = {}
    for folder in folders:
        metrics = read_metrics(folder)
        for population, part in {metrics["population"]: metrics, **metrics["apart"]}.items():
            if part["wer"] is None or "control speakers" in population:
                continue
            title = _title(titles, metrics | part, population)
            for system in filter(None, (part.get(BASELINE), part)):
                _place(system, title, cells)
    if not cells:
        raise InputError("None of these evaluations has references, so there is no WER to compare.")
    table = [
        [
            "Backbone",
            "Method",
            *(f"{title} {name}" for title in titles.values() for name in _COLUMNS.values()),
        ]
    ]
    for label, row in sorted(
        cells.items(), key=lambda item: (item[0][0], item[0][1] != "zero-shot", len(item[0][1]))
    ):
        table.append([*label, *(_cell(row.get(title), key) for title in titles.values() for key in _COLUMNS)])
    return table


def _place(
    system: dict[str, Any], title: str, cells: dict[tuple[str, str], dict[str, list[dict[str, Any]]]]
) -> None:
    """Beside its other seeds if there are some. A different run of the same method gets a row of its own."""
    base, method = system["base_model"], system["method"]
    for (own_base, _), row in cells.items():
        runs = row.get(title, [])
        if runs and (own_base, runs[0]["method"]) == (base, method):
            if any(
                (run["model"], run.get("seeds")) == (system["model"], system.get("seeds")) for run in runs
            ):
                return
            is_repeat = system.get("experiment") and system["experiment"] == runs[0].get("experiment")
            if is_repeat and all(run["seeds"] != system["seeds"] for run in runs):
                runs.append(system)
                return
    label = f"{method} ({system['model']})" if title in cells.get((base, method), ()) else method
    cells.setdefault((base, label), {})[title] = [system]


def _title(titles: dict[tuple[Any, ...], str], metrics: dict[str, Any], population: str) -> str:
    """Figures share a column only if they are for the same clips."""
    identity = (
        *(metrics[key] for key in _DATA),
        metrics["references_id"],
        population,
        metrics["snr"],
        metrics["normaliser"],
    )
    if identity not in titles:
        details = [each for each in (metrics["split"], population) if each not in ("test", "natural speech")]
        details += [] if metrics["snr"] is None else [f"{metrics['snr']:g} dB"]
        details += ["Whisper's normaliser"] * (metrics["normaliser"] == "whisper")
        title = metrics["corpus"] + (f" ({', '.join(details)})" if details else "")
        titles[identity] = f"{title} #{len(titles) + 1}" if title in titles.values() else title
    return titles[identity]


def _cell(runs: list[dict[str, Any]] | None, key: str) -> str:
    if not runs:
        return ""
    values = [run[key] for run in runs]
    text = f"{fmean(values):.4f}" + (f" ± {stdev(values):.4f} ({len(runs)} seeds)" if len(runs) > 1 else "")
    return text + " (trained on these takes)" * (key == "wer" and any(run["seen_clips"] for run in runs))


def as_markdown(table: list[list[str]]) -> str:
    header, *rows = (f"| {' | '.join(map(as_text, row))} |" for row in table)
    return "\n".join([header, "|---" * len(table[0]) + "|", *rows])


def as_csv(table: list[list[str]]) -> str:
    text = io.StringIO()
    # A spreadsheet would run a name that starts like a formula.
    rows = (
        [f"'{cell}" if cell.lstrip().startswith(("=", "+", "-", "@")) else cell for cell in row]
        for row in table
    )
    csv.writer(text, lineterminator="\n").writerows(rows)
    return text.getvalue().rstrip("\n")
