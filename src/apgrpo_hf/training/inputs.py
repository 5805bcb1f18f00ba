"""Takes a trainer's arguments in the forms that TRL's trainers take them."""

import inspect
import logging
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from datasets import Dataset

from apgrpo_hf.corpora.splits import held_out_share
from apgrpo_hf.dataset.columns import evidence_source
from apgrpo_hf.dataset.fetching import dataset_folder
from apgrpo_hf.dataset.reading import PreparedDataset, require_columns
from apgrpo_hf.errors import InputError
from apgrpo_hf.policies.base import Policy
from apgrpo_hf.policies.loading import ModelFacts, PolicySource, as_policy
from apgrpo_hf.rewards.context import RewardContext

_UNHONOURED = {
    "compute_metrics": "validation computes its own figures. Score the texts of `predict` for others",
    "preprocess_logits_for_metrics": "validation reads texts, not logits",
    "compute_loss_func": "the loss is the method's own",
    "data_collator": "the policy makes its own features from the audio",
}

logger = logging.getLogger(__name__)


def refuse_unhonoured(options: dict[str, Any]) -> None:
    for name, value in options.items():
        if name not in _UNHONOURED:
            raise TypeError(f"The trainer takes no argument `{name}`.")
        if value is not None:
            raise InputError(f"Leave out `{name}`: {_UNHONOURED[name]}.")


def hold_out(clips: Dataset, seed: int) -> tuple[Dataset, Dataset]:
    """Training and validation clips, by take."""
    require_columns(clips, ["take"], "Without validation clips, the training split")
    chosen = held_out_share(clips["take"], seed)
    is_held_out = [take in chosen for take in clips["take"]]
    kept, held = (
        clips.select([i for i, each in enumerate(is_held_out) if each == side]) for side in (False, True)
    )
    logger.info("There is no validation split: holding out %d training clips.", len(held))
    return kept, held


@dataclass(frozen=True)
class GivenData:
    training: Dataset
    validation: Dataset
    prepared: PreparedDataset | None

    @classmethod
    def of(cls, training: Dataset | str | Path | None, validation: Dataset | None, seed: int) -> GivenData:
        prepared = (
            PreparedDataset.open(dataset_folder(training)) if isinstance(training, str | Path) else None
        )
        if prepared:
            training = prepared.split("train")
            validation = prepared.splits.get("validation") if validation is None else validation
        if not isinstance(training, Dataset) or not isinstance(validation, Dataset | None):
            raise InputError(
                "Give one split as `train_dataset` and one as `eval_dataset`, or a dataset's folder."
            )
        require_columns(training, ("id", "audio"), "The training split")
        if validation is None:
            training, validation = hold_out(training, seed)
        return cls(training, validation, prepared)

    @property
    def language(self) -> str | None:
        stated = self.prepared.manifest if self.prepared else evidence_source(self.training.features)
        return stated.language if stated else None

    def reward_context(self, language: str, device: str) -> RewardContext:
        if self.prepared:
            return RewardContext.of_dataset(self.prepared, device)
        return RewardContext.of_clips(self.training, self.validation, language, device)


class GivenModel:
    """A name is checked at once, and loaded only by `policy`."""

    def __init__(self, model: Any, processor: Any, language: str | None) -> None:
        self._source: PolicySource | Policy
        if isinstance(model, str | Path | Policy) and processor is not None:
            raise InputError("Leave out `processing_class`: it is only for a loaded transformers model.")
        if isinstance(model, str | Path):
            self._source = PolicySource(model, language)
            self.facts = self._source.facts
            return
        self._source = model if isinstance(model, Policy) else as_policy(model, processor, language)
        self.facts = ModelFacts.of(self._source)
        if language not in (None, self.facts.language):
            raise InputError(
                f"The policy was loaded for the language {self.facts.language!r}, and the clips are in "
                f"{language!r}. Give `load_policy` that language."
            )

    def policy(self) -> Policy:
        return self._source if isinstance(self._source, Policy) else self._source.load()


def call_model_init(model_init: Callable[..., Any]) -> Any:
    """As Trainer does outside a search: one that takes a trial gets None."""
    return model_init(*[None] * min(1, len(inspect.signature(model_init).parameters)))
