"""What every speech trainer shares: batches of clips, validation, and keeping the best adapter."""

import json
import logging
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import torch
from accelerate.utils import gather_object
from datasets import Dataset
from peft import LoraConfig
from transformers import Trainer, TrainerControl, set_seed

from apgrpo_hf.checkpoints import RUN_SUMMARY
from apgrpo_hf.dataset.reading import require_columns, transcribed_rows, waveform, with_array_ppg
from apgrpo_hf.errors import InputError
from apgrpo_hf.metrics import count_word_errors, is_looping
from apgrpo_hf.outputs import write_json
from apgrpo_hf.policies.base import ADAPTER_WEIGHTS, Policy
from apgrpo_hf.training.config import PUSH_REFUSAL, SpeechTrainingConfig
from apgrpo_hf.training.selection import Selection, Validation

RUN_FORMAT_VERSION = 1
CHECKPOINT_STATE = "speech_trainer_state.json"
BEST_WEIGHTS = "best_adapter_model.safetensors"
logger = logging.getLogger(__name__)


@dataclass
class Batch:
    """Not a mapping, so that Trainer leaves the rows as they are."""

    rows: list[dict[str, Any]]
    clips: list[np.ndarray]


def collate(rows: list[dict[str, Any]]) -> Batch:
    return Batch(rows, [waveform(row) for row in rows])


def select_validation(dataset: Dataset, metric: str | None) -> Dataset:
    """The validation clips, with transcripts only if they choose the checkpoint."""
    require_columns(dataset, ("id", "audio"), "The validation split")
    if metric == "wer":
        dataset = dataset.select(transcribed_rows(dataset))
    if not len(dataset):
        raise InputError(f"The validation split has no clip to measure {metric} on.")
    return with_array_ppg(dataset)


