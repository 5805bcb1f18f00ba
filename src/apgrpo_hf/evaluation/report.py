"""Writes an evaluation's three files."""

from base64 import b64encode
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from apgrpo_hf.evaluation import figures
from apgrpo_hf.evaluation.comparison import Comparison
from apgrpo_hf.evaluation.findings import findings
from apgrpo_hf.metrics.reconstruction import ERROR_KINDS
from apgrpo_hf.outputs import write_json, write_json_lines, write_text

METRICS, PREDICTIONS, REPORT = OWN_FILES = ("metrics.json", "predictions.jsonl", "report.html")


def write_results(
    comparison: Comparison,
    output: Path,
    notes: Sequence[str] = (),
    stages: Sequence[dict[str, Any]] = (),
    flac_of: Callable[[str], bytes] | None = None,
) -> list[str]:
    """Returns `notes`, then the findings. Giving the `flac_of` a clip's id embeds audio."""
    metrics = comparison.metrics()
    summary = [*notes, *findings(metrics)]
    pages = Environment(loader=PackageLoader(__package__, "."), autoescape=True, undefined=StrictUndefined)
    page = pages.get_template("report.html.jinja").render(
        metrics=metrics,
        summary=summary,
        error_kinds=ERROR_KINDS,
        charts=figures.charts(list(stages)),
        clip_lists=figures.chosen_clips(comparison),
        diff=lambda reference, text: figures.word_diff(comparison.words(reference), comparison.words(text)),
        timeline=lambda row: figures.timeline(row, metrics["language"]),
        audio=(lambda row: b64encode(flac_of(row["id"])).decode()) if flac_of else None,
    )
    write_json_lines(output / PREDICTIONS, comparison.rows)
    write_text(output / REPORT, page)
    write_json(output / METRICS, metrics)
    return summary
