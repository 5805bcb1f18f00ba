"""Placeholder supervision, RAS's first stage: learn to write <ph> wherever the starting model is wrong."""

from typing import Any

import numpy as np
from peft import LoraConfig

from apgrpo_hf.audio import MAX_CLIP_SECONDS
from apgrpo_hf.errors import InputError
from apgrpo_hf.metrics.abstaining import missed_words, where_wrong
from apgrpo_hf.policies.abilities import Abstains
from apgrpo_hf.policies.base import Policy
from apgrpo_hf.policies.loading import ModelFacts
from apgrpo_hf.text.placeholder import GAP, PLACEHOLDER, with_gaps
from apgrpo_hf.training.batches import Batch
from apgrpo_hf.training.config import SpeechPlaceholderConfig
from apgrpo_hf.training.sft import SpeechSFTTrainer
from apgrpo_hf.training.sharding import whole_weights


class SpeechPlaceholderTrainer(SpeechSFTTrainer):
    """Teaches a model to write a placeholder wherever it would have been wrong (Huang et al., 2604.24278).

    The starting model hears each batch just as the policy does, so the targets follow any added noise.

    Args:
        model: A Hub id or a folder, a loaded `transformers` or PEFT model, or a policy from `load_policy`.
        args: A `SpeechPlaceholderConfig`.
        train_dataset: A split of a prepared dataset, or the dataset's folder.
        eval_dataset: The clips that choose the checkpoint. By default the folder's validation split, or
            else 15% of the training takes.
        peft_config: A new adapter's `LoraConfig`, by default of rank 16. Leave it out to continue one.
        options: `model_init`, `processing_class`, `callbacks`, `optimizers` and `optimizer_cls_and_kwargs`,
            as for `transformers.Trainer`; and `language`, where the dataset does not state it.

    Example:
        ```python
        from datasets import load_dataset

        from apgrpo_hf import SpeechPlaceholderConfig, SpeechPlaceholderTrainer

        data = load_dataset("data/mine")
        trainer = SpeechPlaceholderTrainer(
            model="openai/whisper-tiny",
            args=SpeechPlaceholderConfig(output_dir="runs/mine", max_steps=2),
            train_dataset=data["train"],
            eval_dataset=data["validation"],
        )
        trainer.train()
        print(trainer.predict(data["test"]).predictions)
        ```
    """

    method = "placeholders"
    config_class = SpeechPlaceholderConfig

    @classmethod
    def check(cls, model: ModelFacts, args: Any, peft_config: LoraConfig | None) -> None:
        super().check(model, args, peft_config)
        if not issubclass(model.family, Abstains):
            raise InputError(
                f"{model.name} cannot learn to write a placeholder. "
                "`transcribe --abstain` shows its doubtful words as gaps, with no training."
            )

    def _adopt(self, policy: Policy) -> None:
        assert isinstance(policy, Abstains)
        policy.add_placeholder()
        super()._adopt(policy)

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
            heard, reference, policy.language, lambda text: int(policy.completions_of([text]).mask.sum()) - 1
        )
        by_stretch = with_gaps(by_token).replace(GAP, PLACEHOLDER)
        return [by_token, by_stretch] if unit == "token" else [by_stretch]

    def _fits(self, target: str) -> bool:
        return self.policy.obstacle(target, MAX_CLIP_SECONDS) is None

    def _settings(self) -> dict[str, Any]:
        return super()._settings() | self._arguments("placeholder_for_each", "transcript_share")
