"""The probability that a transcript keeps the meaning of its reference, as an NLI model judges it."""

from typing import Any

import datasets
import evaluate

from apgrpo_hf.metrics.meaning import DEFAULT_JUDGE, Judge


class MeaningPreservation(evaluate.Metric):
    def _info(self) -> evaluate.MetricInfo:
        text = datasets.Value("string")
        return evaluate.MetricInfo(
            description=__doc__,
            citation="Nagpal et al., arXiv 2501.00039",
            inputs_description="predictions, references: one text a clip.",
            features=datasets.Features({"predictions": text, "references": text}),
        )

    def _compute(
        self,
        predictions: list[str],
        references: list[str],
        judge: str = DEFAULT_JUDGE,
        language: str = "en",
        device: str = "cpu",
    ) -> dict[str, Any]:
        scores = Judge(judge, language, device)(references, predictions)
        return {"meaning_preservation": float(scores.mean()), "scores": scores.tolist()}
