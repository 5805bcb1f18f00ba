"""What every speech trainer shares: the loop over batches of clips, and keeping the best weights."""

import copy
import logging
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import asdict
from pathlib import Path
from statistics import fmean
from typing import Any, ClassVar

import torch
from accelerate.utils import gather_object
from datasets import Dataset
from peft import LoraConfig
from peft.helpers import disable_input_dtype_casting
from transformers import set_seed
from transformers.trainer_utils import PredictionOutput

from apgrpo_hf.audio.perturbation import augment, seed_of
from apgrpo_hf.dataset.reading import require_columns, with_array_ppg
from apgrpo_hf.errors import InputError
from apgrpo_hf.files.outputs import require_space
from apgrpo_hf.files.reading import read_json
from apgrpo_hf.files.writing import write_json
from apgrpo_hf.hardware.defaults import room_for_activations
from apgrpo_hf.hardware.devices import describe_device
from apgrpo_hf.hub.cards import write_card
from apgrpo_hf.hub.publisher import Publisher
from apgrpo_hf.hub.pushing import push_run
from apgrpo_hf.models.checkpoint import Checkpoint
from apgrpo_hf.models.memory import release_freed_memory
from apgrpo_hf.models.run import CHECKPOINT_STATE, TRAINER_STATE, Run, Stage, last_whole_checkpoint
from apgrpo_hf.policies.base import Policy
from apgrpo_hf.policies.distortion import Distortion
from apgrpo_hf.policies.loading import ModelFacts
from apgrpo_hf.policies.tempo import set_tempo
from apgrpo_hf.training import validation
from apgrpo_hf.training.batches import Batch, ByLength, collate, with_noise
from apgrpo_hf.training.config import SpeechTrainingConfig
from apgrpo_hf.training.hooks import HookedTrainer
from apgrpo_hf.training.inputs import GivenData, GivenModel, call_model_init, refuse_unhonoured
from apgrpo_hf.training.selection import Selection, Validation

_CURVES = ("loss", "reward", "coverage", "mu", "kl")
_POINTS_A_CURVE = 200

logger = logging.getLogger(__name__)


