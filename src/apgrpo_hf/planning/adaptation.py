"""What `adapt` decides: the evidence models, the stages of training, and each stage's recipe."""

import math
from dataclasses import dataclass
from itertools import starmap
from pathlib import Path
from typing import Any

import torch

from apgrpo_hf.corpora.splits import MIN_TRAINING_CLIPS, MIN_VALIDATION_TRANSCRIPTS
from apgrpo_hf.dataset.reading import PreparedDataset, transcribed_rows
from apgrpo_hf.hardware.defaults import BEST_ANCHOR_MODEL, defaults
from apgrpo_hf.hardware.devices import has_fast_bfloat16_cpu
from apgrpo_hf.planning.arguments import Recipe
from apgrpo_hf.planning.recipe import load_recipe, read_recipe
from apgrpo_hf.planning.training_data import training_splits
from apgrpo_hf.policies.ctc.policy import CTCPolicy
from apgrpo_hf.policies.loading import PolicySource

_MIN_STEPS, _VALIDATIONS = 30, 6
_WHISPER_SMALL_WIDTH, _LARGE_CTC_WIDTH = 768, 1024
_DESCRIPTIONS = {
    "sft": "SFT on {} transcribed clips",
    "apgrpo": "AP-GRPO on {} clips without their transcripts",
}


def evidence_models(source: PolicySource) -> tuple[str, str | None]:
    """The anchor model, and the CTC model if not the usual one.

    The policy learns what its anchor model hears better, so that is a larger model where there is one.
    """
    config, name = source.checkpoint.base.config, source.checkpoint.name
    if not issubclass(source.family, CTCPolicy):
        is_small = config["model_type"] == "whisper" and config["d_model"] < _WHISPER_SMALL_WIDTH
        return defaults().anchor_model if is_small else BEST_ANCHOR_MODEL, None
    # A better model would take a CPU hours. This one can learn from its own hearing of the undistorted clips.
    is_large = (config.get("encoder_config") or config.get("audio_config") or config)[
        "hidden_size"
    ] >= _LARGE_CTC_WIDTH
    return name if is_large and not torch.cuda.is_available() else defaults().anchor_model, name


@dataclass(frozen=True)
class Adaptation:
    dataset: Path
    recipes: str
    """The folder of the shipped recipes that suit the model."""
    clips: dict[str, int]
    """The stages in order, with the clips that each trains on."""
    chosen_by: str
    seed: int
    is_own_teacher: bool
    """Whether the model made all the evidence, and so may make it again as it learns."""

    @classmethod
    def of(cls, source: PolicySource, dataset: PreparedDataset, seed: int) -> "Adaptation":
        clips, validation = training_splits(dataset, seed)
        evidence, lineage = dataset.evidence(), source.lineage
        makers = [(each.name, each.revision) for each in evidence.anchor_models]
        is_own_teacher = all(
            starmap(lineage.includes, [*makers, (evidence.ctc_model, evidence.ctc_revision)])
        )
        stages, chosen_by = {"apgrpo": len(clips)}, "wer"
        if len(transcribed_rows(validation)) < MIN_VALIDATION_TRANSCRIPTS:
            chosen_by = "last" if is_own_teacher else "reward"
        elif (transcribed := len(transcribed_rows(clips))) >= MIN_TRAINING_CLIPS:
            stages = {"sft": transcribed} | stages
        return cls(dataset.folder, source.family.adapt_recipes, stages, chosen_by, seed, is_own_teacher)

    def describe(self) -> str:
        stages = ", then ".join(_DESCRIPTIONS[stage].format(clips) for stage, clips in self.clips.items())
        if self.chosen_by == "last":
            return f"Training: {stages}; the last checkpoint is kept, unless it loops or shrinks."
        return f"Training: {stages}; checkpoint chosen by validation {self.chosen_by.replace('wer', 'WER')}."

    def recipe(self, stage: str, start: str, output: Path, overrides: dict[str, Any]) -> Recipe:
        is_self_taught = stage == "apgrpo" and self.is_own_teacher
        name = f"{self.recipes}/{'self-taught' if is_self_taught else stage}"
        values = read_recipe(name) | overrides
        clips_a_step = values["per_device_train_batch_size"] * values.get("gradient_accumulation_steps", 1)
        wanted = values["num_train_epochs"] * math.ceil(self.clips[stage] / clips_a_step)
        # Its labels improve only once an epoch.
        most = defaults().max_steps * (2 if is_self_taught else 1)
        steps = values.get("max_steps") or min(max(wanted, _MIN_STEPS), most)
        interval = math.ceil(steps / _VALIDATIONS)
        own = {
            "model_name_or_path": start,
            "dataset_name": str(self.dataset),
            "output_dir": str(output),
            "overwrite_output_dir": True,
            "seed": self.seed,
            "metric_for_best_model": self.chosen_by,
            "max_steps": steps,
            "eval_strategy": "steps",
            "eval_steps": interval,
            "save_strategy": "steps",
            "save_steps": interval,
        }
        precision = {"dtype": "bfloat16", "bf16": True} if has_fast_bfloat16_cpu() else {}
        return load_recipe(name, own | precision | overrides)
