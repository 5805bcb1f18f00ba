"""Self-training: SFT on the anchor model's transcripts, which is the plain alternative to AP-GRPO."""

import logging
from typing import Any

from datasets import Dataset
from peft import LoraConfig

from apgrpo_hf.dataset.columns import trusted_transcript
from apgrpo_hf.dataset.reading import require_columns, without_text
from apgrpo_hf.errors import InputError
from apgrpo_hf.policies.base import Policy
from apgrpo_hf.training.config import SpeechSelfTrainingConfig
from apgrpo_hf.training.sft import SpeechSFTTrainer, with_sft_columns

logger = logging.getLogger(__name__)


def with_anchor_texts(dataset: Dataset) -> Dataset:
    """The clips whose anchor transcript can be trusted, with that as their only `text`."""
    require_columns(dataset, ("id", "audio", "anchors"), "The training split")
    texts = [trusted_transcript(heard) for heard in dataset["anchors"]]
    if not (rows := [index for index, text in enumerate(texts) if text]):
        raise InputError("Self-training needs the anchor model's transcripts, and all are empty or loop.")
    if len(rows) < len(dataset):
        logger.warning(
            "Skipping %d clips whose anchor transcript is empty or loops.", len(dataset) - len(rows)
        )
    return without_text(with_sft_columns(dataset)).add_column("text", texts).select(rows)


class SpeechSelfTrainer(SpeechSFTTrainer):
    method = "self-training"

    def __init__(
        self,
        model: Policy,
        args: SpeechSelfTrainingConfig,
        train_dataset: Dataset,
        eval_dataset: Dataset,
        peft_config: LoraConfig | None = None,
        **trainer_options: Any,
    ) -> None:
        train_dataset = with_anchor_texts(train_dataset)
        super().__init__(model, args, train_dataset, eval_dataset, peft_config, **trainer_options)
