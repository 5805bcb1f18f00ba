"""GRPO for speech, with AP-GRPO's adaptive weight on anchor coverage."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import numpy as np
import torch
from datasets import Dataset
from peft import LoraConfig

from apgrpo_hf.dataset.columns import trusted_transcript
from apgrpo_hf.dataset.reading import require_columns
from apgrpo_hf.policies.base import Policy
from apgrpo_hf.training import objective
from apgrpo_hf.training.base import Batch, SpeechTrainer
from apgrpo_hf.training.config import SpeechGRPOConfig
from apgrpo_hf.training.controllers import CoverageMultiplier, KLWeight
from apgrpo_hf.training.scoring import RewardFunc, RewardSet
from apgrpo_hf.training.selection import BY_TRANSCRIPTS
from apgrpo_hf.training.sharding import whole_weights


def _without_text(dataset: Dataset) -> Dataset:
    return dataset.remove_columns("text") if "text" in dataset.column_names else dataset


class SpeechGRPOTrainer(SpeechTrainer):
    """Each step samples a group for every clip from the current weights, and learns from it once."""

    method = "grpo"

    def __init__(
        self,
        model: Policy,
        reward_funcs: RewardFunc | Sequence[RewardFunc],
        args: SpeechGRPOConfig,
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
            train_dataset = _without_text(train_dataset)
            if args.metric_for_best_model not in BY_TRANSCRIPTS:
                eval_dataset = _without_text(eval_dataset)
        super().__init__(model, args, train_dataset, eval_dataset, peft_config, **trainer_options)
        if args.beta:
            model.freeze_reference()
        # With dropout, the scorer would not be the policy that drew the samples.
        for module in model.modules():
            if isinstance(module, torch.nn.Dropout):
                module.p = 0.0
        self.multiplier = CoverageMultiplier(
            args.mu, args.coverage_target, args.mu_learning_rate, args.mu_momentum, args.mu_max
        )
        self.kl_weight = KLWeight(args.beta, args.kl_target, args.kl_rate, args.kl_interval)

    def _make_inputs(self, batches: list[Batch]) -> list[dict[str, Any]]:
        self._record("mu", self.multiplier.value)
        self._record("beta", beta := self.kl_weight.value)
        self.policy.train()
        with whole_weights(self.policy):
            # Keeping more than the first batch's encoder graph would undo what accumulation saves in memory.
            inputs = [self._roll_out(batch, beta, batch is batches[0]) for batch in batches]
        coverage = np.concatenate([each["coverage"].ravel() for each in inputs])
        total, count, kl, sequences = self._sum_over_processes(
            np.nansum(coverage),
            np.isfinite(coverage).sum(),
            sum(each["kl"] for each in inputs),
            len(coverage),
        ).tolist()
        self.kl_weight.update(kl / sequences)
        if count:
            self._record("coverage", total / count)
            self.multiplier.update(total / count)
        return inputs

    @torch.no_grad()
    def _roll_out(self, batch: Batch, beta: float, scored_next: bool) -> dict[str, Any]:
        seeds = [self._seed(row["id"]) for row in batch.rows]
        reference, kl = None, 0.0
        with self.accelerator.autocast():
            completions = self.policy.sample(
                batch.clips,
                self.args.num_generations,
                self.args.temperature,
                seeds,
                top_p=self.args.top_p,
                scored_next=scored_next,
            )
            if self.args.anchor_sample:
                heard = [trusted_transcript(row.get("anchors", [])) for row in batch.rows]
                completions = self.policy.with_first_texts(completions, heard)
            if self.args.beta:
                with self.policy.as_reference():
                    reference = self.policy(batch.clips, completions).log_probs
                assert completions.log_probs is not None
                kl = objective.kl_estimate(completions.log_probs, reference).nansum().item()
        texts = self.policy.texts(completions)
        rewards = self.rewards.rewards(texts, batch.rows, self._record)
        coverage = self.rewards.coverage(texts, batch.rows)
        advantages = objective.advantages(
            rewards, coverage, self.multiplier.value, scaled=self.args.scale_rewards == "group"
        )

        self._record("reward", float(rewards.mean()))
        self._record("reward_std", float(rewards.std(axis=1, ddof=1).mean()))
        self._record("frac_reward_zero_std", float(objective.is_flat(rewards).mean()))
        self._record("completions/mean_length", completions.mask.sum(dim=-1).float().mean().item())
        self._record("completions/clipped_ratio", 1 - self.policy.finished(completions).float().mean().item())
        return {
            "batch": batch,
            "completions": completions,
            "coverage": coverage,
            "advantages": torch.tensor(advantages, dtype=torch.float32),
            "reference_log_probs": reference,
            "kl": kl,
            "beta": beta,
        }

    def _summed_loss(self, model: torch.nn.Module, inputs: dict[str, Any]) -> torch.Tensor:
        completions = inputs["completions"]
        log_probs = model(inputs["batch"].clips, completions).log_probs
        # A text that was put into the group has no sampler to stray from, and says nothing of the KL.
        was_sampled = ~completions.log_probs.isnan()
        sampler_log_probs = torch.where(was_sampled, completions.log_probs, log_probs.detach())
        loss = objective.clipped_loss(log_probs, sampler_log_probs, inputs["advantages"], self.args.epsilon)
        if self.args.beta:
            kl = objective.kl_estimate(log_probs, inputs["reference_log_probs"]) * was_sampled
            self._record("kl", kl[completions.mask].mean().item())
            loss = loss + inputs["beta"] * kl
        return loss[completions.mask].sum()

    def _clip_metrics(self, texts: list[str], batch: Batch) -> dict[str, list[float]]:
        return {
            "reward": self.rewards.rewards(texts, batch.rows, lambda name, value: None)[:, 0].tolist(),
            "coverage": self.rewards.coverage(texts, batch.rows)[:, 0].tolist(),
        }

    def _settings(self) -> dict[str, Any]:
        own = {
            name: getattr(self.args, name)
            for name in ("num_generations", "temperature", "top_p", "beta", "scale_rewards", "anchor_sample")
        }
        own |= {"supervised": True} if self.rewards.is_supervised else {}
        return (
            super()._settings()
            | own
            | {"rewards": ", ".join(self.rewards.names), "final_mu": self.multiplier.value}
        )

    def _own_state(self) -> dict[str, Any]:
        return super()._own_state() | {"mu": asdict(self.multiplier), "kl_weight": asdict(self.kl_weight)}

    def _restore_own_state(self, state: dict[str, Any]) -> None:
        super()._restore_own_state(state)
        self.multiplier, self.kl_weight = CoverageMultiplier(**state["mu"]), KLWeight(**state["kl_weight"])
