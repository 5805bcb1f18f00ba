"""PPO for speech: a value head on the policy's own states, GAE, and several steps on each rollout."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from datasets import Dataset
from peft import LoraConfig
from safetensors.torch import load_file, save_file
from transformers import Trainer

from apgrpo_hf.audio.perturbation import seed_of
from apgrpo_hf.errors import InputError
from apgrpo_hf.policies.abilities import PredictsValues
from apgrpo_hf.policies.base import Policy
from apgrpo_hf.policies.loading import ModelFacts
from apgrpo_hf.training import objective
from apgrpo_hf.training.batches import Batch
from apgrpo_hf.training.config import SpeechPPOConfig
from apgrpo_hf.training.inputs import GivenData
from apgrpo_hf.training.rollouts import RolloutTrainer
from apgrpo_hf.training.sft import select_transcribed
from apgrpo_hf.training.sharding import whole_weights

VALUE_HEAD = "value_head.safetensors"
_LEAST_VARIANCE = 1e-8


class _RepeatedSteps(torch.utils.data.Sampler):
    """Shuffles the clips, and gives each step's `num_ppo_epochs` times running."""

    def __init__(self, trainer: Trainer) -> None:
        self._trainer, self._at_once = trainer, trainer.args.clips_a_step
        self._rollouts = math.ceil(len(trainer.train_dataset) / self._at_once)

    def __len__(self) -> int:
        return self._rollouts * self._at_once * self._trainer.args.num_ppo_epochs

    def __iter__(self) -> Iterator[int]:
        args, clips = self._trainer.args, len(self._trainer.train_dataset)
        # From the step, so that the order does not rest on `set_epoch` getting through accelerate's wrappers.
        epoch = self._trainer.state.global_step // (self._rollouts * args.num_ppo_epochs)
        order = torch.randperm(clips, generator=torch.Generator().manual_seed(seed_of(args.seed, epoch)))
        # The first clips fill up the last step.
        steps = order[torch.arange(self._rollouts * self._at_once) % clips].view(self._rollouts, -1)
        return iter(steps.repeat_interleave(args.num_ppo_epochs, dim=0).flatten().tolist())


