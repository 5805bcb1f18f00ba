"""Supervised fine-tuning on transcripts."""

import logging
from typing import Any

import torch
from datasets import Dataset
from peft import LoraConfig

from apgrpo_hf.dataset.columns import TOKEN_COLUMNS
from apgrpo_hf.dataset.reading import require_columns, transcribed_rows
from apgrpo_hf.errors import InputError
from apgrpo_hf.policies.base import Policy
from apgrpo_hf.training.base import Batch, SpeechTrainer
from apgrpo_hf.training.config import SpeechSFTConfig

logger = logging.getLogger(__name__)


def select_transcribed(dataset: Dataset, method: str = "SFT") -> Dataset:
    require_columns(dataset, ("id", "audio", "text"), "The training split")
    rows = transcribed_rows(dataset)
    if not rows:
        raise InputError(f"{method} needs transcripts, and the training split has none. AP-GRPO needs none.")
    if len(rows) < len(dataset):
        logger.warning(
            "%s skips %d training clips that have no transcript.", method, len(dataset) - len(rows)
        )
    return dataset.select(rows)


def with_sft_columns(dataset: Dataset) -> Dataset:
    needed = ("id", "audio", "duration", "text", "fingerprints", *TOKEN_COLUMNS)
    return dataset.with_format(None).select_columns([name for name in needed if name in dataset.column_names])


class SpeechSFTTrainer(SpeechTrainer):
    method = "sft"

    def __init__(
        self,
        model: Policy,
        args: SpeechSFTConfig,
        train_dataset: Dataset,
        eval_dataset: Dataset,
        peft_config: LoraConfig | None = None,
        **trainer_options: Any,
    ) -> None:
        train_dataset = with_sft_columns(select_transcribed(train_dataset))
        for clip_id, text in zip(train_dataset["id"], train_dataset["text"], strict=True):
            if (tokens := len(model.token_ids(text))) > model.max_completion_tokens:
                raise InputError(
                    f"The transcript of {clip_id} has {tokens} tokens, and the model takes "
                    f"{model.max_completion_tokens}. Does it belong to this clip?"
                )
        super().__init__(model, args, train_dataset, eval_dataset, peft_config, **trainer_options)
        model.input_dropout = args.input_dropout

    def _settings(self) -> dict[str, Any]:
        return super()._settings() | (self._arguments("input_dropout") if self.args.input_dropout else {})

    def _targets(self, batch: Batch) -> list[str]:
        return [row["text"] for row in batch.rows]

    def _make_inputs(self, batches: list[Batch]) -> list[dict[str, Any]]:
        return [
            {"batch": batch, "completions": self.policy.completions_of(self._targets(batch))}
            for batch in batches
        ]

    def _summed_loss(self, model: torch.nn.Module, inputs: dict[str, Any]) -> torch.Tensor:
        return -model(inputs["batch"].clips, inputs["completions"]).log_probs.sum()
