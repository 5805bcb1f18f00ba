"""Every private method of `transformers.Trainer` that we override or call, and nothing else that is private.

Subclasses use the hooks at the top, so that an upgrade of transformers can break only this file.
"""

import shutil
from functools import partial
from pathlib import Path
from typing import Any

import torch
from transformers import Trainer, TrainerControl
from transformers.integrations.deepspeed import deepspeed_load_checkpoint

from apgrpo_hf.files.outputs import OutputFolder
from apgrpo_hf.files.writing import write_json
from apgrpo_hf.models.run import CARD, RUN, SEEN_TAKES, TRAINER_STATE
from apgrpo_hf.policies.base import Policy
from apgrpo_hf.training.sharding import whole_weights


class HookedTrainer(Trainer):
    """Every process calls each of these methods. `output_dir` holds the best weights so far."""

    policy: Policy
    control: TrainerControl
    _owes_checkpoint = False

    def _save_own_state(self, folder: Path) -> None:
        raise NotImplementedError

    def _restore_own_state(self, folder: Path) -> None:
        raise NotImplementedError

    def _seen_takes(self) -> frozenset[str]:
        raise NotImplementedError

    def _validate_and_select(self) -> dict[str, float]:
        """Validation during training, which alone may change the kept weights."""
        raise NotImplementedError

    def _is_best_so_far(self) -> bool:
        raise NotImplementedError

    def _can_checkpoint(self) -> bool:
        """If not, a checkpoint that is due waits for the next step that can."""
        return True

    def _own_sampler(self) -> torch.utils.data.Sampler | None:
        return None

    @property
    def output(self) -> OutputFolder:
        return OutputFolder(Path(self.args.output_dir), RUN)

    def save_model(self, output_dir: str | None = None, _internal_call: bool = False) -> None:
        """A kill leaves no half file: a checkpoint counts once whole, and other files are swapped in."""
        with whole_weights(self.policy):
            if not self.args.should_save:
                return
            if _internal_call and output_dir:
                self._write_model(Path(output_dir))
                return
            folder = OutputFolder(Path(output_dir), RUN) if output_dir else self.output
            with folder.claimed(may_be_used=True), folder.drafts() as drafts:
                self._write_model(drafts)

    def _write_model(self, folder: Path) -> None:
        self.policy.save(folder)
        # PEFT's placeholder card says nothing, and must not replace a user's README.
        (folder / CARD).unlink(missing_ok=True)
        write_json(folder / SEEN_TAKES, sorted(self._seen_takes()))

    def _load_weights(self, path: Path) -> None:
        with whole_weights(self.policy, to_change=True):
            self.policy.load_weights(path)

    def _prepare_input(self, data: Any) -> Any:
        """Under DeepSpeed, Trainer would round log-probabilities, advantages and returns to 16 bits."""
        return data.to(self.args.device) if isinstance(data, torch.Tensor) else super()._prepare_input(data)

    def _get_train_sampler(self, train_dataset: Any = None) -> Any:
        return self._own_sampler() or super()._get_train_sampler(train_dataset)

    def _evaluate(self, *arguments: Any, **options: Any) -> dict[str, float]:
        return self._validate_and_select()

    def _determine_best_metric(self, metrics: dict[str, float], trial: Any) -> bool:
        return self._is_best_so_far()

    def _maybe_log_save_evaluate(self, *arguments: Any, **options: Any) -> None:
        control = self.control
        is_wanted = control.should_save or self._owes_checkpoint
        control.should_save = is_wanted and (self._can_checkpoint() or control.should_training_stop)
        self._owes_checkpoint = is_wanted and not control.should_save
        super()._maybe_log_save_evaluate(*arguments, **options)

    def _save_checkpoint(self, model: torch.nn.Module, trial: Any) -> None:
        folder, weights = self.output.path / f"checkpoint-{self.state.global_step}", self.policy.weights_file
        if self.args.should_save:
            self.output.file(folder.name).mkdir(exist_ok=True)
            # Trainer's state marks a whole checkpoint, so any from an earlier try goes first.
            (folder / TRAINER_STATE).unlink(missing_ok=True)
            shutil.copyfile(self.output.path / weights, folder / f"best_{weights}")
        # Or another process could make the folder before it is on record as ours.
        self.accelerator.wait_for_everyone()
        self._save_own_state(folder)
        super()._save_checkpoint(model, trial)

    def _save_rng_state(self, output_dir: str) -> None:
        super()._save_rng_state(output_dir)
        # Next the first process marks the checkpoint as whole, and removes the one before it.
        self.accelerator.wait_for_everyone()

    def _load_from_checkpoint(self, resume_from_checkpoint: str, model: Any = None) -> None:
        folder = Path(resume_from_checkpoint)
        self._restore_own_state(folder)
        self._load_weights(folder / f"best_{self.policy.weights_file}")
        self.save_model()
        self._load_weights(folder / self.policy.weights_file)

    def _prepare_for_training(
        self, max_steps: int, train_dataloader: Any, resume_from_checkpoint: str | None
    ) -> Any:
        if not self.is_deepspeed_enabled:
            return super()._prepare_for_training(max_steps, train_dataloader, resume_from_checkpoint)
        # Trainer leaves out frozen weights only for a bare PeftModel, and would save billions of them.
        if resume_from_checkpoint:
            self._load_from_checkpoint(resume_from_checkpoint)
        engine, train_dataloader = super()._prepare_for_training(max_steps, train_dataloader, None)
        engine.save_checkpoint = partial(engine.save_checkpoint, exclude_frozen_parameters=True)
        if resume_from_checkpoint:
            deepspeed_load_checkpoint(engine, resume_from_checkpoint, load_module_strict=False)
            self._load_optimizer_and_scheduler(resume_from_checkpoint)
        return engine, train_dataloader
