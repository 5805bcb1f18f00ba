"""What GRPO and PPO share: samples, their rewards, and the KL to the starting policy."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
import torch
from accelerate.utils import gather_object
from datasets import Dataset
from peft import LoraConfig
from trl.trainer.utils import disable_dropout_in_model

from apgrpo_hf.dataset.reading import require_columns, without_text
from apgrpo_hf.models.run import COMPLETIONS
from apgrpo_hf.policies.base import Policy
from apgrpo_hf.policies.completions import Completions
from apgrpo_hf.policies.loading import ModelFacts
from apgrpo_hf.training import objective
from apgrpo_hf.training.base import SpeechTrainer
from apgrpo_hf.training.batches import Batch, RepeatedSteps
from apgrpo_hf.training.config import SpeechRLConfig
from apgrpo_hf.training.controllers import KLWeight
from apgrpo_hf.training.inputs import GivenData
from apgrpo_hf.training.scoring import GivenRewards, RewardSet
from apgrpo_hf.training.sharding import whole_weights


class RolloutTrainer(SpeechTrainer):
    def __init__(
        self,
        model: Any = None,
        reward_funcs: GivenRewards | RewardSet | None = None,
        args: SpeechRLConfig | None = None,
        train_dataset: Dataset | str | Path | None = None,
        eval_dataset: Dataset | None = None,
        peft_config: LoraConfig | None = None,
        **options: Any,
    ) -> None:
        self._given_rewards = reward_funcs
        super().__init__(model, args, train_dataset, eval_dataset, peft_config, **options)

    def _choose_clips(self, data: GivenData, model: ModelFacts) -> tuple[Dataset, Dataset]:
        super()._choose_clips(data, model)
        given, args = self._given_rewards, self.args
        if not isinstance(given, RewardSet):
            context = data.reward_context(model.language, str(args.device))
            given = RewardSet.prepared(given or [], context, model, args, data.training)
        self.rewards = given
        require_columns(data.validation, self.rewards.required_columns, "The validation split")
        return data.training if self.rewards.reads_text else without_text(data.training), data.validation

    def _adopt(self, policy: Policy) -> None:
        super()._adopt(policy)
        # With an adapter's dropout, the scorer would not be the policy that drew the samples.
        disable_dropout_in_model(policy)
        args = self.args
        self.kl_weight = KLWeight(args.beta, args.kl_target, args.kl_rate, args.kl_interval)
        self._rollouts: list[dict[str, Any]] = []

    def _with_advantages(self, rollouts: list[dict[str, Any]]) -> list[dict[str, Any]]:
        raise NotImplementedError

    def _own_sampler(self) -> torch.utils.data.Sampler | None:
        return RepeatedSteps(self) if self.args.steps_a_rollout > 1 else super()._own_sampler()

    def _can_checkpoint(self) -> bool:
        """Only once the samples are used up, since a checkpoint could not bring them back."""
        return self._is_between_rollouts

    @property
    def _is_between_rollouts(self) -> bool:
        return self.state.global_step % self.args.steps_a_rollout == 0

    def _make_inputs(self, batches: list[Batch]) -> list[dict[str, Any]]:
        if self._is_between_rollouts or not self._rollouts:
            self._rollouts = self._with_advantages(self._roll_out(batches))
        if self.args.log_completions and (self.state.global_step + 1) % (self.state.logging_steps or 1) == 0:
            self._log_completions()
        return self._rollouts

    def _log_completions(self) -> None:
        """They are a speaker's words, so they go to no tracker."""
        rows = []
        for each in self._rollouts:
            ids = [row["id"] for row in each["batch"].rows for _ in range(self.args.num_generations)]
            # PPO's are for each token.
            advantages = each["advantages"][..., 0].flatten().tolist()
            columns = zip(ids, each["texts"], each["rewards"].flatten().tolist(), advantages, strict=True)
            rows += [
                dict(zip(("id", "completion", "reward", "advantage"), own, strict=True)) for own in columns
            ]
        rows = gather_object(rows)
        if self.args.should_save:
            (folder := self.output.file(COMPLETIONS)).mkdir(exist_ok=True)
            name = f"completions_{self.state.global_step + 1:05}.parquet"
            pq.write_table(pa.Table.from_pylist(rows), folder / name)

    def _roll_out(self, batches: list[Batch]) -> list[dict[str, Any]]:
        """Every process calls it, once for all the batches of a step."""
        self._record("beta", self.kl_weight.value)
        self.policy.train()
        limited = self.policy.using(max_completion_length=self.args.max_completion_length)
        with whole_weights(self.policy), torch.no_grad(), limited:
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
                # A text that was put into the group has NaN here, and says nothing of the KL.
                estimates = objective.kl_estimate(completions.log_probs, reference)[completions.mask]
                kl = estimates.nansum().item()
                self._record("kl", estimates.nanmean().item())
        texts = self.policy.texts(completions)
        rewards = self.rewards.rewards(texts, batch.rows, self._record)

        self._record("reward", float(rewards.mean()))
        if self.args.num_generations > 1:
            self._record("reward_std", float(rewards.std(axis=1, ddof=1).mean()))
            self._record("frac_reward_zero_std", float(objective.is_flat(rewards).mean()))
        self._record("completions/mean_length", completions.mask.sum(dim=-1).float().mean().item())
        self._record("completions/clipped_ratio", 1 - completions.finished.float().mean().item())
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

    def _take_own_state(self, state: dict[str, Any]) -> None:
        super()._take_own_state(state)
        self.kl_weight = KLWeight(**state["kl_weight"])
