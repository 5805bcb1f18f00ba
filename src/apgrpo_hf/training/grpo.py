"""GRPO for speech, with AP-GRPO's adaptive weight on anchor coverage."""

from dataclasses import asdict
from functools import cached_property
from typing import Any

import numpy as np
import torch

from apgrpo_hf.dataset.columns import trusted_transcript
from apgrpo_hf.policies.base import Completions
from apgrpo_hf.training import objective
from apgrpo_hf.training.base import Batch
from apgrpo_hf.training.controllers import CoverageMultiplier
from apgrpo_hf.training.rollouts import RolloutTrainer


class SpeechGRPOTrainer(RolloutTrainer):
    """Each step samples a group for every clip from the current weights, and learns from it once."""

    method = "grpo"

    @cached_property
    def multiplier(self) -> CoverageMultiplier:
        args = self.args
        return CoverageMultiplier(
            args.mu, args.coverage_target, args.mu_learning_rate, args.mu_momentum, args.mu_max
        )

    def _sample(self, batch: Batch, scored_next: bool) -> Completions:
        completions = super()._sample(batch, scored_next)
        if not self.args.anchor_sample:
            return completions
        heard = [trusted_transcript(row.get("anchors", [])) for row in batch.rows]
        return self.policy.with_first_texts(completions, heard)

    def _make_inputs(self, batches: list[Batch]) -> list[dict[str, Any]]:
        self._record("mu", self.multiplier.value)
        rollouts, total, count = self._roll_out(batches), 0.0, 0.0
        for each in rollouts:
            coverage = self.rewards.coverage(each["texts"], each["batch"].rows)
            advantages = objective.advantages(
                each["rewards"], coverage, self.multiplier.value, scaled=self.args.scale_rewards == "group"
            )
            each["advantages"] = torch.tensor(advantages, dtype=torch.float32)[..., None]
            total, count = total + np.nansum(coverage), count + np.isfinite(coverage).sum()
        total, count = self._sum_over_processes(total, count).tolist()
        if count:
            self._record("coverage", total / count)
            self.multiplier.update(total / count)
        return rollouts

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

    def _settings(self) -> dict[str, Any]:
        own = self._arguments("scale_rewards", "anchor_sample")
        return super()._settings() | own | {"final_mu": self.multiplier.value}

    def _own_state(self) -> dict[str, Any]:
        return super()._own_state() | {"mu": asdict(self.multiplier)}

    def _restore_own_state(self, state: dict[str, Any]) -> None:
        super()._restore_own_state(state)
        self.multiplier = CoverageMultiplier(**state["mu"])
