"""Lays out the report's word diffs, timelines and curves. The template draws them."""

from collections.abc import Sequence
from itertools import groupby
from typing import Any

from rapidfuzz.distance import Levenshtein

from apgrpo_hf.evaluation.comparison import BASELINE, MODEL, Comparison, Row
from apgrpo_hf.metrics.anchors import AnchorRule, agreed_words
from apgrpo_hf.models.run import CHOOSER_NAMES, Stage
from apgrpo_hf.spelling.words import spoken_words
from apgrpo_hf.text.placeholder import GAP, PLACEHOLDER

_CLIPS_A_LIST, _CLIPS_WITHOUT_REFERENCE = 10, 40
_CURVES = {"reward": "Training reward", "coverage": "Anchor coverage", "mu": "μ", "kl": "KL to the start"}


def chosen_clips(comparison: Comparison) -> dict[str, list[Row]]:
    """From the headline population, under their headings."""
    rows = next(iter(comparison.populations().values()))
    transcribed, unknown = (
        [row for row in rows if row["reference"]],
        [row for row in rows if not row["reference"]],
    )
    after = comparison.errors(transcribed, MODEL).errors

    def top(scores: Sequence[int]) -> list[Row]:
        order = sorted(range(len(scores)), key=lambda index: -scores[index])
        return [transcribed[index] for index in order[:_CLIPS_A_LIST] if scores[index] > 0]

    if BASELINE not in comparison.systems:
        lists = {"Clips with most errors": top(after.tolist()), "Clips without a reference": unknown}
    else:
        gains = comparison.errors(transcribed, BASELINE).errors - after
        lists = {"Most helped": top(gains.tolist()), "Most harmed": top((-gains).tolist())}
        lists["Changed, for better or worse"] = comparison.changed(unknown)
    return {heading: clips[:_CLIPS_WITHOUT_REFERENCE] for heading, clips in lists.items() if clips}


def word_diff(reference: list[str], words: list[str]) -> list[tuple[str, str]]:
    """Runs of words, each marked `same`, `missing`, `wrong` or `gap`."""
    runs = []
    for edit in Levenshtein.opcodes(reference, words):
        old, new = reference[edit.src_start : edit.src_end], words[edit.dest_start : edit.dest_end]
        runs += [("same", new)] if edit.tag == "equal" else [("missing", old), ("wrong", new)]
    return [
        ("gap", GAP) if is_gap else (mark, " ".join(part))
        for mark, run in runs
        for is_gap, part in groupby(run, PLACEHOLDER.__eq__)
        if not (is_gap and mark == "missing")
    ]


def timeline(row: Row, language: str) -> list[dict[str, Any]]:
    """Each anchor's place in percent of the clip, and whether the model's text keeps it."""
    rule = AnchorRule(language)
    anchors = rule.select(agreed_words(row.get("anchors") or [], row.get("other_anchors"), language))
    kept = {match.anchor for match in rule.match(anchors, spoken_words(row[MODEL], language))}
    return [
        {
            "word": anchor.word,
            "left": 100 * anchor.start / row["duration"],
            "width": 100 * (anchor.end - anchor.start) / row["duration"],
            "is_kept": anchor in kept,
        }
        for anchor in anchors
    ]


def charts(stages: Sequence[Stage]) -> list[dict[str, Any]]:
    found = []
    for stage in stages:
        metric, logged = stage.chosen_by, stage.curves
        series = [(f"Validation {CHOOSER_NAMES.get(metric)}", stage.validation, metric)]
        names = _CURVES if "rewards" in stage.settings else {"loss": "Training loss"}
        for title, entries, key in series + [(title, logged, key) for key, title in names.items()]:
            points = [(entry["step"], entry[key]) for entry in entries if key in entry]
            # μ stays at zero where it is switched off.
            if points and (key != "mu" or any(value for _, value in points)):
                found.append(_chart(f"{stage.title}: {title}", points, stage) | {"key": key})
    return found


def _chart(title: str, points: list[tuple[int, float]], stage: Stage) -> dict[str, Any]:
    """Places are in percent, from the top left."""
    steps, values = max(stage.settings["steps"], 1), [value for _, value in points]
    low, high = min(values), max(values)
    places = [
        (100 * step / steps, 100 * (high - value) / (high - low) if high > low else 50)
        for step, value in points
    ]
    return {
        "title": title,
        "places": places,
        "low": low,
        "high": high,
        "steps": steps,
        "kept": 100 * stage.best_step / steps,
    }
