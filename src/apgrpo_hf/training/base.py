"""What every speech trainer shares: batches of clips, validation, and keeping the best adapter."""

import copy
import logging
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import asdict, dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import torch
from accelerate.utils import gather_object
from datasets import Dataset
from peft import LoraConfig
from peft.helpers import disable_input_dtype_casting
from transformers import TrainerControl, set_seed

from apgrpo_hf.checkpoints import RUN_FORMAT_VERSION, RUN_SUMMARY, SEEN_TAKES
from apgrpo_hf.corpora.records import CONTROL
from apgrpo_hf.dataset.reading import require_columns, transcribed_rows, waveform, with_array_ppg
from apgrpo_hf.errors import InputError
from apgrpo_hf.hub.cards import write_card
from apgrpo_hf.hub.pushing import check_access, public_base_model, push_run
from apgrpo_hf.metrics import count_word_errors, is_looping
from apgrpo_hf.metrics.ras import count_ras
from apgrpo_hf.outputs import write_json
from apgrpo_hf.perturbation import add_white_noise, augment, seed_of
from apgrpo_hf.placeholder import without_placeholders
from apgrpo_hf.policies.base import Policy
from apgrpo_hf.training.checkpointing import CheckpointingTrainer
from apgrpo_hf.training.config import SpeechTrainingConfig
from apgrpo_hf.training.selection import BY_TRANSCRIPTS, Selection, Validation
from apgrpo_hf.training.sharding import whole_weights

_CURVES = ("loss", "reward", "coverage", "mu", "kl")
_POINTS_A_CURVE = 200
logger = logging.getLogger(__name__)


@dataclass
class Batch:
    """Not a mapping, so that Trainer leaves the rows as they are."""

    rows: list[dict[str, Any]]
    clips: list[np.ndarray]


def collate(rows: list[dict[str, Any]]) -> Batch:
    return Batch(rows, [waveform(row) for row in rows])


def select_validation(dataset: Dataset, metric: str | None) -> Dataset:
    """The clips that choose the checkpoint: no controls beside patients, and for WER, transcribed ones."""
    require_columns(dataset, ("id", "audio"), "The validation split")
    if "condition" in dataset.column_names and set(dataset["condition"]) != {CONTROL}:
        dataset = dataset.select(
            [index for index, condition in enumerate(dataset["condition"]) if condition != CONTROL]
        )
    if metric in BY_TRANSCRIPTS:
        dataset = dataset.select(transcribed_rows(dataset))
    if not len(dataset):
        raise InputError(f"The validation split has no clip to measure {metric} on.")
    return with_array_ppg(dataset)


