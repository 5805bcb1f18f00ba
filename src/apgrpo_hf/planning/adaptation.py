"""What `adapt` trains: the stages, and each stage's recipe."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from apgrpo_hf.corpora.records import Record
from apgrpo_hf.corpora.splits import MIN_VALIDATION_TRANSCRIPTS
from apgrpo_hf.evidence.renewal import is_unchanged
from apgrpo_hf.hardware.defaults import defaults
from apgrpo_hf.hardware.devices import has_fast_bfloat16_cpu
from apgrpo_hf.planning.arguments import Recipe
from apgrpo_hf.planning.audition import Audition
from apgrpo_hf.planning.recipe import load_recipe, read_recipe
from apgrpo_hf.planning.training_data import final_fit_size
from apgrpo_hf.policies.abilities import HearsFrames
from apgrpo_hf.policies.loading import PolicySource

_MIN_STEPS, _MOST_STEPS_ON_FEW_TRANSCRIPTS, _VALIDATIONS = 30, 60, 6
# On fewer, WER would choose among a self-taught model's checkpoints by chance, and the last is a better bet.
_ENOUGH_TO_CHOOSE = 20
# What a clip costs in a training step, in times that it could have been transcribed.
_STEP_COST = 2.5
# The same where a step pools far more of the padding than transcribing does.
_POOLED_STEP_COST, _COARSE_STRIDE = 1.6, 32
_FOLDERS = {"grpo": "apgrpo"}
_DESCRIPTIONS = {
    "sft": "SFT on {} transcribed clips",
    "grpo": "AP-GRPO on {} clips without their transcripts",
    "self-training": "self-training on {} clips",
}


@dataclass(frozen=True)
class StagePlan:
    recipe: str
    clips: int
    chosen_by: str
    overrides: dict[str, Any]
    most_steps: float = math.inf
    is_final_fit: bool = False
    keeps_evidence: bool = False
    """Its first epoch needs no listening."""

    @cached_property
    def values(self) -> dict[str, Any]:
        return read_recipe(self.recipe) | self.overrides

    @property
    def method(self) -> str:
        return self.values.get("method", "grpo")

    @property
    def folder(self) -> str:
        return "final-fit" if self.is_final_fit else _FOLDERS.get(self.method, self.method)

    @property
    def clips_a_step(self) -> int:
        return self.values["per_device_train_batch_size"] * self.values.get("gradient_accumulation_steps", 1)

    @property
    def steps(self) -> int:
        wanted = self.values["num_train_epochs"] * math.ceil(self.clips / self.clips_a_step)
        least = 1 if self.is_final_fit else _MIN_STEPS
        return self.values.get("max_steps") or math.ceil(min(max(wanted, least), self.most_steps))

    @property
    def cost(self) -> float:
        """In clips that could have been transcribed meanwhile."""
        step = _POOLED_STEP_COST if self.values.get("padding_stride", 1) >= _COARSE_STRIDE else _STEP_COST
        learnt = self.steps * self.clips_a_step
        heard = max(0, learnt - self.clips * self.keeps_evidence) if self.values.get("listen_again") else 0
        return learnt * step + heard

    def describe(self) -> str:
        return _DESCRIPTIONS.get(self.method, "training on {} clips").format(self.clips)


@dataclass(frozen=True)
class Adaptation:
    start: Audition
    stages: list[StagePlan]
    """Those before the model is measured."""
    final_fit: StagePlan | None
    seed: int
    needs_anchors: bool
    """False where every training clip learns its own transcript."""

    @classmethod
    def of(
        cls,
        start: Audition,
        source: PolicySource,
        evidence_models: tuple[Sequence[str], str | None],
        records: Sequence[Record],
        *,
        recipe: str | None,
        overrides: dict[str, Any],
        may_fit_held_out: bool,
        seed: int,
    ) -> Adaptation:
        """`evidence_models` are the anchor models and the CTC model. `recipe` replaces the main stage's."""
        overrides = ({"tempo": start.tempo} if start.tempo else {}) | overrides
        training = [record for record in records if record.split == "train"]
        learnt, choosing, tested = (
            sum(bool(record.text) for record in records if record.split == split)
            for split in ("train", "validation", "test")
        )
        is_ctc = issubclass(source.family, HearsFrames)
        makers = {*evidence_models[0], *([evidence_models[1]] if is_ctc else [])}
        can_teach_itself = is_ctc or source.checkpoint.base.config["model_type"] == "whisper"
        needs_anchors = True
        if can_teach_itself and makers == {start.model}:
            folder = "parakeet" if is_ctc else "whisper-turbo"
            # For a model that is its own teacher, no form of AP-GRPO has beaten self-training.
            main = recipe or f"{folder}/self-labelled"
            by = "wer" if choosing >= _ENOUGH_TO_CHOOSE else "last"
            sft = StagePlan(
                f"{folder}/few-transcripts", learnt, by, overrides, _MOST_STEPS_ON_FEW_TRANSCRIPTS
            )
            # The first labels are far better after a few transcripts. With many, labels hardly matter.
            stages = [sft] if 0 < learnt < len(training) / 2 else []
            is_asked_for = bool(recipe or overrides.keys() & {"listen_again", "use_transcripts"})
            needs_anchors = is_asked_for or learnt < len(training)
            unheard = {} if needs_anchors else {"listen_again": False}
            stages.append(StagePlan(main, len(training), by, overrides | unheard))
        else:
            folder, most = "parakeet" if is_ctc else "whisper-tiny", defaults().max_steps
            can_choose = choosing >= MIN_VALIDATION_TRANSCRIPTS
            sft = StagePlan(f"{folder}/sft", learnt, "wer" if can_choose else "last", overrides, most)
            taught = StagePlan(recipe or f"{folder}/apgrpo", len(training), "wer", overrides, most)
            if not can_choose:
                taught = replace(taught, chosen_by=taught.values["metric_for_best_model"])
            # Unless WER watches over it, a teacher could undo what the transcripts taught, so they come last.
            stages = ([sft, taught] if can_choose else [taught, sft]) if learnt else [taught]
        tempo = stages[0].values.get("tempo")
        if is_unchanged(source.lineage, is_adapter=source.checkpoint.is_adapter, tempo=tempo):
            stages[0] = replace(stages[0], keeps_evidence=True)
        final_fit = None
        if may_fit_held_out and choosing + tested:
            clips = final_fit_size(learnt, choosing + tested)
            final_fit = replace(sft, clips=clips, chosen_by="last", is_final_fit=True)
        return cls(start, stages, final_fit, seed, needs_anchors)

    def describe(self) -> str:
        stages, chosen_by = (
            ", then ".join(stage.describe() for stage in self.stages),
            self.stages[-1].chosen_by,
        )
        if chosen_by == "last":
            return f"Training: {stages}; the last checkpoint is kept, unless it loops or shrinks."
        return f"Training: {stages}; checkpoint chosen by validation {chosen_by.replace('wer', 'WER')}."

    def minutes(self, clips: int, seconds: float, *, makes_evidence: bool) -> int:
        """The starting model's, on so many clips of that length in all: evidence, training and comparison."""
        stages = [*self.stages, *([self.final_fit] if self.final_fit else [])]
        hearings = (1.5 + makes_evidence) * clips + sum(stage.cost for stage in stages)
        return math.ceil(hearings * seconds / clips * self.start.pace / 60)

    def recipe(self, stage: StagePlan, start: str, dataset: Path, output: Path) -> Recipe:
        interval = math.ceil(stage.steps / (1 if stage.is_final_fit else _VALIDATIONS))
        own: dict[str, Any] = {
            "model_name_or_path": start,
            "dataset_name": str(dataset),
            "output_dir": str(output),
            "overwrite_output_dir": True,
            "seed": self.seed,
            "metric_for_best_model": stage.chosen_by,
            "max_steps": stage.steps,
            "eval_strategy": "steps",
            "eval_steps": interval,
            "save_strategy": "steps",
            "save_steps": interval,
        }
        own |= {"dtype": "bfloat16", "bf16": True} if has_fast_bfloat16_cpu() else {}
        own |= stage.overrides
        if stage.is_final_fit:
            # Nothing measures what it does, so it treads lightly.
            rate = float(stage.values["learning_rate"]) / 2
            own |= {"final_fit": True, "metric_for_best_model": "last", "learning_rate": rate}
        return load_recipe(stage.recipe, own)
