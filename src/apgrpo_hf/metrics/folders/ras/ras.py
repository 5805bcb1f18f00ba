"""The Reliability-Aware Score, for transcripts that may mark what they did not catch."""

import datasets
import evaluate

from apgrpo_hf.metrics.ras import ALPHA, ras


class Ras(evaluate.Metric):
    def _info(self) -> evaluate.MetricInfo:
        text = datasets.Value("string")
        return evaluate.MetricInfo(
            description=__doc__,
            citation="Huang et al., arXiv 2604.24278",
            inputs_description="predictions: one text a clip, with <ph> for gaps. references: one a clip.",
            features=datasets.Features({"predictions": text, "references": text}),
        )

    def _compute(
        self,
        predictions: list[str],
        references: list[str],
        alpha: float = ALPHA,
        language: str = "en",
        normaliser: str = "spoken",
    ) -> dict[str, float]:
        return ras(predictions, references, alpha, language, normaliser)
