"""Sets what `adapt` has trained against the downloads, and against its last result."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from apgrpo_hf.dataset.reading import PreparedDataset
from apgrpo_hf.evaluation.comparison import MODEL, Comparison
from apgrpo_hf.evaluation.measuring import EvaluateOptions, Measurement
from apgrpo_hf.inference.predicting import Prediction
from apgrpo_hf.planning.handing_back import hand_back
from apgrpo_hf.planning.succession import PREVIOUS


class Outcome(NamedTuple):
    model: Path
    measurement: Measurement
    comparison: Comparison
    reasons: list[str]


@dataclass
class Contest:
    dataset: PreparedDataset
    options: EvaluateOptions
    _heard: dict[str, list[list[Prediction]]] = field(default_factory=dict)

    def best_of(self, trained: Path, last: Path | None, for_download: Path) -> Outcome:
        """If a download wins, a run that behaves as it does is written into `for_download`."""
        new = self._measure(trained, [])
        if key := new.comparison.better_download():
            folder, reason = hand_back(new.comparison, key, trained, for_download)
            self._heard[str(folder)] = self._heard[new.comparison.systems[key]["model"]]
            new = self._measure(folder, [reason])
        if last is None:
            return new
        old = self._measure(last, [])
        stays, reason = _weigh(old.comparison, new.comparison)
        return old._replace(reasons=[reason]) if stays else new._replace(reasons=[*new.reasons, reason])

    def _measure(self, model: Path, reasons: list[str]) -> Outcome:
        measurement = Measurement(str(model), self.dataset, self.options, self._heard)
        return Outcome(model, measurement, measurement.run(), reasons)


def _weigh(last: Comparison, new: Comparison) -> tuple[bool, str]:
    """Whether the last model stays, and why. Both comparisons are of the same clips."""
    headlines = (next(iter(each.populations().values())) for each in (last, new))
    fair = [
        pair
        for pair in zip(*headlines, strict=True)
        if pair[0]["reference"] and not any(MODEL in row["seen_by"] for row in pair)
    ]
    if not fair:
        return False, (
            "The last model could not be compared with this one: no test clip that it never trained on has "
            f"a transcript. It is kept in {PREVIOUS}/."
        )
    before, after = (new.errors(rows, MODEL).capped_wer for rows in zip(*fair, strict=True))
    figures = (
        f"On {len(fair)} test clips that neither had trained on, the last model has a capped WER of "
        f"{before:.3f}, and the new one {after:.3f}."
    )
    if after > before:
        return True, f"{figures} So the last model stays, and the new one is in stages/."
    return False, f"{figures} So the new one takes its place, and the last is kept in {PREVIOUS}/."
