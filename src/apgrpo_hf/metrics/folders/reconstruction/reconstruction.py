"""How closely transcripts rebuild what was said."""

from typing import Any

import datasets
import evaluate

from apgrpo_hf.metrics.reconstruction import reconstruction


class Reconstruction(evaluate.Metric):
    def _info(self) -> evaluate.MetricInfo:
        text = datasets.Value("string")
        features = datasets.Features({"predictions": text, "references": text})
        return evaluate.MetricInfo(
            description=__doc__,
            citation="",
            inputs_description="predictions: one text a clip. references: one text a clip.",
            features=features,
        )

    def _compute(
        self, predictions: list[str], references: list[Any], language: str = "en", normaliser: str = "spoken"
    ) -> dict[str, float]:
        return reconstruction(predictions, references, language, normaliser)