class SpeechPPOTrainer(RolloutTrainer):
    """PPO with a value head, as in meaning-preserving RL (Nagpal et al., arXiv 2501.00039).

    The value head is kept in checkpoints, and is no part of the finished model.

    Args:
        model: A Hub id or a folder, a loaded `transformers` or PEFT model, or a policy from `load_policy`.
        reward_funcs: One or several rewards, each a name or a function `f(completions, **columns)`.
        args: A `SpeechPPOConfig`.
        train_dataset: A split of a prepared dataset, or the dataset's folder.
        eval_dataset: The clips that choose the checkpoint. By default the folder's validation split, or
            else 15% of the training takes.
        peft_config: A new adapter's `LoraConfig`, by default of rank 16. Leave it out to continue one.
        options: `model_init`, `processing_class`, `callbacks`, `optimizers` and `optimizer_cls_and_kwargs`,
            as for `transformers.Trainer`; and `language`, where the dataset does not state it.

    Example:
        ```python
        from datasets import load_dataset

        from apgrpo_hf import SpeechPPOConfig, SpeechPPOTrainer

        data = load_dataset("data/mine")
        trainer = SpeechPPOTrainer(
            model="openai/whisper-tiny",
            reward_funcs="wer",
            args=SpeechPPOConfig(output_dir="runs/mine", max_steps=2),
            train_dataset=data["train"],
            eval_dataset=data["validation"],
        )
        trainer.train()
        print(trainer.predict(data["test"]).predictions)
        ```
    """

    method = "ppo"
    config_class = SpeechPPOConfig

    @classmethod
    def check(cls, model: ModelFacts, args: Any, peft_config: LoraConfig | None) -> None:
        super().check(model, args, peft_config)
        if not issubclass(model.family, PredictsValues):
            raise InputError(
                f"PPO needs a model that writes token by token, and {model.name} does not. Use GRPO."
            )

    def _choose_clips(self, data: GivenData, model: ModelFacts) -> tuple[Dataset, Dataset]:
        clips, validation = super()._choose_clips(data, model)
        # The reward of 0 for a clip without a transcript would pass for a perfect transcript's.
        return select_transcribed(
            clips, "PPO on these rewards"
        ) if self.rewards.is_supervised else clips, validation

    def _adopt(self, policy: Policy) -> None:
        super()._adopt(policy)
        assert isinstance(policy, PredictsValues)
        self._value_head = policy.add_value_head()
        self._rollouts: list[dict[str, Any]] = []

    def _own_sampler(self) -> _RepeatedSteps:
        return _RepeatedSteps(self)

    def _can_checkpoint(self) -> bool:
        """Only once the samples are used up, since a checkpoint could not bring them back."""
        return self._is_between_rollouts

    @property
    def _is_between_rollouts(self) -> bool:
        return self.state.global_step % self.args.num_ppo_epochs == 0

    def _make_inputs(self, batches: list[Batch]) -> list[dict[str, Any]]:
        if self._is_between_rollouts or not self._rollouts:
            self._rollouts = [each | self._estimate(each) for each in self._roll_out(batches)]
            self._whiten(self._rollouts)
        return self._rollouts

    def _estimate(self, rollout: dict[str, Any]) -> dict[str, torch.Tensor]:
        completions, scores = rollout["completions"], rollout["rewards"]
        if self.args.num_generations > 1:
            # How hard a clip is decides most of its reward. Its other samples tell that better than a value.
            scores = objective.centre(scores)
        penalties = torch.zeros_like(completions.values)
        if self.args.beta:
            penalties = rollout["beta"] * (completions.log_probs - rollout["reference_log_probs"])
        rewards = objective.token_rewards(penalties.new_tensor(scores), penalties, completions.mask)
        found = objective.generalised_advantages(
            rewards, completions.values, self.args.discount, self.args.lam
        )
        return {"advantages": found, "returns": found + completions.values}

    def _whiten(self, rollouts: list[dict[str, Any]]) -> None:
        """Over every token of the step, so that the way it is divided into batches changes nothing."""
        own = torch.cat([each["advantages"][each["completions"].mask] for each in rollouts])
        total, count = self._sum_over_processes(own.sum().item(), len(own)).tolist()
        mean = total / count
        variance = self._sum_over_processes(((own - mean) ** 2).sum().item()).item() / count
        for each in rollouts:
            each["advantages"] = (each["advantages"] - mean) / math.sqrt(variance + _LEAST_VARIANCE)

    def _summed_loss(self, model: torch.nn.Module, inputs: dict[str, Any]) -> torch.Tensor:
        args, sampled = self.args, inputs["completions"]
        log_probs, values = model(inputs["batch"].clips, sampled)
        policy_loss = objective.clipped_loss(log_probs, sampled.log_probs, inputs["advantages"], args.epsilon)
        value_loss = objective.value_loss(values, sampled.values, inputs["returns"], args.cliprange_value)
        is_clipped = ((log_probs - sampled.log_probs).exp() - 1).abs() > args.epsilon
        for name, each in (
            ("policy_loss", policy_loss),
            ("value_loss", value_loss),
            ("clip_ratio", is_clipped),
        ):
            self._record(name, each[sampled.mask].float().mean().item())
        return (policy_loss + args.vf_coef * value_loss)[sampled.mask].sum()

    def _save_own_state(self, folder: Path) -> None:
        super()._save_own_state(folder)
        with whole_weights(self._value_head):
            if self.args.should_save:
                save_file(self._value_head.state_dict(), folder / VALUE_HEAD)

    def _restore_own_state(self, folder: Path) -> None:
        super()._restore_own_state(folder)
        with whole_weights(self._value_head, to_change=True):
            self._value_head.load_state_dict(load_file(folder / VALUE_HEAD))

    def _settings(self) -> dict[str, Any]:
        return super()._settings() | self._arguments("num_ppo_epochs", "discount", "lam", "vf_coef")
