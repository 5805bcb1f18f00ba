"""The training methods, by the name that a recipe gives them."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, Protocol

from apgrpo_hf.planning.arguments import (
    EvidenceRunArguments,
    JudgeRunArguments,
    Recipe,
    RLRunArguments,
    SFTRunArguments,
)
from apgrpo_hf.planning.judge import JudgePlan
from apgrpo_hf.planning.plan import SpeechPlan
from apgrpo_hf.training.base import SpeechTrainer
from apgrpo_hf.training.grpo import SpeechGRPOTrainer
from apgrpo_hf.training.judge import JudgeConfig
from apgrpo_hf.training.placeholders import SpeechPlaceholderTrainer
from apgrpo_hf.training.ppo import SpeechPPOTrainer
from apgrpo_hf.training.self_training import SpeechSelfTrainer
from apgrpo_hf.training.sft import SpeechSFTTrainer


class Plan(Protocol):
    """A recipe that has passed every check that needs no weights."""

    def describe(self) -> list[str]: ...

    def run(self, *, print_logs: bool = True) -> None: ...


class Method(NamedTuple):
    run: type
    config: type
    plan: Callable[[Recipe], Plan]


def _for_speech(run: type, trainer: type[SpeechTrainer]) -> Method:
    return Method(run, trainer.config_class, partial(SpeechPlan, trainer))


METHODS = {
    "grpo": _for_speech(RLRunArguments, SpeechGRPOTrainer),
    "sft": _for_speech(SFTRunArguments, SpeechSFTTrainer),
    "self-training": _for_speech(EvidenceRunArguments, SpeechSelfTrainer),
    "placeholders": _for_speech(SFTRunArguments, SpeechPlaceholderTrainer),
    "ppo": _for_speech(RLRunArguments, SpeechPPOTrainer),
    "judge": Method(JudgeRunArguments, JudgeConfig, JudgePlan),
}


def plan(recipe: Recipe[Any, Any]) -> Plan:
    return METHODS[recipe.run.method].plan(recipe)
