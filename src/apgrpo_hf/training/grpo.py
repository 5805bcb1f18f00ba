"""GRPO for speech, with AP-GRPO's adaptive weight on anchor coverage."""

from dataclasses import asdict
from typing import Any

import numpy as np
import torch

from apgrpo_hf.audio import SAMPLE_RATE
from apgrpo_hf.dataset.trust import first_trusted_transcript
from apgrpo_hf.policies.base import Policy
from apgrpo_hf.policies.completions import Completions
from apgrpo_hf.training import objective
from apgrpo_hf.training.batches import Batch
from apgrpo_hf.training.config import SpeechGRPOConfig
from apgrpo_hf.training.controllers import CoverageMultiplier
from apgrpo_hf.training.listening import ListeningTrainer
from apgrpo_hf.training.rollouts import RolloutTrainer


class SpeechGRPOTrainer(RolloutTrainer, ListeningTrainer):
    """AP-GRPO (Zhang et al., arXiv 2606.15540), or GRPO on any other reward.

    Each step samples a group of transcripts for every clip from the current weights, and learns from it.
    With the `default` reward, no clip needs a transcript.

    Args:
        model: A Hub id or a folder, a loaded `transformers` or PEFT model, or a policy from `load_policy`.
        reward_funcs: One or several rewards, each a name or a function `f(completions, **columns)`.
        args: A `SpeechGRPOConfig`.
        train_dataset: A split of a prepared dataset, or the dataset's folder.
        eval_dataset: The clips that choose the checkpoint. By default the folder's validation split, or
            else 15% of the training takes.
        peft_config: A new adapter's `LoraConfig`, by default of rank 16. Leave it out to continue one.
        options: `model_init`, `processing_class`, `callbacks`, `optimizers` and `optimizer_cls_and_kwargs`,
            as for `transformers.Trainer`; and `language`, where the dataset does not state it.

    Example:
        ```python
        from datasets import load_dataset

        from apgrpo_hf import SpeechGRPOConfig, SpeechGRPOTrainer

        data = load_dataset("data/mine")
        trainer = SpeechGRPOTrainer(
            model="nvidia/parakeet-ctc-0.6b",
            reward_funcs=["default", "consensus"],
            args=SpeechGRPOConfig(output_dir="runs/mine", max_steps=2),
            train_dataset=data["train"],
            eval_dataset=data["validation"],
        )
        trainer.train()
        print(trainer.predict(data["test"]).predictions)
        ```
    """

    method = "grpo"
    config_class = SpeechGRPOConfig

    def _adopt(self, policy: Policy) -> None:
        super()._adopt(policy)
        args = self.args
        self.multiplier = CoverageMultiplier(
            args.mu, args.coverage_target, args.mu_learning_rate, args.mu_momentum, args.mu_max
        )

    def _sample(self, batch: Batch, scored_next: bool) -> Completions:
        completions = super()._sample(batch, scored_next)
        if not self.args.anchor_sample:
            return completions
        texts = {
            index: text
            for index, (row, clip) in enumerate(zip(batch.rows, batch.clips, strict=True))
            if (text := first_trusted_transcript(row, self.policy.language))
            and not self.policy.obstacle(text, len(clip) / SAMPLE_RATE, as_sample=True)
        }
        if not texts:
            return completions
        return completions.with_first(list(texts), self.policy.completions_of(list(texts.values())))

    def _with_advantages(self, rollouts: list[dict[str, Any]]) -> list[dict[str, Any]]:
        self._record("mu", self.multiplier.value)
        total, count = 0.0, 0.0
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
        log_probs = self._scored(model, inputs)
        # A text that was put into the group has no sampler to stray from, and says nothing of the KL.
        was_sampled = ~completions.log_probs.isnan()
        sampler_log_probs = torch.where(was_sampled, completions.log_probs, log_probs.detach())
        loss = objective.clipped_loss(
            log_probs, sampler_log_probs, inputs["advantages"], self.args.clip_range
        )
        if self.args.beta:
            reference = torch.where(was_sampled, inputs["reference_log_probs"], log_probs.detach())
            loss = loss + inputs["beta"] * objective.kl_estimate(log_probs, reference)
        lengths = completions.mask.sum(dim=-1, keepdim=True)
        weight = {"grpo": 1 / lengths, "bnpo": 1 / lengths.sum()}.get(self.args.loss_type, 1)
        return torch.where(completions.mask, loss * weight, 0.0).sum()

    def _divisor(self, inputs: list[dict[str, Any]]) -> float:
        args, texts = self.args, sum(len(each["texts"]) for each in inputs)
        if args.loss_type == "dapo":
            return super()._divisor(inputs)
        return {"grpo": texts, "bnpo": len(inputs)}.get(args.loss_type) or texts * args.max_completion_length

    def _settings(self) -> dict[str, Any]:
        own = self._arguments("scale_rewards", "anchor_sample", "loss_type", "num_iterations")
        return super()._settings() | own | {"final_mu": self.multiplier.value}

    def _own_state(self) -> dict[str, Any]:
        return super()._own_state() | {"mu": asdict(self.multiplier)}

    def _take_own_state(self, state: dict[str, Any]) -> None:
        super()._take_own_state(state)
        self.multiplier = CoverageMultiplier(**state["mu"])
