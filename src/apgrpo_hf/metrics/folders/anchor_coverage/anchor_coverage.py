"""How many of a clip's clearly spoken words its transcript keeps."""

from typing import Any

import datasets
import evaluate

from apgrpo_hf.metrics.anchors import anchor_coverage


class AnchorCoverage(evaluate.Metric):
    def _info(self) -> evaluate.MetricInfo:
        text = datasets.Value("string")
        numbers = dict.fromkeys(
            ("start", "end", "asr_confidence", "ctc_confidence"), datasets.Value("float64")
        )
        entries = ({"word": text, **numbers}, text)
        features = [
            datasets.Features({"predictions": text, "references": datasets.List(entry)}) for entry in entries
        ]
        return evaluate.MetricInfo(
            description=__doc__,
            citation="",
            inputs_description="predictions: one text a clip. references: each clip's anchors.",
            features=features,
        )

    def _compute(
        self, predictions: list[str], references: list[Any], language: str = "en"
    ) -> dict[str, float]:
        return anchor_coverage(predictions, references, language)
