"""A run: the folder that training leaves, and what its run.json says."""

import hashlib
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from apgrpo_hf.errors import InputError
from apgrpo_hf.files.outputs import Contents, OutputFolder
from apgrpo_hf.files.reading import holds, read_json
from apgrpo_hf.files.writing import write_json
from apgrpo_hf.models.checkpoint import (
    ADAPTER_CONFIG,
    ADAPTER_WEIGHTS,
    CODEBOOK_SETTINGS,
    CODEBOOK_WEIGHTS,
    LOCAL_MODEL,
    MODEL_CONFIG,
    MODEL_WEIGHTS,
    Checkpoint,
)

FORMAT_VERSION = 1
SUMMARY, SEEN_TAKES, SETTINGS, CARD = "run.json", "seen_takes.json", "settings.json", "README.md"
TRAINER_STATE, CHECKPOINT_STATE = "trainer_state.json", "speech_trainer_state.json"
COMPLETIONS = "completions"
CHOOSER_NAMES = {"reward": "reward", "wer": "WER", "ras": "RAS"}
FEATURES = "preprocessor_config.json"
PROCESSOR_FILES = (
    *(FEATURES, "processor_config.json", "video_preprocessor_config.json"),
    *("chat_template.json", "chat_template.jinja", "normalizer.json"),
)
_VOCABULARY_FILES = (
    *("tokenizer.json", "tokenizer_config.json", "vocab.json", "added_tokens.json"),
    *("special_tokens_map.json", "tekken.json", CODEBOOK_SETTINGS, CODEBOOK_WEIGHTS),
)
_ADAPTER_FILES = (ADAPTER_CONFIG, ADAPTER_WEIGHTS)
_WHOLE_MODEL_FILES = (MODEL_CONFIG, "generation_config.json", MODEL_WEIGHTS, *PROCESSOR_FILES)
_RECORDS = (SUMMARY, SEEN_TAKES, SETTINGS, TRAINER_STATE)
_TITLES = {
    "none": "No training",
    "self-training": "Self-training",
    "placeholders": "Placeholder supervision",
    "grpo": "AP-GRPO",
}
_OUTCOME = ("method", "chosen_by", "best_step", "helped", "verdict")


@dataclass(frozen=True)
class Stage:
    """One trainer's work."""

    method: str
    chosen_by: str
    best_step: int
    helped: bool | None
    verdict: str
    data: dict[str, Any]
    settings: dict[str, Any]
    validation: list[dict[str, Any]] = field(default_factory=list)
    curves: list[dict[str, float]] = field(default_factory=list)

    @property
    def title(self) -> str:
        """GRPO is AP-GRPO unless all its rewards are of the kind that needs transcripts."""
        if self.data.get("final_fit"):
            return "Final fit"
        if self.settings.get("supervised"):
            return f"{self.method.upper()} on {self.settings['rewards']}"
        return _TITLES.get(self.method, self.method.upper())


@dataclass(frozen=True)
class Run:
    language: str
    stages: list[Stage]
    """Those behind its starting model, then its own."""
    helped: bool | None
    base_model: str | None = None
    """What a whole model was fine-tuned from. An adapter's config says that itself."""
    base_weights: str | None = None
    """The fingerprint of an adapter's base model, if that is a folder."""

    @classmethod
    def read(cls, checkpoint: Checkpoint) -> Run | None:
        """None for a model that we did not train, or have not finished training."""
        if (path := checkpoint.find(SUMMARY)) is None:
            return None
        stored = read_json(path)
        try:
            if stored["format_version"] <= FORMAT_VERSION:
                stages = [Stage(**stage) for stage in stored["stages"]]
                optional = (stored.get(key) for key in ("base_model", "base_weights"))
                return cls(stored["language"], stages, stored["helped"], *optional)
        except (KeyError, TypeError) as error:
            raise InputError(f"{path} is damaged: {error!r}") from error
        raise InputError(f"{checkpoint.name} was made by a newer apgrpo-hf, and needs one to load.")

    def as_stored(self) -> dict[str, Any]:
        outcome = {key: getattr(self.stages[-1], key) for key in _OUTCOME}
        own = {key: value for key, value in asdict(self).items() if value is not None or key == "helped"}
        return {"format_version": FORMAT_VERSION} | outcome | own

    def write(self, output: OutputFolder, seen_takes: frozenset[str]) -> None:
        """run.json marks a finished run, so it comes last."""
        write_json(output.file(SEEN_TAKES), sorted(seen_takes))
        write_json(output.file(SUMMARY), self.as_stored())


