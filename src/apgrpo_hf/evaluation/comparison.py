"""Sets a model beside its baseline and the anchor model, on the same clips."""

from dataclasses import dataclass
from typing import Any

from apgrpo_hf.evaluation.predicting import Prediction
from apgrpo_hf.metrics import WordErrors, count_word_errors, normalise, paired_interval


@dataclass(frozen=True)
class System:
    name: str
    predictions: list[Prediction]


@dataclass(frozen=True)
class Comparison:
    split: str
    language: str
    ids: list[str]
    takes: list[str]
    references: list[str | None]
    model: System
    baseline: System | None = None
    anchor_model: System | None = None

    @property
    def transcribed(self) -> list[int]:
        return [index for index, reference in enumerate(self.references) if reference]

    def errors(self, system: System) -> WordErrors:
        return count_word_errors(
            [str(self.references[index]) for index in self.transcribed],
            [system.predictions[index].text for index in self.transcribed],
            self.language,
        )

    def metrics(self) -> dict[str, Any]:
        """The content of metrics.json. A WER is None when no clip has a reference."""
        result = self._figures(self.model) | {
            "split": self.split,
            "clips": len(self.ids),
            "clips_with_reference": len(self.transcribed),
            "reference_words": int(self.errors(self.model).words.sum()),
        }
        if self.baseline is not None:
            result["baseline"] = self._figures(self.baseline)
            result["change"] = self._change(self.baseline)
        if self.anchor_model is not None:
            result["anchor_model"] = self._figures(self.anchor_model)
        return result

    def prediction_rows(self) -> list[dict[str, Any]]:
        systems = {"prediction": self.model, "baseline": self.baseline, "anchor_model": self.anchor_model}
        return [
            {"id": clip_id, "reference": self.references[index]}
            | {key: system.predictions[index].text for key, system in systems.items() if system is not None}
            for index, clip_id in enumerate(self.ids)
        ]

    def changed(self) -> list[int]:
        """The clips whose words differ from the baseline's."""
        if self.baseline is None:
            return []
        pairs = zip(self._normalised(self.baseline), self._normalised(self.model), strict=True)
        return [index for index, (before, after) in enumerate(pairs) if before != after]

    def _normalised(self, system: System) -> list[str]:
        return [normalise(prediction.text, self.language) for prediction in system.predictions]

    def _figures(self, system: System) -> dict[str, Any]:
        errors = self.errors(system)
        return {
            "model": system.name,
            "wer": errors.wer if self.transcribed else None,
            "capped_wer": errors.capped_wer if self.transcribed else None,
            "predicted_words": sum(len(text.split()) for text in self._normalised(system)),
            "looping_clips": sum(prediction.looping for prediction in system.predictions),
        }

    def _change(self, baseline: System) -> dict[str, Any]:
        change: dict[str, Any] = {"changed_clips": len(self.changed()), "wer": None, "capped_wer": None}
        if self.transcribed:
            before, after = self.errors(baseline), self.errors(self.model)
            takes = [self.takes[index] for index in self.transcribed]
            change["wer"] = {
                "difference": after.wer - before.wer,
                "interval": paired_interval(before.errors, after.errors, after.words, takes),
            }
            change["capped_wer"] = {
                "difference": after.capped_wer - before.capped_wer,
                "interval": paired_interval(before.capped_errors, after.capped_errors, after.words, takes),
            }
        return change
