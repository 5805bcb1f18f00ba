"""Supervised fine-tuning on transcripts."""

import logging
from typing import Any, ClassVar

import torch
from datasets import Dataset

from apgrpo_hf.audio import MAX_CLIP_SECONDS
from apgrpo_hf.dataset.columns import TOKEN_COLUMNS
from apgrpo_hf.dataset.reading import require_columns, transcribed_rows
from apgrpo_hf.errors import InputError
from apgrpo_hf.policies.loading import ModelFacts
from apgrpo_hf.text.placeholder import UNKNOWN_WORD
from apgrpo_hf.training.base import SpeechTrainer
from apgrpo_hf.training.batches import Batch
from apgrpo_hf.training.config import SpeechSFTConfig
from apgrpo_hf.training.inputs import GivenData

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
    """Supervised fine-tuning on the training clips that have a transcript.

    Args:
        model: A Hub id or a folder, a loaded `transformers` or PEFT model, or a policy from `load_policy`.
        args: A `SpeechSFTConfig`.
        train_dataset: A split of a prepared dataset, or the dataset's folder.
        eval_dataset: The clips that choose the checkpoint. By default the folder's validation split, or
            else 15% of the training takes.
        peft_config: A new adapter's `LoraConfig`, by default of rank 16. Leave it out to continue one.
        options: `model_init`, `processing_class`, `callbacks`, `optimizers` and `optimizer_cls_and_kwargs`,
            as for `transformers.Trainer`; and `language`, where the dataset does not state it.

    Example:
        ```python
        from datasets import load_dataset

        from apgrpo_hf import SpeechSFTConfig, SpeechSFTTrainer

        data = load_dataset("data/mine")
        trainer = SpeechSFTTrainer(
            model="nvidia/parakeet-ctc-0.6b",
            args=SpeechSFTConfig(output_dir="runs/mine", max_steps=2),
            train_dataset=data["train"],
            eval_dataset=data["validation"],
        )
        trainer.train()
        print(trainer.predict(data["test"]).predictions)
        ```
    """

    method = "sft"
    # A good model errs in few validation clips, and a tie there must not throw the transcripts away.
    _wins_ties = True
    config_class: ClassVar[type[SpeechSFTConfig]] = SpeechSFTConfig

    def _choose_clips(self, data: GivenData, model: ModelFacts) -> tuple[Dataset, Dataset]:
        return with_sft_columns(select_transcribed(data.training)), data.validation

    def _learnable(self, clips: Dataset) -> Dataset:
        seconds = clips["duration"] if "duration" in clips.column_names else [MAX_CLIP_SECONDS] * len(clips)
        obstacles = [
            "has words that its transcriber could not make out"
            if UNKNOWN_WORD in text
            else self.policy.obstacle(text, length)
            for text, length in zip(clips["text"], seconds, strict=True)
        ]
        refused = [f"{name} {why}" for name, why in zip(clips["id"], obstacles, strict=True) if why]
        if len(refused) == len(clips):
            raise InputError(f"No clip can be learnt: the transcript of {refused[0]}. Is it that clip's?")
        if refused:
            logger.warning(
                "Skipping %d training clips. The transcript of %s.",
                len(refused),
                "; that of ".join(refused[:5]),
            )
        self._skipped_clips = len(refused)
        return clips.select([index for index, why in enumerate(obstacles) if not why])

    def _settings(self) -> dict[str, Any]:
        optional = {"input_dropout": self.args.input_dropout, "skipped_clips": self._skipped_clips}
        return super()._settings() | {name: value for name, value in optional.items() if value}

    def _targets(self, batch: Batch) -> list[str]:
        return [row["text"] for row in batch.rows]

    def _make_inputs(self, batches: list[Batch]) -> list[dict[str, Any]]:
        return [
            {"batch": batch, "completions": self.policy.completions_of(self._targets(batch))}
            for batch in batches
        ]

    def _summed_loss(self, model: torch.nn.Module, inputs: dict[str, Any]) -> torch.Tensor:
        return -self._scored(model, inputs).sum()
