"""What GRPO and PPO share: samples, their rewards, and the KL to the starting policy."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import torch
from datasets import Dataset
from peft import LoraConfig

from apgrpo_hf.dataset.reading import require_columns, without_text
from apgrpo_hf.policies.base import Completions, Policy
from apgrpo_hf.training import objective
from apgrpo_hf.training.base import Batch, SpeechTrainer
from apgrpo_hf.training.config import SpeechRLConfig
from apgrpo_hf.training.controllers import KLWeight
from apgrpo_hf.training.scoring import RewardFunc, RewardSet
from apgrpo_hf.training.selection import BY_TRANSCRIPTS
from apgrpo_hf.training.sharding import whole_weights


class RolloutTrainer(SpeechTrainer):
    def __init__(
        self,
        model: Policy,
        reward_funcs: RewardFunc | Sequence[RewardFunc],
        args: SpeechRLConfig,
        train_dataset: Dataset,
        eval_dataset: Dataset,
        peft_config: LoraConfig | None = None,
        **trainer_options: Any,
    ) -> None:
        self.rewards = RewardSet(
            [reward_funcs] if callable(reward_funcs) else reward_funcs, args.reward_weights
        )
        require_columns(train_dataset, self.rewards.required_columns, "The training split")
        require_columns(eval_dataset, self.rewards.required_columns, "The validation split")
        if not self.rewards.reads_text:
            train_dataset = without_text(train_dataset)
            if args.metric_for_best_model not in BY_TRANSCRIPTS:
                eval_dataset = without_text(eval_dataset)
        super().__init__(model, args, train_dataset, eval_dataset, peft_config, **trainer_options)
        # With dropout, the scorer would not be the policy that drew the samples.
        model.input_dropout = 0.0
        for module in model.modules():
            if isinstance(module, torch.nn.Dropout):
                module.p = 0.0
        self.kl_weight = KLWeight(args.beta, args.kl_target, args.kl_rate, args.kl_interval)

    def _roll_out(self, batches: list[Batch]) -> list[dict[str, Any]]:
        """Every process calls it, once for all the batches of a step."""
        self._record("beta", self.kl_weight.value)
        self.policy.train()
        with whole_weights(self.policy), torch.no_grad():
            # Keeping more than the first batch's encoder graph would undo what accumulation saves in memory.
            rollouts = [self._roll_out_batch(batch, batch is batches[0]) for batch in batches]
        kl, sequences = self._sum_over_processes(
            sum(each["kl"] for each in rollouts), sum(each["rewards"].size for each in rollouts)
        ).tolist()
        self.kl_weight.update(kl / sequences)
        return rollouts

    def _sample(self, batch: Batch, scored_next: bool) -> Completions:
        return self.policy.sample(
            batch.clips,
            self.args.num_generations,
            self.args.temperature,
            [self._seed(row["id"]) for row in batch.rows],
            top_p=self.args.top_p,
            scored_next=scored_next,
        )

    def _roll_out_batch(self, batch: Batch, scored_next: bool) -> dict[str, Any]:
        reference, kl = None, 0.0
        with self.accelerator.autocast():
            completions = self._sample(batch, scored_next)
            if self.args.beta:
                with self.policy.as_reference():
                    reference = self.policy(batch.clips, completions).log_probs
                assert completions.log_probs is not None
                kl = objective.kl_estimate(completions.log_probs, reference).nansum().item()
        texts = self.policy.texts(completions)
        rewards = self.rewards.rewards(texts, batch.rows, self._record)

        self._record("reward", float(rewards.mean()))
        if self.args.num_generations > 1:
            self._record("reward_std", float(rewards.std(axis=1, ddof=1).mean()))
            self._record("frac_reward_zero_std", float(objective.is_flat(rewards).mean()))
        self._record("completions/mean_length", completions.mask.sum(dim=-1).float().mean().item())
        self._record("completions/clipped_ratio", 1 - self.policy.finished(completions).float().mean().item())
        return {
            "batch": batch,
            "completions": completions,
            "texts": texts,
            "rewards": rewards,
            "reference_log_probs": reference,
            "kl": kl,
            "beta": self.kl_weight.value,
        }

    def _clip_metrics(self, texts: list[str], batch: Batch) -> dict[str, list[float]]:
        return {
            "reward": self.rewards.rewards(texts, batch.rows, lambda name, value: None)[:, 0].tolist(),
            "coverage": self.rewards.coverage(texts, batch.rows)[:, 0].tolist(),
        }

    def _settings(self) -> dict[str, Any]:
        own = self._arguments("num_generations", "temperature", "top_p", "beta")
        own |= {"supervised": True} if self.rewards.is_supervised else {}
        return super()._settings() | own | {"rewards": ", ".join(self.rewards.names)}

    def _own_state(self) -> dict[str, Any]:
        return super()._own_state() | {"kl_weight": asdict(self.kl_weight)}

    def _restore_own_state(self, state: dict[str, Any]) -> None:
        super()._restore_own_state(state)
        self.kl_weight = KLWeight(**state["kl_weight"])