class SpeechTrainer(CheckpointingTrainer):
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
        if peft_config is not None or not (model.has_adapter or model.trains_whole):
            set_seed(args.seed)
            model.add_adapter(peft_config or LoraConfig(r=16, lora_alpha=32))
        self._pushes = args.push_to_hub
        if self._pushes:
            if model.has_adapter:
                public_base_model(model.model.name_or_path, args.hub_base_model)
            check_access(args.destination())
            # Trainer's own push would send the whole output folder, and in public.
            args = copy.copy(args)
            args.push_to_hub = False
        super().__init__(model, args, collate, with_array_ppg(train_dataset), eval_dataset, **trainer_options)
        # The loss is already divided by the tokens of the whole step.
        self.loss_is_scaled_for_ga = True
        self.policy = model
        if args.needs_reference:
            model.freeze_reference()
        model.revisits_clips = True
        model.in_lockstep = (
            self.is_deepspeed_enabled and self.accelerator.state.deepspeed_plugin.zero_stage == 3
        )
        self.data_description: dict[str, Any] = {}
        """What the card says of the data. It must name no speaker and no path."""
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
        for batch in batches:
            self.policy.note_rows(batch.rows, batch.clips)
        inputs = self._make_inputs([self._distorted(batch) for batch in batches])
        tokens = sum(int(each["completions"].mask.sum()) for each in inputs)
        # The mean, not the sum, because gradients are averaged over processes too.
        return inputs, self._sum_over_processes(tokens)[0].to(device) / self.accelerator.num_processes

    def _seed(self, clip_id: str, *purpose: str) -> int:
        """From the clip and the step alone, so that neither resuming nor more processes change a draw."""
        return seed_of(self.args.seed, self.state.global_step, clip_id, *purpose)

    def _distorted(self, batch: Batch) -> Batch:
        """Only the policy's input changes. The rows, and so the evidence, stay as they were."""
        clips = []
        for clip, row in zip(batch.clips, batch.rows, strict=True):
            if self.args.augment:
                clip = augment(clip, self._seed(row["id"], "augment"), self.policy.max_samples)
            clips.append(self._with_noise(clip, self._seed(row["id"], "noise")))
        return Batch(batch.rows, clips)

    def _with_noise(self, clip: np.ndarray, seed: int) -> np.ndarray:
        ratios = self.args.noise_ratios()
        return add_white_noise(clip, ratios[seed % len(ratios)], seed)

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
        if not resume_from_checkpoint and (output / self.policy.weights_file).exists():
            raise InputError(f"{output} already holds a model. Choose another output_dir, or resume.")
        self.args.eval_on_start = not resume_from_checkpoint
        self.selection.history.clear()
        # fp16 training overflows by design, and skips those steps itself.
        watched = (
            [] if self.args.fp16 else [weight for weight in self.policy.parameters() if weight.requires_grad]
        )
        with ExitStack() as hooks, self.policy.pooling(self.args.padding_stride):
            # PEFT would copy each adapter's input to float32, only for mixed precision to copy it back.
            hooks.enter_context(disable_input_dtype_casting(self.policy, active=self.args.bf16))
            for weight in watched:
                hooks.enter_context(weight.register_hook(_refuse_non_finite))
            result = super().train(resume_from_checkpoint, **options)
        if self.selection.history[-1].step != self.state.global_step:
            self._evaluate(None, None)
        self.accelerator.wait_for_everyone()
        self._load_weights(output / self.policy.weights_file)
        if self.args.should_save:
            self.state.save_to_json(str(output / "trainer_state.json"))
            if self.selection.best.step:
                self.policy.seen_takes = self._seen_takes()
            write_json(output / SEEN_TAKES, sorted(self.policy.seen_takes))
            write_json(output / RUN_SUMMARY, self.summary())
            write_card(output)
            level = logging.INFO if self.selection.best.step else logging.WARNING
            logger.log(level, self.selection.verdict())
            if self._pushes:
                logger.info("Pushed to %s.", self.push_to_hub())
        return result

    def summary(self) -> dict[str, Any]:
        """The content of run.json. `stages` ends with this run, after those behind its starting adapter."""
        logged = [entry for entry in self.state.log_history if "loss" in entry]
        outcome = {
            "method": self.method,
            "chosen_by": self.selection.metric,
            "best_step": self.selection.best.step,
            "helped": self.selection.best.step > 0 and (self.selection.metric != "last" or None),
            "verdict": self.selection.verdict(),
        }
        stage = outcome | {
            "data": self.data_description | {"training_clips": len(self.train_dataset)},
            "settings": self._settings(),
            "validation": [
                {"step": entry.step, **entry.metrics, "rejected": entry.rejected}
                for entry in self.selection.history
            ],
            "curves": [
                {name: entry[name] for name in ("step", *_CURVES) if name in entry}
                for entry in logged[:: len(logged) // _POINTS_A_CURVE + 1]
            ],
        }
        identity = {"format_version": RUN_FORMAT_VERSION, "language": self.policy.language}
        if not self.policy.has_adapter:
            identity["base_model"] = self.policy.origin
        return identity | outcome | {"stages": [*self.policy.earlier_stages, stage]}

    def _settings(self) -> dict[str, Any]:
        args = self.args
        settings: dict[str, Any] = {"steps": self.state.global_step, "clips_a_step": args.clips_a_step}
        if self.policy.has_adapter:
            lora = self.policy.model.peft_config["default"]
            settings |= {"lora_r": lora.r, "lora_alpha": lora.lora_alpha}
        if args.snr:
            settings["snr"] = ", ".join(args.snr)
        return settings | self._arguments("learning_rate", "seed", "augment", "padding_stride")

    def _arguments(self, *names: str) -> dict[str, Any]:
        return {name: getattr(self.args, name) for name in names}

    def _evaluate(
        self, trial: Any, ignore_keys_for_eval: Any, skip_scheduler: bool = False
    ) -> dict[str, float]:
        """Trainer's hook for validation during training, which alone may change the kept adapter."""
        entry = self._validate(self.eval_dataset)
        if self.selection.add(entry):
            self.save_model()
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

    def _own_validation_clips(self, dataset: Dataset) -> Iterator[tuple[int, str, int, dict[str, float]]]:
        """For this process's share: each clip's index, text, words (-1 for a loop) and figures."""
        share = range(self.args.process_index, len(dataset), self.args.world_size)
        size = self.args.per_device_eval_batch_size
        for first in range(0, len(share), size):
            batch = collate([dataset[index] for index in share[first : first + size]])
            self.policy.note_rows(batch.rows, batch.clips)
            seeds = (seed_of(row["id"]) for row in batch.rows)
            with self.accelerator.autocast():
                completions = self.policy.greedy(list(map(self._with_noise, batch.clips, seeds)))
            texts, finished = self.policy.texts(completions), self.policy.finished(completions)[:, 0].tolist()
            figures = self._clip_metrics(texts, batch)
            for offset, text in enumerate(texts):
                written = without_placeholders(text).split()
                words = len(written) if finished[offset] and not is_looping(text) else -1
                yield (
                    share[first + offset],
                    text,
                    words,
                    {name: values[offset] for name, values in figures.items()},
                )

    def _validate(self, dataset: Dataset) -> Validation:
        self.policy.eval()
        # Validation hears a clip as every other program will.
        with whole_weights(self.policy), self.policy.pooling(1):
            results = list(self._own_validation_clips(dataset))
        _, all_texts, all_words, all_figures = zip(*sorted(gather_object(results)), strict=True)

        metrics = {"looping_clips": float(all_words.count(-1))}
        for name in all_figures[0]:
            if known := [each[name] for each in all_figures if not np.isnan(each[name])]:
                metrics[name] = fmean(known)
        if self.selection.metric in BY_TRANSCRIPTS:
            references, language = list(dataset["text"]), self.policy.language
            errors = count_word_errors(references, all_texts, language)
            metrics |= {"wer": errors.wer, "capped_wer": errors.capped_wer}
            if self.selection.metric == "ras":
                metrics |= count_ras(references, all_texts, language, self.args.ras_alpha).pooled()
        return Validation(self.state.global_step, metrics, list(all_words))

    def _seen_takes(self) -> set[str]:
        marks = (
            self.train_dataset["fingerprints"] if "fingerprints" in self.train_dataset.column_names else []
        )
        return self.policy.seen_takes.union(*marks)

    def _own_state(self) -> dict[str, Any]:
        return {"validation": [asdict(entry) for entry in self.selection.history]}

    def _restore_own_state(self, state: dict[str, Any]) -> None:
        self.selection.history[:] = [Validation(**entry) for entry in state["validation"]]

    def push_to_hub(self) -> str:
        """Send the finished adapter in `output_dir`, and nothing else. Gives the repository's address."""
        return push_run(Path(self.args.output_dir), self.args.destination(), self.args.hub_base_model)


def _refuse_non_finite(gradient: torch.Tensor) -> None:
    if not gradient.isfinite().all():
        raise FloatingPointError("A gradient is NaN or infinite.")
