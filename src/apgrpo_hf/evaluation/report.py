"""Writes an evaluation's three files."""

from collections.abc import Sequence
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from apgrpo_hf.evaluation.comparison import Comparison
from apgrpo_hf.evaluation.findings import findings
from apgrpo_hf.outputs import write_json, write_json_lines, write_text

METRICS, PREDICTIONS, REPORT = OWN_FILES = ("metrics.json", "predictions.jsonl", "report.html")
_CLIPS_SHOWN = 200


def write_results(comparison: Comparison, output: Path, notes: Sequence[str] = ()) -> list[str]:
    """Returns the report's opening sentences: `notes`, then the findings."""
    metrics, rows = comparison.metrics(), comparison.prediction_rows()
    summary = [*notes, *findings(metrics)]
    listed = rows if comparison.baseline is None else [rows[index] for index in comparison.changed()]
    pages = Environment(loader=PackageLoader(__package__, "."), autoescape=True, undefined=StrictUndefined)
    page = pages.get_template("report.html.jinja").render(
        metrics=metrics, summary=summary, clips=listed[:_CLIPS_SHOWN], clip_count=len(listed)
    )
    write_json_lines(output / PREDICTIONS, rows)
    write_text(output / REPORT, page)
    write_json(output / METRICS, metrics)
    return summary
