"""Self-training: SFT on the anchor model's transcripts, which is the plain alternative to AP-GRPO."""

import logging
from typing import Any

import torch
from datasets import Dataset

from apgrpo_hf.dataset.reading import anchor_columns, require_columns, transcribed_rows, without_text
from apgrpo_hf.dataset.trust import first_trusted_transcript
from apgrpo_hf.errors import InputError
from apgrpo_hf.policies.loading import ModelFacts
from apgrpo_hf.training.batches import Batch
from apgrpo_hf.training.config import SpeechSelfTrainingConfig
from apgrpo_hf.training.inputs import GivenData
from apgrpo_hf.training.listening import ListeningTrainer
from apgrpo_hf.training.sft import SpeechSFTTrainer, with_sft_columns

_IS_TYPED = "is_typed"

logger = logging.getLogger(__name__)


def with_anchor_texts(dataset: Dataset, language: str, *, use_transcripts: bool = False) -> Dataset:
    """With the anchor transcript as each clip's only `text`, which is empty if it cannot be trusted."""
    require_columns(dataset, ("id", "audio", "anchors"), "The training split")
    texts = [first_trusted_transcript(row, language) or "" for row in anchor_columns(dataset)]
    typed = set(transcribed_rows(dataset) if use_transcripts else ())
    for index in typed:
        texts[index] = dataset["text"][index]
    labelled = without_text(dataset.with_format(None)).add_column("text", texts)
    return labelled.add_column(_IS_TYPED, [index in typed for index in range(len(texts))])


class SpeechSelfTrainer(ListeningTrainer, SpeechSFTTrainer):
    """Fine-tuning on the anchor model's transcripts, which needs none of a person's.

    Args:
        model: A Hub id or a folder, a loaded `transformers` or PEFT model, or a policy from `load_policy`.
        args: A `SpeechSelfTrainingConfig`.
        train_dataset: A split of a prepared dataset, or the dataset's folder.
        eval_dataset: The clips that choose the checkpoint. By default the folder's validation split, or
            else 15% of the training takes.
        peft_config: A new adapter's `LoraConfig`, by default of rank 16. Leave it out to continue one.
        options: `model_init`, `processing_class`, `callbacks`, `optimizers` and `optimizer_cls_and_kwargs`,
            as for `transformers.Trainer`; and `language`, where the dataset does not state it.

    Example:
        ```python
        from datasets import load_dataset

        from apgrpo_hf import SpeechSelfTrainer, SpeechSelfTrainingConfig

        data = load_dataset("data/mine")
        trainer = SpeechSelfTrainer(
            model="nvidia/parakeet-ctc-0.6b",
            args=SpeechSelfTrainingConfig(output_dir="runs/mine", max_steps=2, augment=True),
            train_dataset=data["train"],
            eval_dataset=data["validation"],
        )
        trainer.train()
        print(trainer.predict(data["test"]).predictions)
        ```
    """

    method = "self-training"
    config_class = SpeechSelfTrainingConfig

    def _choose_clips(self, data: GivenData, model: ModelFacts) -> tuple[Dataset, Dataset]:
        clips, held_out = super()._choose_clips(data, model)
        clips = with_anchor_texts(clips, model.language, use_transcripts=self.args.use_transcripts)
        rows, listens_again = transcribed_rows(clips), self.args.listen_again
        if not (rows or listens_again):
            raise InputError(
                "Self-training needs the anchor model's transcripts, and the sound supports none."
            )
        if len(rows) < len(clips):
            logger.warning(
                "Skipping %d clips whose sound does not support the anchor transcript%s.",
                len(clips) - len(rows),
                ", until it does" if listens_again else "",
            )
        return clips if listens_again else with_sft_columns(clips.select(rows)), held_out

    def _clips_to_hear(self) -> Dataset:
        clips = self.train_dataset
        return clips.select([index for index, is_typed in enumerate(clips[_IS_TYPED]) if not is_typed])

    def _settings(self) -> dict[str, Any]:
        return super()._settings() | ({"use_transcripts": True} if self.args.use_transcripts else {})

    def _make_inputs(self, batches: list[Batch]) -> list[dict[str, Any]]:
        """Clips without a label are left out. If that is all, one stays, since every process must step."""
        inputs = []
        for batch in batches:
            labelled = [index for index, text in enumerate(self._targets(batch)) if text]
            places = labelled or [0]
            kept = Batch([batch.rows[index] for index in places], [batch.clips[index] for index in places])
            inputs += [each | {"weight": float(bool(labelled))} for each in super()._make_inputs([kept])]
        return inputs

    def _summed_loss(self, model: torch.nn.Module, inputs: dict[str, Any]) -> torch.Tensor:
        return inputs["weight"] * super()._summed_loss(model, inputs)

    def _targets(self, batch: Batch) -> list[str]:
        """A clip keeps its first label where what was heard since cannot be learnt."""
        if not self.args.listen_again:
            return super()._targets(batch)
        language = self.policy.language
        heard = (None if row[_IS_TYPED] else first_trusted_transcript(row, language) for row in batch.rows)
        return [
            text if text and not self.policy.obstacle(text, row["duration"]) else row["text"]
            for text, row in zip(heard, batch.rows, strict=True)
        ]
