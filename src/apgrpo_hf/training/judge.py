"""Fine-tunes a meaning judge on labelled pairs, through the very formula that it judges by."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from transformers import Trainer, TrainingArguments

from apgrpo_hf.errors import InputError
from apgrpo_hf.hardware.devices import best_device
from apgrpo_hf.metrics.meaning import Judge, Pair, plain_verdict
from apgrpo_hf.training.config import keep_to_chosen_gpu, refuse_unhonoured_keys


@dataclass
class JudgeConfig(TrainingArguments):
    learning_rate: float = 1e-5
    save_strategy: str = "no"
    report_to: None | str | list[str] = "none"  # noqa: RUF036 (HfArgumentParser needs this order)
    dataloader_pin_memory: bool = False

    def __post_init__(self) -> None:
        if self.push_to_hub:
            raise InputError("A judge has read people's words, so it is never pushed for you.")
        refuse_unhonoured_keys(self, ["label_smoothing_factor", "neftune_noise_alpha"])
        self.use_cpu: bool = self.use_cpu or best_device().type == "cpu"
        self.remove_unused_columns = False
        super().__post_init__()
        if self.world_size > 1:
            raise InputError("A judge trains on one process.")
        keep_to_chosen_gpu(self)


class JudgeTrainer(Trainer):
    def __init__(self, judge: Judge, args: JudgeConfig, pairs: Sequence[Pair], kept: Sequence[bool]) -> None:
        normalised = (judge.pair(*pair) for pair in pairs)
        rows = [row for row in zip(normalised, kept, strict=True) if plain_verdict(*row[0]) is None]
        if not rows:
            raise InputError("Every transcript is right, empty or a loop, so a judge has nothing to learn.")
        for pair, _ in rows:
            judge.inputs([pair])
        self._judge = judge
        super().__init__(judge.model.requires_grad_(True), args, self._collate, rows)
        self.model_accepts_loss_kwargs = False

    def _collate(self, rows: list[tuple[Pair, bool]]) -> dict[str, Any]:
        pairs, kept = zip(*rows, strict=True)
        return {"texts": dict(self._judge.inputs(pairs)), "kept": torch.tensor(kept)}

    def compute_loss(self, model: torch.nn.Module, inputs: dict[str, Any], **_: Any) -> torch.Tensor:
        log_kept = self._judge.log_probabilities(model(**inputs["texts"]).logits)
        log_lost = (-log_kept.clamp(max=-1e-6).expm1()).log()
        return -torch.where(inputs["kept"], log_kept, log_lost).mean()
