"""Rewards: callables `f(completions, **columns) -> list[float]`, as in TRL.

A reward names the dataset columns that it reads as parameters. Each arrives with one entry a completion.
"""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from apgrpo_hf.dataset.reading import PreparedDataset
from apgrpo_hf.errors import InputError
from apgrpo_hf.rewards.bertscore import BertScoreReward
from apgrpo_hf.rewards.consensus import ConsensusReward
from apgrpo_hf.rewards.context import RewardContext
from apgrpo_hf.rewards.default import DefaultReward
from apgrpo_hf.rewards.gate import AnchorGate
from apgrpo_hf.rewards.importing import import_reward
from apgrpo_hf.rewards.meaning import MeaningReward
from apgrpo_hf.rewards.options import check_options
from apgrpo_hf.rewards.published import PublishedReward
from apgrpo_hf.rewards.ras import RasReward
from apgrpo_hf.rewards.wer import WerReward

REWARDS: dict[str, Callable[..., Any]] = {
    "default": DefaultReward,
    "consensus": ConsensusReward,
    "published": PublishedReward,
    "anchor_gate": AnchorGate.from_context,
    "wer": WerReward,
    "ras": RasReward,
    "meaning": MeaningReward,
    "bertscore": BertScoreReward,
}


def load_rewards(
    names: Sequence[str],
    dataset: str | Path | PreparedDataset,
    settings: dict[str, Any] | None = None,
    device: str = "cpu",
) -> list[Any]:
    """Build rewards by name, to call yourself or to give to a trainer with options of your own.

    Args:
        names: Of `REWARDS`, such as `default` and `consensus`.
        dataset: The folder of a prepared dataset. Whatever a reward fits is fitted on its training clips.
        settings: For a reward's name, its options.
        device: Where a reward's own model or kernel runs.

    Example:
        ```python
        from datasets import load_dataset

        from apgrpo_hf import load_rewards

        (reward,) = load_rewards(["default"], "data/mine", {"default": {"confidence": 0.7}})
        clip = load_dataset("data/mine")["train"][0]
        texts = ["open the window", "open the door"]
        print(reward(texts, **{name: [value] * len(texts) for name, value in clip.items()}))
        ```
    """
    prepared = dataset if isinstance(dataset, PreparedDataset) else PreparedDataset.open(dataset)
    return build_rewards(names, RewardContext.of_dataset(prepared, device), settings)


def build_rewards(
    funcs: Sequence[Any], context: RewardContext, settings: dict[str, Any] | None = None
) -> list[Any]:
    """Those that are given by name. Any other is a reward already."""
    funcs = [import_reward(each) if isinstance(each, str) and ":" in each else each for each in funcs]
    names, settings = [each for each in funcs if isinstance(each, str)], settings or {}
    if unknown := [name for name in names if name not in REWARDS]:
        raise InputError(
            f"Unknown reward {unknown[0]!r}. The rewards: {', '.join(REWARDS)}, or module:function."
        )
    if unused := [name for name in settings if name not in names]:
        raise InputError(
            f"reward_settings has options for {unused[0]!r}, which is not among the built-in rewards."
        )
    for name, options in settings.items():
        check_options(name, REWARDS[name], options)
    return [REWARDS[each](context, **settings.get(each, {})) if each in names else each for each in funcs]
