"""Saves and restores a policy's trained weights, and a trainer's own state, beside what Trainer keeps."""

import json
import shutil
from functools import partial
from pathlib import Path
from typing import Any

import torch
from transformers import Trainer
from transformers.integrations.deepspeed import deepspeed_load_checkpoint

from apgrpo_hf.checkpoints import ADAPTER_WEIGHTS, MODEL_WEIGHTS, SEEN_TAKES
from apgrpo_hf.outputs import write_json
from apgrpo_hf.policies.base import Policy
from apgrpo_hf.training.sharding import whole_weights

CHECKPOINT_STATE = "speech_trainer_state.json"


class CheckpointingTrainer(Trainer):
    """Every process calls each of these methods. `output_dir` holds the best weights so far."""

    policy: Policy

    def _own_state(self) -> dict[str, Any]:
        raise NotImplementedError

    def _restore_own_state(self, state: dict[str, Any]) -> None:
        raise NotImplementedError

    def _seen_takes(self) -> set[str]:
        raise NotImplementedError

    def save_model(self, output_dir: str | None = None, _internal_call: bool = False) -> None:
        """Write beside the old files and then swap, so that a kill cannot leave half a file."""
        folder = Path(output_dir or self.args.output_dir)
        draft = folder / ".draft"
        with whole_weights(self.policy):
            if not self.args.should_save:
                return
            self.policy.save(draft)
        # PEFT's placeholder card says nothing, and must not replace a user's README.
        (draft / "README.md").unlink(missing_ok=True)
        write_json(folder / SEEN_TAKES, sorted(self._seen_takes()))
        for path in list(draft.iterdir()):
            path.replace(folder / path.name)
        draft.rmdir()

    def _load_weights(self, path: Path) -> None:
        with whole_weights(self.policy, to_change=True):
            self.policy.load_weights(path)

    def _save_checkpoint(self, model: torch.nn.Module, trial: Any) -> None:
        folder = Path(self.args.output_dir, f"checkpoint-{self.state.global_step}")
        if self.args.should_save:
            # Trainer's state marks a whole checkpoint, so any from an earlier try goes first.
            (folder / "trainer_state.json").unlink(missing_ok=True)
            write_json(folder / CHECKPOINT_STATE, self._own_state())
            weights = self.policy.weights_file
            shutil.copyfile(Path(self.args.output_dir, weights), folder / f"best_{weights}")
        super()._save_checkpoint(model, trial)

    def _save_rng_state(self, output_dir: str) -> None:
        super()._save_rng_state(output_dir)
        # Next the first process marks the checkpoint as whole, and removes the one before it.
        self.accelerator.wait_for_everyone()

    def _load_from_checkpoint(self, resume_from_checkpoint: str, model: Any = None) -> None:
        folder = Path(resume_from_checkpoint)
        self._restore_own_state(json.loads((folder / CHECKPOINT_STATE).read_text(encoding="utf-8")))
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


def last_whole_checkpoint(output: Path) -> Path | None:
    """Trainer writes its state last, so a checkpoint cut short by a kill has none that parses."""
    steps = sorted(int(path.name[11:]) for path in output.glob("checkpoint-*") if path.name[11:].isdecimal())
    for folder in (output / f"checkpoint-{step}" for step in reversed(steps)):
        try:
            json.loads((folder / "trainer_state.json").read_text(encoding="utf-8"))
        except (OSError, ValueError):
            continue
        for weights in (ADAPTER_WEIGHTS, MODEL_WEIGHTS):
            if all((folder / name).is_file() for name in (CHECKPOINT_STATE, weights, f"best_{weights}")):
                return folder
    return None
