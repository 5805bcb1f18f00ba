"""Writes an evaluation's three files."""

from base64 import b64encode
from collections.abc import Callable, Sequence

from jinja2 import Environment, PackageLoader, StrictUndefined

from apgrpo_hf.evaluation import figures
from apgrpo_hf.evaluation.comparison import Comparison, download_keys, other_anchor_keys
from apgrpo_hf.evaluation.findings import findings
from apgrpo_hf.evaluation.verdict import verdict
from apgrpo_hf.files.outputs import Contents, OutputFolder
from apgrpo_hf.files.reading import holds
from apgrpo_hf.files.writing import write_json, write_json_lines, write_text
from apgrpo_hf.metrics.reconstruction import ERROR_KINDS
from apgrpo_hf.models.run import Stage

METRICS, PREDICTIONS, REPORT = _FILES = ("metrics.json", "predictions.jsonl", "report.html")
EVALUATION = Contents(
    "evaluation", _FILES, lambda folder: _FILES if holds(folder / METRICS, '"population"') else ()
)
_COLUMNS = {"capped_wer": "Capped WER", "cer": "CER", "bleu4": "BLEU‑4", "content_f1": "Content F1"}


def _used_anchors(stage: Stage) -> bool:
    return "rewards" in stage.settings and not stage.settings.get("supervised")


def write_results(
    comparison: Comparison,
    output: OutputFolder,
    notes: Sequence[str] = (),
    stages: Sequence[Stage] = (),
    flac_of: Callable[[str], bytes] | None = None,
) -> list[str]:
    """Returns `notes`, then the findings. Giving the `flac_of` a clip's id embeds audio."""
    metrics = comparison.metrics()
    rivals = [*download_keys(metrics), *other_anchor_keys(metrics)]
    summary = [*notes, *findings(metrics)]
    # Anchors say nothing of a model that was trained without them.
    is_anchored = "anchor_model" in metrics and (not stages or any(map(_used_anchors, stages)))
    columns = _COLUMNS | ({"anchor_coverage": "Anchor coverage"} if is_anchored else {})
    pages = Environment(loader=PackageLoader(__package__, "."), autoescape=True, undefined=StrictUndefined)
    page = pages.get_template("report.html.jinja").render(
        metrics=metrics,
        verdict=verdict(metrics),
        summary=summary,
        columns={key: name for key, name in columns.items() if metrics.get(key) is not None},
        is_anchored=is_anchored,
        rival_keys=rivals,
        rivals=[(key.replace("_", " ").capitalize(), metrics[key]) for key in rivals],
        error_kinds=ERROR_KINDS,
        charts=figures.charts(stages),
        clip_lists=figures.chosen_clips(comparison),
        diff=lambda reference, text: figures.word_diff(*comparison.aligned(reference, text)),
        timeline=lambda row: figures.timeline(row, metrics["language"]),
        audio=(lambda row: b64encode(flac_of(row["id"])).decode()) if flac_of else None,
    )
    write_json_lines(output.file(PREDICTIONS), comparison.rows)
    write_text(output.file(REPORT), page)
    write_json(output.file(METRICS), metrics)
    return [*summary, f"The report: {output.path / REPORT}"]
