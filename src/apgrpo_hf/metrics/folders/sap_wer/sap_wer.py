"""The Speech Accessibility Project challenge's WER, with two references a clip."""

from typing import Any

import datasets
import evaluate

from apgrpo_hf.metrics.sap import sap_wer


class SapWer(evaluate.Metric):
    def _info(self) -> evaluate.MetricInfo:
        text = datasets.Value("string")
        features = datasets.Features({"predictions": text, "references": datasets.List(text)})
        return evaluate.MetricInfo(
            description=__doc__,
            citation="",
            inputs_description="predictions: one text a clip. references: two texts a clip.",
            features=features,
        )

    def _compute(
        self, predictions: list[str], references: list[Any], language: str = "en", normaliser: str = "spoken"
    ) -> dict[str, float]:
        return sap_wer(predictions, references, language, normaliser)