class SpeechTrainer(Trainer):
    """Subclasses turn a step's batches into model inputs, and give the loss summed over tokens."""

    method: str
    control: TrainerControl

    def __init__(
        self,
        model: Policy,
        args: SpeechTrainingConfig,
        train_dataset: Dataset,
        eval_dataset: Dataset,
        peft_config: LoraConfig | None = None,
        **trainer_options: Any,
    ) -> None:
        require_columns(train_dataset, ("id", "audio"), "The training split")
        eval_dataset = select_validation(eval_dataset, args.metric_for_best_model)
        if peft_config is not None or not model.has_adapter:
            set_seed(args.seed)
            model.add_adapter(peft_config or LoraConfig(r=16, lora_alpha=32))
        super().__init__(model, args, collate, with_array_ppg(train_dataset), eval_dataset, **trainer_options)
        # The loss is already divided by the tokens of the whole step.
        self.loss_is_scaled_for_ga = True
        self.policy = model
        model.revisits_clips = True
        self.selection = Selection(str(args.metric_for_best_model))
        self._step_metrics: dict[str, list[float]] = defaultdict(list)

    def _make_inputs(self, batches: list[Batch]) -> list[dict[str, Any]]:
        """One dictionary a batch, holding at least `batch` and `completions`."""
        raise NotImplementedError

    def _summed_loss(self, model: torch.nn.Module, inputs: dict[str, Any]) -> torch.Tensor:
        raise NotImplementedError

    def _clip_metrics(self, texts: list[str], batch: Batch) -> dict[str, list[float]]:
        """Validation figures besides WER, one value a clip; NaN where there is none."""
        return {}

    def get_batch_samples(
        self, epoch_iterator: Iterator[Batch], num_batches: int, device: torch.device
    ) -> tuple[list[dict[str, Any]], torch.Tensor]:
        batches = [batch for _, batch in zip(range(num_batches), epoch_iterator, strict=False)]
        inputs = self._make_inputs(batches)
        tokens = sum(int(each["completions"].mask.sum()) for each in inputs)
        # The mean, not the sum, because gradients are averaged over processes too.
        return inputs, self._sum_over_processes(tokens)[0].to(device) / self.accelerator.num_processes

    def compute_loss(
        self,
        model: torch.nn.Module,
        inputs: dict[str, Any],
        return_outputs: bool = False,
        num_items_in_batch: torch.Tensor | None = None,
    ) -> torch.Tensor:
        assert num_items_in_batch is not None
        loss = self._summed_loss(model, inputs) / num_items_in_batch
        if not loss.isfinite():
            raise FloatingPointError(f"The loss is {loss.item()} at step {self.state.global_step + 1}.")
        return loss

    def _sum_over_processes(self, *values: float) -> torch.Tensor:
        local = torch.tensor(values, dtype=torch.float32, device=self.args.device)
        return self.accelerator.reduce(local, "sum")

    def _record(self, name: str, value: float) -> None:
        self._step_metrics[name].append(value)

    def log(self, logs: dict[str, float], start_time: float | None = None) -> None:
        if "loss" in logs:
            gathered = gather_object([self._step_metrics])
            for name in sorted(set().union(*gathered)):
                logs[name] = fmean(value for process in gathered for value in process[name])
            self._step_metrics.clear()
        super().log(logs, start_time)

    def train(self, resume_from_checkpoint: str | bool | None = None, **options: Any) -> Any:
        """Train, then leave the best adapter on validation both in the model and in `output_dir`."""
        output = Path(self.args.output_dir)
        if not resume_from_checkpoint and (output / ADAPTER_WEIGHTS).exists():
            raise InputError(f"{output} already holds an adapter. Choose another output_dir, or resume.")
        self.args.eval_on_start = not resume_from_checkpoint
        self.selection.history.clear()
        result = super().train(resume_from_checkpoint, **options)
        if self.selection.history[-1].step != self.state.global_step:
            self._evaluate(None, None)
        self.accelerator.wait_for_everyone()
        self.policy.load_adapter_weights(output / ADAPTER_WEIGHTS)
        if self.args.should_save:
            self.state.save_to_json(str(output / "trainer_state.json"))
            write_json(output / RUN_SUMMARY, self.summary())
            level = logging.INFO if self.selection.best.step else logging.WARNING
            logger.log(level, self.selection.verdict())
        return result

    def summary(self) -> dict[str, Any]:
        return {
            "format_version": RUN_FORMAT_VERSION,
            "method": self.method,
            "language": self.policy.language,
            "chosen_by": self.selection.metric,
            "best_step": self.selection.best.step,
            "helped": self.selection.best.step > 0,
            "verdict": self.selection.verdict(),
            "validation": [
                {"step": entry.step, **entry.metrics, "rejected": entry.rejected}
                for entry in self.selection.history
            ],
        }

    def _evaluate(
        self, trial: Any, ignore_keys_for_eval: Any, skip_scheduler: bool = False
    ) -> dict[str, float]:
        """Trainer's hook for validation during training, which alone may change the kept adapter."""
        entry = self._validate(self.eval_dataset)
        if self.selection.add(entry) and self.args.should_save:
            self._replace_adapter(Path(self.args.output_dir))
        return self._report(entry, "eval")

    def _determine_best_metric(self, metrics: dict[str, float], trial: Any) -> bool:
        return self.selection.best.step == self.state.global_step

    def evaluate(
        self, eval_dataset: Dataset | None = None, ignore_keys: Any = None, metric_key_prefix: str = "eval"
    ) -> dict[str, float]:
        dataset = self.eval_dataset if eval_dataset is None else eval_dataset
        return self._report(
            self._validate(select_validation(dataset, self.selection.metric)), metric_key_prefix
        )

    def _report(self, entry: Validation, prefix: str) -> dict[str, float]:
        metrics = {f"{prefix}_{name}": value for name, value in entry.metrics.items()}
        self.log(dict(metrics))
        self.control = self.callback_handler.on_evaluate(self.args, self.state, self.control, metrics)
        return metrics

    def _validate(self, dataset: Dataset) -> Validation:
        self.policy.eval()
        share = range(self.args.process_index, len(dataset), self.args.world_size)
        size = self.args.per_device_eval_batch_size
        results = []
        for first in range(0, len(share), size):
            batch = collate([dataset[index] for index in share[first : first + size]])
            with self.accelerator.autocast():
                completions = self.policy.greedy(batch.clips)
            texts, finished = self.policy.texts(completions), self.policy.finished(completions)[:, 0].tolist()
            figures = self._clip_metrics(texts, batch)
            for offset, text in enumerate(texts):
                words = len(text.split()) if finished[offset] and not is_looping(text) else -1
                of_clip = {name: values[offset] for name, values in figures.items()}
                results.append((share[first + offset], text, words, of_clip))
        _, all_texts, all_words, all_figures = zip(*sorted(gather_object(results)), strict=True)

        metrics = {"looping_clips": float(all_words.count(-1))}
        for name in all_figures[0]:
            if known := [each[name] for each in all_figures if not np.isnan(each[name])]:
                metrics[name] = fmean(known)
        if self.selection.metric == "wer":
            errors = count_word_errors(list(dataset["text"]), all_texts, self.policy.language)
            metrics |= {"wer": errors.wer, "capped_wer": errors.capped_wer}
        return Validation(self.state.global_step, metrics, list(all_words))

    def _replace_adapter(self, folder: Path) -> None:
        """Write beside the old files and then swap, so that a kill cannot leave half an adapter."""
        draft = folder / ".adapter-draft"
        self.policy.save_adapter(draft)
        # PEFT's placeholder card says nothing, and must not replace a user's README.
        (draft / "README.md").unlink(missing_ok=True)
        for path in list(draft.iterdir()):
            path.replace(folder / path.name)
        draft.rmdir()

    def _save(self, output_dir: str | None = None, state_dict: Any = None) -> None:
        if self.args.should_save:
            self._replace_adapter(Path(output_dir or self.args.output_dir))

    def _own_state(self) -> dict[str, Any]:
        return {"validation": [asdict(entry) for entry in self.selection.history]}

    def _restore_own_state(self, state: dict[str, Any]) -> None:
        self.selection.history[:] = [Validation(**entry) for entry in state["validation"]]

    def _save_checkpoint(self, model: torch.nn.Module, trial: Any) -> None:
        folder = Path(self.args.output_dir, f"checkpoint-{self.state.global_step}")
        if self.args.should_save:
            # Before Trainer's own files: it removes the older checkpoint as soon as those are written.
            write_json(folder / CHECKPOINT_STATE, self._own_state())
            best = Path(self.args.output_dir, ADAPTER_WEIGHTS)
            (folder / BEST_WEIGHTS).write_bytes(best.read_bytes())
        super()._save_checkpoint(model, trial)

    def _load_from_checkpoint(self, resume_from_checkpoint: str, model: Any = None) -> None:
        folder = Path(resume_from_checkpoint)
        self.policy.load_adapter_weights(folder / BEST_WEIGHTS)
        self._save()
        self.policy.load_adapter_weights(folder / ADAPTER_WEIGHTS)
        self._restore_own_state(json.loads((folder / CHECKPOINT_STATE).read_text(encoding="utf-8")))

    def push_to_hub(self, *args: Any, **options: Any) -> None:
        raise InputError(PUSH_REFUSAL)


def last_whole_checkpoint(output: Path) -> Path | None:
    """Trainer writes its state last, so a checkpoint cut short by a kill has none that parses."""
    for folder in sorted(output.glob("checkpoint-[0-9]*"), key=lambda path: -int(path.name.split("-")[1])):
        try:
            json.loads((folder / "trainer_state.json").read_text(encoding="utf-8"))
        except (OSError, ValueError):
            continue
        return folder
    return None
