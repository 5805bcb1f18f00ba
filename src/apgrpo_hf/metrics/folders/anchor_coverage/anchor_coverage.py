"""How many of a clip's clearly spoken words its transcript keeps."""

from typing import Any

import datasets
import evaluate

from apgrpo_hf.metrics.anchors import anchor_coverage, as_heard


class AnchorCoverage(evaluate.Metric):
    def _info(self) -> evaluate.MetricInfo:
        text = datasets.Value("string")
        numbers = dict.fromkeys(
            ("start", "end", "asr_confidence", "ctc_confidence"), datasets.Value("float64")
        )
        features = datasets.Features(
            {"predictions": text, "references": datasets.List({"word": text, **numbers})}
        )
        return evaluate.MetricInfo(
            description=__doc__,
            citation="",
            inputs_description="predictions: one text a clip. references: each clip's anchors.",
            features=features,
        )

    def add_batch(self, *, predictions: list[str], references: list[Any]) -> None:
        """Add several clips."""
        super().add_batch(predictions=predictions, references=[as_heard(clip) for clip in references])

    def add(self, *, prediction: str, reference: list[Any]) -> None:
        """Add one clip."""
        self.add_batch(predictions=[prediction], references=[reference])

    def _compute(
        self, predictions: list[str], references: list[Any], language: str = "en"
    ) -> dict[str, float]:
        return anchor_coverage(predictions, references, language)