@dataclass(frozen=True)
class Lineage:
    """Where a model's weights come from, as far as is known."""

    origin: str
    """The model that the first stage of training started from."""
    names: frozenset[str] = frozenset()
    """The portable names of the model, of its base and of their origin."""
    stages: tuple[Stage, ...] = ()
    seen_takes: frozenset[str] = frozenset()
    """The fingerprints of the takes that any stage trained on."""
    language: str = "en"

    @classmethod
    def of(cls, checkpoint: Checkpoint) -> Lineage:
        base, run = checkpoint.base, Run.read(checkpoint)
        base_run = Run.read(base) if checkpoint.is_adapter else run
        origin = (run and run.base_model) or base.name
        names = (checkpoint.name, base.name, (base_run and base_run.base_model) or origin)
        return cls(
            origin,
            frozenset(Checkpoint(name).portable_name for name in names),
            tuple(run.stages if run else ()),
            seen_takes(checkpoint.name) | seen_takes(base.name),
            run.language if run else "en",
        )

    @property
    def experiment(self) -> str | None:
        """The same for runs that differ only in their seeds. None unless a recipe made every stage."""
        recipes = [stage.settings.get("recipe_id") for stage in self.stages]
        return "+".join(map(str, recipes)) if recipes and all(recipes) else None

    def includes(self, name: str, fingerprint: str) -> bool:
        """A model whose path was withheld is known by its fingerprint."""
        if name != LOCAL_MODEL:
            return name in self.names
        return any(
            each.is_local and each.fingerprint() == fingerprint for each in map(Checkpoint, self.names)
        )


def model_files(folder: Path) -> list[Path]:
    """The files that make a run's folder a model."""
    names: tuple[str, ...] = ()
    if (folder / ADAPTER_CONFIG).is_file():
        has_own_tokens = read_json(folder / ADAPTER_CONFIG).get("trainable_token_indices")
        names = (*_ADAPTER_FILES, FEATURES, *(_VOCABULARY_FILES if has_own_tokens else ()))
    elif (folder / MODEL_WEIGHTS).is_file():
        names = (*_WHOLE_MODEL_FILES, *_VOCABULARY_FILES)
    return [folder / name for name in names if (folder / name).is_file()]


def seen_takes(folder: str | Path) -> frozenset[str]:
    """The fingerprints of the takes that a run's folder was trained on, in any stage."""
    path = Path(folder, SEEN_TAKES)
    return frozenset(read_json(path) if path.is_file() else ())


def weights_digest(folder: str | Path) -> str | None:
    """Ties an evaluation to the weights that it measured. None for a model that is no local folder."""
    for path in (Path(folder, ADAPTER_WEIGHTS), Path(folder, MODEL_WEIGHTS)):
        if path.is_file():
            with path.open("rb") as file:
                return hashlib.file_digest(file, "sha256").hexdigest()[:16]
    return None


def last_whole_checkpoint(folder: Path) -> Path | None:
    """Trainer writes its state last, so a checkpoint cut short by a kill has none that parses."""
    steps = sorted(int(path.name[11:]) for path in folder.glob("checkpoint-*") if path.name[11:].isdecimal())
    for checkpoint in (folder / f"checkpoint-{step}" for step in reversed(steps)):
        try:
            read_json(checkpoint / TRAINER_STATE)
        except InputError:
            continue
        for weights in (ADAPTER_WEIGHTS, MODEL_WEIGHTS):
            if all((checkpoint / name).is_file() for name in (CHECKPOINT_STATE, weights, f"best_{weights}")):
                return checkpoint
    return None


def require_apart(output: Path, model: Checkpoint) -> None:
    """Replacing a run must never remove the weights that the new one starts from."""
    for folder in (Path(each.name).resolve() for each in (model, model.base) if each.is_local):
        if folder == output.resolve() or folder in output.resolve().glob("checkpoint-*"):
            raise InputError(f"{output} holds the model to start from. Choose another output folder.")


def _version_1_files(folder: Path) -> Iterator[str]:
    if (folder / SEEN_TAKES).is_file() or holds(folder / SETTINGS, '"launch"'):
        names = {path.name for path in model_files(folder)}
        yield from (*_RECORDS, ".draft", *(names - {FEATURES} if ADAPTER_CONFIG in names else names))
        yield from (path.parent.name for path in folder.glob(f"checkpoint-*/{CHECKPOINT_STATE}"))
        if holds(folder / CARD, "- apgrpo-hf"):
            yield CARD


RUN = Contents(
    "run",
    (*_RECORDS, *_ADAPTER_FILES, *_WHOLE_MODEL_FILES, *_VOCABULARY_FILES, COMPLETIONS, "checkpoint-[0-9]*"),
    _version_1_files,
)
