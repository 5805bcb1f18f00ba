"""Placeholder supervision, RAS's first stage: learn to write <ph> wherever the starting model is wrong."""

from typing import Any

import numpy as np
from datasets import Dataset
from peft import LoraConfig

from apgrpo_hf.metrics.abstaining import missed_words, where_wrong
from apgrpo_hf.placeholder import GAP, PLACEHOLDER, with_gaps
from apgrpo_hf.policies.base import Policy
from apgrpo_hf.training.base import Batch
from apgrpo_hf.training.config import SpeechPlaceholderConfig
from apgrpo_hf.training.sft import SpeechSFTTrainer
from apgrpo_hf.training.sharding import whole_weights


class SpeechPlaceholderTrainer(SpeechSFTTrainer):
    """The starting model hears each batch just as the policy does, so the targets follow the noise."""

    method = "placeholders"

    def __init__(
        self,
        model: Policy,
        args: SpeechPlaceholderConfig,
        train_dataset: Dataset,
        eval_dataset: Dataset,
        peft_config: LoraConfig | None = None,
        **trainer_options: Any,
    ) -> None:
        model.add_placeholder()
        super().__init__(model, args, train_dataset, eval_dataset, peft_config, **trainer_options)

    def _targets(self, batch: Batch) -> list[str]:
        targets, share = super()._targets(batch), self.args.transcript_share
        is_by_word = self.args.placeholder_for_each == "word"
        draws = [np.random.default_rng(self._seed(row["id"], "target")) for row in batch.rows]
        marked = [index for index, each in enumerate(draws) if is_by_word or each.random() >= share]
        with whole_weights(self.policy), self.accelerator.autocast(), self.policy.as_reference():
            heard = self.policy.texts(self.policy.greedy([batch.clips[i] for i in marked])) if marked else []
        for index, text in zip(marked, heard, strict=True):
            wanted = self._wanted(text, targets[index], draws[index])
            # A loop can ask for more placeholders than the model has room for. The reference is known to fit.
            targets[index] = next(filter(self._fits, wanted), targets[index])
        self._record("placeholders_a_clip", " ".join(targets).count(PLACEHOLDER) / len(targets))
        return targets

    def _wanted(self, heard: str, reference: str, draws: np.random.Generator) -> list[str]:
        """Targets, the preferred one first."""
        policy, unit = self.policy, self.args.placeholder_for_each
        if unit == "word":
            # A draw for each word. With one for the clip, a first gap would tell the model to give up.
            words = (
                f" {PLACEHOLDER}" if is_missed and draws.random() >= self.args.transcript_share else word
                for word, is_missed in missed_words(heard, reference, policy.language)
            )
            return ["".join(words).strip()]
        by_token = where_wrong(
            heard, reference, policy.language, lambda text: len(policy.token_ids(text)) - 1
        )
        by_stretch = with_gaps(by_token).replace(GAP, PLACEHOLDER)
        return [by_token, by_stretch] if unit == "token" else [by_stretch]

    def _fits(self, target: str) -> bool:
        return len(self.policy.token_ids(target)) <= self.policy.max_completion_tokens

    def _settings(self) -> dict[str, Any]:
        return super()._settings() | self._arguments("placeholder_for_each", "transcript_share")
