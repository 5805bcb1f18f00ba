"""Sets a model beside its baseline and the anchor model, on the same clips."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count, takewhile
from typing import Any

import numpy as np

from apgrpo_hf.corpora.records import CONTROL, PSEUDO_SENTENCE, UNDIAGNOSED
from apgrpo_hf.metrics import WordErrors, count_word_errors
from apgrpo_hf.metrics.anchors import agreed_words, anchor_coverage
from apgrpo_hf.metrics.intervals import MIN_SPEAKERS, MIN_TAKES, paired_interval, rate_interval
from apgrpo_hf.metrics.ras import RasCounts, count_ras, scored_words
from apgrpo_hf.metrics.reconstruction import reconstruction
from apgrpo_hf.metrics.sap import sap_wer
from apgrpo_hf.text.placeholder import PLACEHOLDER

Row = dict[str, Any]
"""A line of predictions.jsonl."""
MODEL, BASELINE, ANCHOR_MODEL = "prediction", "baseline", "anchor_model"
TYPICAL = "typical_corpus"
GROUPINGS = ("speaker", "severity", "kind")
_SPEAKERS = {
    CONTROL: "control speakers",
    UNDIAGNOSED: "speakers of unknown diagnosis, who may include controls",
}


def anchor_key(index: int) -> str:
    return f"{ANCHOR_MODEL}_{index + 1}" if index else ANCHOR_MODEL


def anchor_keys(metrics: dict[str, Any]) -> list[str]:
    return list(takewhile(metrics.__contains__, map(anchor_key, count())))


def download_key(index: int) -> str:
    return f"other_download_{index + 1}" if index else "other_download"


def download_keys(metrics: dict[str, Any]) -> list[str]:
    return list(takewhile(metrics.__contains__, map(download_key, count())))


def other_anchor_keys(metrics: dict[str, Any]) -> list[str]:
    """Of the anchor models that are not shown already, as the baseline or as a download."""
    shown = {metrics.get(key, {}).get("model") for key in (BASELINE, *download_keys(metrics))}
    return [key for key in anchor_keys(metrics) if metrics[key]["model"] not in shown]


def rival_keys(metrics: dict[str, Any]) -> list[str]:
    """Of the models that stand beside the baseline."""
    return [*download_keys(metrics), *anchor_keys(metrics)]


def population(row: Row) -> str:
    """Clips are pooled only with others of their population."""
    if TYPICAL in row:
        return f"typical speech from {row[TYPICAL]}"
    speech = "pseudo-sentences" if row.get("kind") == PSEUDO_SENTENCE else "natural speech"
    speakers = _SPEAKERS.get(row.get("condition") or "")
    return f"{speech} of {speakers}" if speakers else speech


@dataclass(frozen=True)
class Comparison:
    data: dict[str, Any]
    """`corpus`, `protocol`, `split`, `language`, the `snr` of added noise, RAS's `alpha`, the `judge`, the
    `normaliser`, and whether the speakers are `held_out_speakers`, whom training never heard."""
    systems: dict[str, dict[str, Any]]
    """What is known of each model, under its key in the rows."""
    rows: list[Row]

    def populations(self) -> dict[str, list[Row]]:
        """The first is the headline: patients before others, and natural speech before pseudo-sentences."""
        groups = defaultdict(list)
        for row in sorted(self.rows, key=_rank):
            groups[population(row)].append(row)
        return groups

    def metrics(self) -> dict[str, Any]:
        """The content of metrics.json. A WER is None when no clip has a reference."""
        (name, headline), *others = self.populations().items()
        result = self._measure(headline) | self.data | {"population": name}
        result["references_id"] = _references_id([row for row in self.rows if TYPICAL not in row])
        result["apart"] = {
            name: self._measure(rows)
            | ({"references_id": _references_id(rows)} if TYPICAL in rows[0] else {})
            for name, rows in others
        }
        for key in GROUPINGS:
            values = sorted({row[key] for row in headline if row.get(key)})
            result[f"by_{key}"] = {
                value: self._measure([row for row in headline if row.get(key) == value], briefly=True)
                for value in values
            }
        return result

    def errors(self, rows: Sequence[Row], system: str) -> WordErrors:
        return count_word_errors(
            [row["reference"] for row in rows],
            [row[system] for row in rows],
            self.data["language"],
            normaliser=self.data["normaliser"],
        )

    def ras(self, rows: Sequence[Row], system: str) -> RasCounts:
        references, texts = [row["reference"] for row in rows], [row[system] for row in rows]
        return count_ras(
            references, texts, self.data["language"], self.data["alpha"], normaliser=self.data["normaliser"]
        )

    def better_download(self) -> str | None:
        """The key of an untrained model that errs less than the model on the headline's transcripts.

        The baseline was chosen over the other downloads on more clips, so they must win beyond chance.
        """
        rows = [row for row in next(iter(self.populations().values())) if row["reference"]]
        if not rows:
            return None
        own, totals = self.errors(rows, MODEL), {}
        for key in (BASELINE, *download_keys(self.systems)):
            errors = self.errors(rows, key).capped_errors
            interval = paired_interval(own.capped_errors, errors, own.words, *self._groups(rows))
            if errors.sum() < own.capped_errors.sum() and (key == BASELINE or (interval and interval[1] < 0)):
                totals[key] = errors.sum()
        return min(totals, key=totals.__getitem__, default=None)

    def changed(self, rows: Sequence[Row]) -> list[Row]:
        return [row for row in rows if self.words(row[BASELINE]) != self.words(row[MODEL])]

    def words(self, text: str) -> list[str]:
        return self.aligned("", text)[1]

    def aligned(self, reference: str, text: str) -> tuple[list[str], list[str]]:
        return scored_words(reference, text, self.data["language"], self.data["normaliser"])

    def _groups(self, rows: Sequence[Row]) -> tuple[list[str], int]:
        """What varies by chance, and how many are needed. New speakers differ far more than takes do."""
        speakers = [row.get("speaker", "") for row in rows]
        if self.data["held_out_speakers"] and len(set(speakers)) >= MIN_SPEAKERS:
            return speakers, MIN_SPEAKERS
        return [row["take"] for row in rows], MIN_TAKES

    def _measure(self, rows: list[Row], *, briefly: bool = False) -> dict[str, Any]:
        transcribed = [row for row in rows if row["reference"]]
        present = [system for system in self.systems if system in rows[0]]
        figures = {system: self._figures(rows, transcribed, system, briefly) for system in present}
        result = figures.pop(MODEL) | {
            "clips": len(rows),
            "clips_with_reference": len(transcribed),
            "reference_words": int(self.errors(transcribed, MODEL).words.sum()),
        }
        return result | figures | ({"change": self._change(rows, transcribed)} if BASELINE in figures else {})

    def _figures(self, rows: list[Row], transcribed: list[Row], system: str, briefly: bool) -> dict[str, Any]:
        errors, language = self.errors(transcribed, system), self.data["language"]
        figures: dict[str, Any] = {
            name: getattr(errors, name) if transcribed else None for name in ("wer", "capped_wer")
        }
        if transcribed and self.data.get("judge"):
            figures["meaning_preservation"] = float(_meaning(transcribed, system).mean())
        if briefly:
            return figures
        if transcribed:
            figures |= reconstruction(
                [row[system] for row in transcribed],
                [row["reference"] for row in transcribed],
                language,
                self.data["normaliser"],
            )
            figures |= self.ras(transcribed, system).pooled()
            figures["wer_interval"] = rate_interval(errors.errors, errors.words, *self._groups(transcribed))
        if twofold := [row for row in transcribed if row.get("verbatim")]:
            references = [(row["verbatim"], row["reference"]) for row in twofold]
            figures |= sap_wer(
                [row[system] for row in twofold], references, language, self.data["normaliser"]
            )
        if anchored := [row for row in rows if row.get("anchors")]:
            texts = [row[system] for row in anchored]
            anchors = [agreed_words(row["anchors"], row.get("other_anchors"), language) for row in anchored]
            figures["anchor_coverage"] = anchor_coverage(texts, anchors, language)["anchor_coverage"]
        written = [word for row in rows for word in self.words(row[system])]
        return (
            self.systems[system]
            | figures
            | {
                "predicted_words": len(written) - written.count(PLACEHOLDER),
                "gaps": written.count(PLACEHOLDER),
                "looping_clips": sum(system in row.get("looping", ()) for row in rows),
                "seen_clips": sum(system in row.get("seen_by", ()) for row in rows),
            }
        )

    def _change(self, rows: list[Row], transcribed: list[Row]) -> dict[str, Any]:
        change: dict[str, Any] = {"changed_clips": len(self.changed(rows)), "wer": None, "capped_wer": None}
        if transcribed:
            before, after = self.errors(transcribed, BASELINE), self.errors(transcribed, MODEL)
            groups = self._groups(transcribed)
            change["wer"] = {
                "difference": after.wer - before.wer,
                "interval": paired_interval(before.errors, after.errors, after.words, *groups),
            }
            change["capped_wer"] = {
                "difference": after.capped_wer - before.capped_wer,
                "interval": paired_interval(before.capped_errors, after.capped_errors, after.words, *groups),
            }
            old, new = self.ras(transcribed, BASELINE), self.ras(transcribed, MODEL)
            change["ras"] = {
                "difference": new.pooled()["ras"] - old.pooled()["ras"],
                "interval": paired_interval(old.gains, new.gains, new.words, *groups),
            }
            if self.data.get("judge"):
                was, now = _meaning(transcribed, BASELINE), _meaning(transcribed, MODEL)
                change["meaning_preservation"] = {
                    "difference": float((now - was).mean()),
                    "interval": paired_interval(was, now, np.ones(len(now)), *groups),
                }
        return change


def _meaning(rows: list[Row], system: str) -> np.ndarray:
    return np.array([row["meaning"][system] for row in rows])


def _references_id(rows: list[Row]) -> str:
    references = sorted((row["id"], row["reference"] or "") for row in rows)
    return hashlib.sha256(json.dumps(references).encode()).hexdigest()[:16]


def _rank(row: Row) -> tuple[bool, ...]:
    condition = row.get("condition")
    return TYPICAL in row, condition == CONTROL, condition == UNDIAGNOSED, row.get("kind") == PSEUDO_SENTENCE