class SpeechTrainer(HookedTrainer):
    """Subclasses turn a step's batches into model inputs, and give the loss summed over tokens."""

    method: ClassVar[str]
    _wins_ties: ClassVar[bool] = False
    """Whether a later checkpoint is kept when validation cannot tell it from the best so far."""
    config_class: ClassVar[type[SpeechTrainingConfig]]

    def __init__(
        self,
        model: Any = None,
        args: SpeechTrainingConfig | None = None,
        train_dataset: Dataset | str | Path | None = None,
        eval_dataset: Dataset | None = None,
        peft_config: LoraConfig | None = None,
        *,
        language: str | None = None,
        processing_class: Any = None,
        model_init: Callable[..., Any] | None = None,
        callbacks: list[Any] | None = None,
        optimizers: tuple[Any, Any] = (None, None),
        optimizer_cls_and_kwargs: Any = None,
        **unhonoured: Any,
    ) -> None:
        refuse_unhonoured(unhonoured)
        if (model is None) == (model_init is None) or (model_init and any(optimizers)):
            raise InputError("Give either a `model`, or a `model_init` and no `optimizers`.")
        self.args = args = args or self.config_class()
        seed = args.seed
        if not isinstance(args, self.config_class):
            raise InputError(f"`args` must be a {self.config_class.__name__}, not a {type(args).__name__}.")
        data = GivenData.of(train_dataset, eval_dataset, seed)

        def given_model() -> GivenModel:
            set_seed(seed)
            own = call_model_init(model_init) if model_init else model
            return GivenModel(own, processing_class, language or data.language)

        given = given_model()
        self.check(given.facts, args, peft_config)
        clips, held_out = self._choose_clips(data, given.facts)
        held_out = validation.select_validation(held_out, args.metric_for_best_model)
        self._peft_config, self._has_trained = peft_config, False
        self._new_model = given_model if model_init else None
        self._adopt(given.policy())
        self._publisher = Publisher(args.destination() if args.push_to_hub else None, args.hub_base_model)
        self._publisher.check(self.policy.model.name_or_path if self.policy.has_adapter else None)
        if args.push_to_hub:
            # Trainer's own push would send the whole output folder, and in public.
            args = copy.copy(args)
            args.push_to_hub = False
        super().__init__(
            self.policy,
            args,
            collate,
            with_array_ppg(self._learnable(clips)),
            held_out,
            callbacks=callbacks,
            optimizers=optimizers,
            optimizer_cls_and_kwargs=optimizer_cls_and_kwargs,
        )
        # The loss is already divided by the tokens of the whole step.
        self.loss_is_scaled_for_ga = True
        self.data_description: dict[str, Any] = {}
        """What the card says of the data. It must name no speaker and no path."""
        self.recipe_id: str | None = None
        """A digest of the recipe without its seed, by which `compare` knows repeats of one experiment."""
        self.selection = Selection(str(args.metric_for_best_model))
        self._step_metrics: dict[str, list[float]] = defaultdict(list)

    @classmethod
    def check(cls, model: ModelFacts, args: Any, peft_config: LoraConfig | None) -> None:
        """Refuse what the model's family cannot do, before its weights load."""
        model.refuse_keys(**vars(args))
        if peft_config is not None:
            model.family.resolve_targets(peft_config.target_modules, model.name)

    def _choose_clips(self, data: GivenData, model: ModelFacts) -> tuple[Dataset, Dataset]:
        """The training and validation clips, with the columns that the method may see."""
        return data.training, data.validation

    def _learnable(self, clips: Dataset) -> Dataset:
        """Those of the training clips that the loaded policy can learn from."""
        return clips

    def _adopt(self, policy: Policy) -> None:
        """Make a policy ready to train, and start anew whatever state the method keeps."""
        if self._peft_config is not None or not (policy.has_adapter or policy.trains_whole):
            set_seed(self.args.seed)
            policy.add_adapter(self._peft_config or LoraConfig(r=16, lora_alpha=32))
        if self.args.tempo:
            set_tempo(policy.processor.feature_extractor, self.args.tempo)
        if self.args.needs_reference:
            policy.freeze_reference()
        self.policy = policy

    def _with_current_evidence(self, batches: list[Batch]) -> list[Batch]:
        return batches

    def _make_inputs(self, batches: list[Batch]) -> list[dict[str, Any]]:
        """One dictionary for each batch, holding at least `batch` and `completions`."""
        raise NotImplementedError

    def _summed_loss(self, model: torch.nn.Module, inputs: dict[str, Any]) -> torch.Tensor:
        raise NotImplementedError

    def _clip_metrics(self, texts: list[str], batch: Batch) -> dict[str, list[float]]:
        return {}

    def train(self, resume_from_checkpoint: str | bool | None = None, **options: Any) -> Any:
        """Train, then leave the best weights on validation both in the model and in `output_dir`."""
        if any(value is not None for value in options.values()):
            raise InputError(f"`train` honours only resume_from_checkpoint, not {', '.join(options)}.")
        with self._writing():
            checkpoint = self._checkpoint_to_resume(resume_from_checkpoint)
            if self._new_model and self._has_trained:
                self._start_anew(self._new_model().policy())
            self.args.eval_on_start, self._has_trained = not checkpoint, True
            self.selection.history.clear()
            # The best weights and their draft, and two checkpoints, each with two of Adam's moments.
            trained = sum(weight.numel() for weight in self.policy.parameters() if weight.requires_grad)
            require_space(
                self.output.path, 4 * trained * (2 if checkpoint or self.args.save_strategy == "no" else 10)
            )
            logger.info("Training on %s.", describe_device(self.args.device, self.args.world_size))
            with self._training_conditions():
                result = super().train(checkpoint)
                if self.selection.history[-1].step != self.state.global_step:
                    self._validate_and_select()
            self._finish()
        return result

    def _writing(self) -> AbstractContextManager:
        return self.output.claimed(may_be_used=True) if self.args.should_save else nullcontext()

    def _checkpoint_to_resume(self, wanted: str | bool | None) -> str | None:
        folder, wanted = self.output.path, wanted or self.args.resume_from_checkpoint
        if wanted is True and not (wanted := str(last_whole_checkpoint(folder) or "")):
            raise InputError(f"{folder} holds no whole checkpoint to resume from.")
        if not wanted and (folder / self.policy.weights_file).exists():
            raise InputError(f"{folder} already holds a model. Choose another output_dir, or resume.")
        return str(wanted) if wanted else None

    def _start_anew(self, policy: Policy) -> None:
        self._adopt(policy)
        self.model = self.model_wrapped = (
            policy.to(self.args.device) if self.place_model_on_device else policy
        )
        self.optimizer = self.lr_scheduler = None

    def _training_conditions(self) -> ExitStack:
        args, stack = self.args, ExitStack()
        is_sharded = self.is_deepspeed_enabled and self.accelerator.state.deepspeed_plugin.zero_stage == 3
        stack.enter_context(self.policy.using(revisits_clips=True, in_lockstep=is_sharded, **args.usage))
        # Under ZeRO-3, a process that alone computed a layer again would wait for the others' shards.
        if args.device.type == "cpu" and not is_sharded:
            room = room_for_activations(sum(weight.nbytes for weight in self.policy.parameters()))
            stack.enter_context(self.policy.using(activation_bytes=room))
        # PEFT would copy each adapter's input to float32, only for mixed precision to copy it back.
        stack.enter_context(disable_input_dtype_casting(self.policy, active=args.bf16))
        # fp16 training overflows by design, and skips those steps itself.
        for weight in () if args.fp16 else self.policy.parameters():
            if weight.requires_grad:
                stack.enter_context(weight.register_hook(_refuse_non_finite))
        return stack

    def _finish(self) -> None:
        self.accelerator.wait_for_everyone()
        self._load_weights(self.output.path / self.policy.weights_file)
        if self.args.should_save:
            self.state.save_to_json(str(self.output.file(TRAINER_STATE)))
            has_learnt = self.selection.best.step > 0
            self.summary().write(
                self.output, self._seen_takes() if has_learnt else self.policy.lineage.seen_takes
            )
            logger.log(logging.INFO if has_learnt else logging.WARNING, self.selection.verdict())
            write_card(self.output)
        # Before the push, which may take longer than the other processes would wait.
        self.accelerator.wait_for_everyone()
        if self.args.should_save:
            self._publisher.push(self.output)

    def get_batch_samples(
        self, epoch_iterator: Iterator[Batch], num_batches: int, device: torch.device
    ) -> tuple[list[dict[str, Any]], torch.Tensor]:
        batches = [batch for _, batch in zip(range(num_batches), epoch_iterator, strict=False)]
        batches = self._with_current_evidence(batches)
        if device.type == "cpu":
            release_freed_memory()
        for batch in batches:
            self.policy.note_rows(batch.rows, batch.clips)
        with self._distorting():
            inputs = self._make_inputs([self._distorted(batch) for batch in batches])
        tokens = self._divisor(inputs)
        # The mean, not the sum, because gradients are averaged over processes too.
        return inputs, self._sum_over_processes(tokens)[0].to(device) / self.accelerator.num_processes

    def _divisor(self, inputs: list[dict[str, Any]]) -> float:
        """Of the summed loss, for this process's part of a step."""
        return sum(int(each["completions"].mask.sum()) for each in inputs)

    def _seed(self, clip_id: str, *purpose: str) -> int:
        """From the clip and the step alone, so that neither resuming nor more processes change a draw."""
        return seed_of(self.args.seed, self.state.global_step, clip_id, *purpose)

    def _distorting(self) -> AbstractContextManager:
        """The sampler and every step that scores its samples hear the same distortion."""
        step = self.state.global_step - self.state.global_step % self.args.steps_a_rollout
        distortion = Distortion(seed_of(self.args.seed, step, "features"), self.args.spec_augment_strength)
        return self.policy.using(distortion=distortion if self.args.spec_augment else None)

    def _distorted(self, batch: Batch) -> Batch:
        """Only the policy's input changes. The rows, and so the evidence, stay as they were."""
        clips = []
        for clip, row in zip(batch.clips, batch.rows, strict=True):
            if self.args.augment:
                clip = augment(clip, self._seed(row["id"], "augment"), self.policy.max_samples)
            clips.append(with_noise(clip, self.args.noise_ratios(), self._seed(row["id"], "noise")))
        return Batch(batch.rows, clips)

    def _scored(self, model: torch.nn.Module, inputs: dict[str, Any]) -> torch.Tensor:
        """Each token's log-probability. A given text may not fit a clip that was sped up, and is left out."""
        log_probs = model(inputs["batch"].clips, inputs["completions"]).log_probs
        is_unfit = log_probs.isneginf()
        if count := int(is_unfit.sum()):
            self._record("unfit_texts", count)
        return log_probs.masked_fill(is_unfit, 0.0)

    def compute_loss(
        self,
        model: torch.nn.Module,
        inputs: dict[str, Any],
        return_outputs: bool = False,
        num_items_in_batch: torch.Tensor | None = None,
    ) -> torch.Tensor:
        assert num_items_in_batch is not None
        with self._distorting():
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

    def summary(self) -> Run:
        """The content of run.json."""
        logged = [entry for entry in self.state.log_history if "loss" in entry]
        selection, policy = self.selection, self.policy
        stage = Stage(
            method=self.method,
            chosen_by=selection.metric,
            best_step=selection.best.step,
            helped=selection.helped,
            verdict=selection.verdict(),
            data=self.data_description | {"training_clips": len(self.train_dataset)},
            settings=self._settings() | ({"recipe_id": self.recipe_id} if self.recipe_id else {}),
            validation=[
                {"step": entry.step, **entry.metrics, "rejected": entry.rejected}
                for entry in selection.history
            ],
            curves=[
                {name: entry[name] for name in ("step", *_CURVES) if name in entry}
                for entry in logged[:: len(logged) // _POINTS_A_CURVE + 1]
            ],
        )
        base = Checkpoint(policy.model.name_or_path)
        return Run(
            policy.language,
            [*policy.lineage.stages, stage],
            stage.helped,
            base_model=None if policy.has_adapter else policy.lineage.origin,
            base_weights=base.weights_fingerprint() if policy.has_adapter and base.name else None,
        )

    def _settings(self) -> dict[str, Any]:
        args = self.args
        settings: dict[str, Any] = {"steps": self.state.global_step, "clips_a_step": args.clips_a_step}
        if self.policy.has_adapter:
            lora = self.policy.model.peft_config["default"]
            settings |= {"lora_r": lora.r, "lora_alpha": lora.lora_alpha}
        if args.spec_augment:
            settings |= self._arguments("spec_augment", "spec_augment_strength")
        if args.tempo:
            settings["tempo"] = args.tempo
        if args.snr:
            settings["snr"] = ", ".join(args.snr)
        return settings | self._arguments("learning_rate", "seed", "augment", "padding_stride")

    def _arguments(self, *names: str) -> dict[str, Any]:
        return {name: getattr(self.args, name) for name in names}

    def evaluate(
        self, eval_dataset: Dataset | None = None, ignore_keys: Any = None, metric_key_prefix: str = "eval"
    ) -> dict[str, float]:
        dataset = self.eval_dataset if eval_dataset is None else eval_dataset
        entry = self._validate(validation.select_validation(dataset, self.selection.metric))
        return self._report(entry, metric_key_prefix)

    def predict(
        self, test_dataset: Dataset, ignore_keys: Any = None, metric_key_prefix: str = "test"
    ) -> PredictionOutput:
        """`predictions` are the texts, `label_ids` any references, and `metrics` has the WER on those."""
        require_columns(test_dataset, ("id", "audio"), "The split to predict")
        heard = validation.transcribe(
            self.policy, test_dataset, self.args, self.accelerator.autocast, lambda *_: {}
        )
        figures = validation.error_figures(heard, test_dataset, self.policy.language, self.args)
        metrics = {f"{metric_key_prefix}_{name}": value for name, value in figures.items()}
        self.control = self.callback_handler.on_predict(self.args, self.state, self.control, metrics)
        references = list(test_dataset["text"]) if "text" in test_dataset.column_names else None
        return PredictionOutput([clip.text for clip in heard], references, metrics)

    def hyperparameter_search(self, *arguments: Any, **options: Any) -> None:
        raise InputError(
            "A search is not supported: make a trainer, with its own output_dir, for each trial."
        )

    def _validate(self, dataset: Dataset) -> Validation:
        heard = validation.transcribe(
            self.policy, dataset, self.args, self.accelerator.autocast, self._clip_metrics
        )
        metrics = validation.mean_figures(heard)
        metrics |= validation.error_figures(heard, dataset, self.policy.language, self.args)
        scores = validation.clip_scores(heard, dataset, self.policy.language, self.args)
        words = [clip.words for clip in heard]
        return Validation(self.state.global_step, metrics, words, scores=scores, wins_ties=self._wins_ties)

    def _validate_and_select(self) -> dict[str, float]:
        entry = self._validate(self.eval_dataset)
        if self.selection.add(entry):
            self.save_model()
        if self.selection.has_collapsed:
            self.control.should_training_stop = True
        return self._report(entry, "eval")

    def _is_best_so_far(self) -> bool:
        return self.selection.best.step == self.state.global_step

    def _report(self, entry: Validation, prefix: str) -> dict[str, float]:
        metrics = {f"{prefix}_{name}": value for name, value in entry.metrics.items()}
        self.log(dict(metrics))
        self.control = self.callback_handler.on_evaluate(self.args, self.state, self.control, metrics)
        return metrics

    def _own_sampler(self) -> torch.utils.data.Sampler | None:
        return ByLength(self) if self.args.train_sampling_strategy == "group_by_length" else None

    def _seen_takes(self) -> frozenset[str]:
        clips = self.train_dataset
        return self.policy.lineage.seen_takes.union(
            *(clips["fingerprints"] if "fingerprints" in clips.column_names else ())
        )

    def _own_state(self) -> dict[str, Any]:
        return {"validation": [asdict(entry) for entry in self.selection.history]}

    def _take_own_state(self, state: dict[str, Any]) -> None:
        self.selection.history[:] = [Validation(**entry) for entry in state["validation"]]

    def _save_own_state(self, folder: Path) -> None:
        if self.args.should_save:
            write_json(folder / CHECKPOINT_STATE, self._own_state())

    def _restore_own_state(self, folder: Path) -> None:
        self._take_own_state(read_json(folder / CHECKPOINT_STATE))

    def push_to_hub(self) -> str:
        """Send the finished adapter in `output_dir`, and nothing else. Gives the repository's address."""
        return push_run(Path(self.args.output_dir), self.args.destination(), self.args.hub_base_model)


def _refuse_non_finite(gradient: torch.Tensor) -> None:
    if not gradient.isfinite().all():
        raise FloatingPointError("A gradient is NaN or infinite.")
