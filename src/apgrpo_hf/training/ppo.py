"""PPO for speech: a value head on the policy's own states, GAE, and several steps on each rollout."""

import math
from pathlib import Path
from typing import Any

import torch
from datasets import Dataset
from peft import LoraConfig
from safetensors.torch import load_file, save_file

from apgrpo_hf.errors import InputError
from apgrpo_hf.policies.abilities import PredictsValues
from apgrpo_hf.policies.base import Policy
from apgrpo_hf.policies.loading import ModelFacts
from apgrpo_hf.training import objective
from apgrpo_hf.training.batches import RepeatedSteps
from apgrpo_hf.training.config import SpeechPPOConfig
from apgrpo_hf.training.inputs import GivenData
from apgrpo_hf.training.rollouts import RolloutTrainer
from apgrpo_hf.training.sft import select_transcribed
from apgrpo_hf.training.sharding import whole_weights

VALUE_HEAD = "value_head.safetensors"
_LEAST_VARIANCE = 1e-8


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

    def _own_sampler(self) -> RepeatedSteps:
        return RepeatedSteps(self)

    def _with_advantages(self, rollouts: list[dict[str, Any]]) -> list[dict[str, Any]]:
        rollouts = [each | self._estimate(each) for each in rollouts]
        self._whiten(rollouts)
        return rollouts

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
        policy_loss = objective.clipped_loss(
            log_probs, sampled.log_probs, inputs["advantages"], args.clip_range
        )
        value_loss = objective.value_loss(values, sampled.values, inputs["returns"], args.cliprange_value)
        ratio = (log_probs - sampled.log_probs).exp()
        is_clipped = ratio != ratio.clamp(*args.clip_range)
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
