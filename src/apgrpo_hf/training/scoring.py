"""Calls reward functions with the columns that they may see."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from datasets import Dataset
from trl.trainer.utils import get_callable_name

from apgrpo_hf.dataset.reading import require_columns, transcribed_rows
from apgrpo_hf.errors import InputError
from apgrpo_hf.policies.loading import ModelFacts
from apgrpo_hf.rewards import build_rewards
from apgrpo_hf.rewards.context import RewardContext, Training

RewardFunc = Callable[..., Sequence[float | None]]
GivenRewards = str | RewardFunc | Sequence[str | RewardFunc]
LogMetric = Callable[[str, float], None]
# A reward gets these only by naming them, so `**kwargs` never puts a transcript into training.
ON_REQUEST = ("text", "audio")


def _named_columns(func: RewardFunc, *, required: bool = False) -> set[str]:
    return {
        name
        for name, parameter in inspect.signature(func).parameters.items()
        if parameter.kind not in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL)
        and not (required and parameter.default is not parameter.empty)
    } - {"completions", "log_metric"}


class RewardSet:
    """A weighted sum of rewards. The first that has a `coverage` method gives the g that μ holds up."""

    def __init__(self, funcs: Sequence[RewardFunc], weights: Sequence[float] | None) -> None:
        if not funcs:
            raise InputError("reward_funcs is empty.")
        if weights is not None and len(weights) != len(funcs):
            raise InputError(f"There are {len(weights)} reward_weights for {len(funcs)} reward_funcs.")
        self._funcs = funcs
        self.names = [get_callable_name(func) for func in funcs]
        self._weights = weights or [1.0] * len(funcs)
        self._coverage = next((func.coverage for func in funcs if hasattr(func, "coverage")), None)
        self.required_columns = sorted(set().union(*(_named_columns(func, required=True) for func in funcs)))
        self.reads_text = any("text" in _named_columns(func) for func in funcs)
        self.is_supervised = all("text" in _named_columns(func) for func in funcs)

    @classmethod
    def prepared(
        cls,
        given: GivenRewards,
        context: RewardContext,
        model: ModelFacts,
        args: Any,
        clips: Dataset,
        settings: dict[str, Any] | None = None,
    ) -> RewardSet:
        """Builds those given by name, and lets each suit itself to the run, or refuse it."""
        funcs = build_rewards(
            [given] if callable(given) or isinstance(given, str) else given, context, settings
        )
        rewards = cls(funcs, args.reward_weights)
        require_columns(clips, rewards.required_columns, "The training split")
        if "text" in rewards.required_columns and not transcribed_rows(clips):
            raise InputError("A chosen reward needs transcripts, and the training split has none.")
        training = Training(model.name, model.lineage, model.has_placeholder, args.ras_alpha, clips)
        for func in funcs:
            if hasattr(func, "prepare"):
                func.prepare(training)
        return rewards

    def rewards(self, texts: list[str], rows: Sequence[Mapping[str, Any]], log: LogMetric) -> np.ndarray:
        """Clips by group. A reward that answers None has no opinion on that clip."""
        total = np.zeros((len(rows), len(texts) // len(rows)))
        for func, weight in zip(self._funcs, self._weights, strict=True):
            answers = self._call(func, texts, rows, log)
            values = np.array([0.0 if answer is None else answer for answer in answers]).reshape(total.shape)
            if not np.isfinite(values).all():
                clip = rows[int(np.argmin(np.isfinite(values).all(axis=1)))]["id"]
                raise InputError(
                    f"The reward {get_callable_name(func)} gave NaN or infinity for the clip {clip}."
                )
            log(f"rewards/{get_callable_name(func)}/mean", float(values.mean()))
            total += weight * values
        return total

    def coverage(self, texts: list[str], rows: Sequence[Mapping[str, Any]]) -> np.ndarray:
        """Clips by group; NaN for a clip without anchors."""
        answers = self._call(self._coverage, texts, rows) if self._coverage else [None] * len(texts)
        return np.array(answers, dtype=float).reshape(len(rows), -1)

    @staticmethod
    def _call(
        func: RewardFunc, texts: list[str], rows: Sequence[Mapping[str, Any]], log: LogMetric | None = None
    ) -> Sequence[float | None]:
        parameters = inspect.signature(func).parameters
        takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
        group = range(len(texts) // len(rows))
        offered = {name: [row[name] for row in rows for _ in group] for name in rows[0]} | {"log_metric": log}
        columns = {
            name: value
            for name, value in offered.items()
            if name in parameters or (takes_any and name not in ON_REQUEST)
        }
        answers = func(completions=texts, **columns)
        if len(answers) != len(texts):
            name = get_callable_name(func)
            raise InputError(f"The reward {name} gave {len(answers)} values for {len(texts)} completions.")
        return answers
