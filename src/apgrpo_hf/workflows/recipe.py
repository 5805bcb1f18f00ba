"""Reads a recipe and its command-line overrides into checked settings."""

import difflib
import json
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

import yaml
from transformers import HfArgumentParser

from apgrpo_hf.errors import InputError
from apgrpo_hf.resources import shipped_folder
from apgrpo_hf.textfiles import read_text
from apgrpo_hf.training.config import (
    SpeechGRPOConfig,
    SpeechPlaceholderConfig,
    SpeechPPOConfig,
    SpeechSelfTrainingConfig,
    SpeechSFTConfig,
)
from apgrpo_hf.training.grpo import SpeechGRPOTrainer
from apgrpo_hf.training.judge import JudgeConfig, JudgeTrainer
from apgrpo_hf.training.placeholders import SpeechPlaceholderTrainer
from apgrpo_hf.training.ppo import SpeechPPOTrainer
from apgrpo_hf.training.self_training import SpeechSelfTrainer
from apgrpo_hf.training.sft import SpeechSFTTrainer


@dataclass
class RunArguments:
    model_name_or_path: str = field(metadata={"help": "A Hub id, a model's folder, or a run to continue."})
    dataset_name: str = field(metadata={"help": "A folder made by `apgrpo prepare`."})
    method: str = "grpo"
    codebook: str | None = field(default=None, metadata={"help": "For a text model that does not hear yet."})
    clips: str = field(default="natural", metadata={"choices": ["natural", "pseudo-sentences", "all"]})
    dtype: str | None = field(default=None, metadata={"choices": ["float32", "bfloat16"]})
    use_peft: bool = field(default=True, metadata={"help": "False trains the model's own weights."})
    freeze_encoder: bool = field(default=False, metadata={"help": "Without LoRA, train only the decoder."})
    lora_r: int = 16
    lora_alpha: int = 32
    lora_dropout: float = 0.0
    lora_target_modules: list[str] = field(
        default_factory=lambda: ["decoder"], metadata={"help": "all, encoder, decoder, or module names."}
    )
    overwrite_output_dir: bool = False
    dry_run: bool = False
    cpu_threads: int | None = field(default=None, metadata={"help": "A process; all cores if unset."})

    def __post_init__(self) -> None:
        if self.use_peft and self.freeze_encoder and {"all", "encoder"} & set(self.lora_target_modules):
            raise InputError("freeze_encoder and lora_target_modules disagree about training the encoder.")
        if not self.use_peft and self.dtype == "bfloat16":
            raise InputError("Without LoRA, dtype must be float32: small steps would be lost to rounding.")
        if self.cpu_threads is not None and self.cpu_threads < 1:
            raise InputError("cpu_threads must be at least 1.")
        if self.lora_r < 1 or self.lora_alpha < 1 or not 0 <= self.lora_dropout < 1:
            raise InputError("lora_r and lora_alpha must be at least 1, and lora_dropout from 0 to below 1.")


@dataclass
class SFTRunArguments(RunArguments):
    extra_datasets: list[str] = field(default_factory=list, metadata={"help": "More to train on."})
    dataset_weights: list[float] | None = field(
        default=None, metadata={"help": "How often each is drawn from, dataset_name first; by size if unset."}
    )

    def __post_init__(self) -> None:
        weights, count = self.dataset_weights, 1 + len(self.extra_datasets)
        if weights is not None and (
            len(weights) != count or not all(0 < each < math.inf for each in weights)
        ):
            raise InputError(f"dataset_weights must be {count} numbers above 0, one for each dataset.")
        super().__post_init__()


@dataclass
class RLRunArguments(RunArguments):
    reward_funcs: list[str] = field(default_factory=lambda: ["default"])
    reward_settings: str = field(default="{}", metadata={"help": "JSON: each reward's options, by its name."})
    ctc_model: str | None = field(default=None, metadata={"help": "Refuse evidence from any other model."})
    anchor_model: str | None = field(default=None, metadata={"help": "Refuse evidence from any other model."})


@dataclass
class JudgeRunArguments:
    model_name_or_path: str = field(metadata={"help": "An NLI model, or a judge to continue."})
    dataset_name: str = field(metadata={"help": "A table with the columns reference, transcript and kept."})
    method: str = "judge"
    language: str = "en"
    held_out_share: float = field(default=0.25, metadata={"help": "Of the references, to measure AUC on."})
    dry_run: bool = False
    cpu_threads: int | None = None

    def __post_init__(self) -> None:
        if not 0 < self.held_out_share < 1:
            raise InputError(f"held_out_share must lie between 0 and 1, not {self.held_out_share}.")


@dataclass(frozen=True)
class Recipe:
    run: Any
    training: Any
    """Each of its method's class."""
    given: dict[str, Any]
    """The keys that the recipe and the overrides set, with their checked values."""


class Method(NamedTuple):
    run: type
    config: type
    trainer: type


METHODS = {
    "grpo": Method(RLRunArguments, SpeechGRPOConfig, SpeechGRPOTrainer),
    "sft": Method(SFTRunArguments, SpeechSFTConfig, SpeechSFTTrainer),
    "self-training": Method(RunArguments, SpeechSelfTrainingConfig, SpeechSelfTrainer),
    "placeholders": Method(SFTRunArguments, SpeechPlaceholderConfig, SpeechPlaceholderTrainer),
    "ppo": Method(RLRunArguments, SpeechPPOConfig, SpeechPPOTrainer),
    "judge": Method(JudgeRunArguments, JudgeConfig, JudgeTrainer),
}


class _Parser(HfArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(message)


class _RecipeLoader(yaml.SafeLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        keys = [key.value for key, _ in node.value]
        if twice := [key for key in keys if keys.count(key) > 1]:
            raise yaml.YAMLError(f"the key `{twice[0]}` is given twice")
        return super().construct_mapping(node, deep)


def shipped_recipes() -> dict[str, Path]:
    root = shipped_folder("recipes")
    paths = (path for path in sorted(root.rglob("*.yaml")) if path.parent.name != "accelerate_configs")
    return {path.relative_to(root).with_suffix("").as_posix(): path for path in paths}


def _find(name: str, beside: Path | None) -> Path:
    """A path, or a shipped recipe's name. What a recipe extends is first sought in a copy of recipes/."""
    shipped = shipped_recipes()
    own = [Path(name)] if beside is None else [beside.parent / name, beside.parent.parent / f"{name}.yaml"]
    if path := next(
        filter(Path.is_file, own), shipped.get(name.removeprefix("recipes/").removesuffix(".yaml"))
    ):
        return path.resolve()
    raise InputError(
        f"{beside or '--config'}: {name} is neither a file nor one of the recipes {', '.join(shipped)}."
    )


def read_recipe(name: str, extended_by: tuple[Path, ...] = ()) -> dict[str, Any]:
    path = _find(name, extended_by[-1] if extended_by else None)
    if path in extended_by:
        raise InputError(f"{path} extends itself.")
    try:
        values = yaml.load(read_text(path), _RecipeLoader)
    except yaml.YAMLError as error:
        raise InputError(f"{path}: not valid YAML: {error}") from error
    if not isinstance(values, dict):
        raise InputError(f"{path}: a recipe is lines of `key: value`.")
    inherited: dict[str, Any] = {}
    for base in _words(values.pop("extends")) if "extends" in values else []:
        inherited |= read_recipe(base, (*extended_by, path))
    return inherited | values


def parse_overrides(arguments: Sequence[str]) -> dict[str, Any]:
    """`--key value…`, `--key=value`, or a bare `--key` for true."""
    overrides: dict[str, list[str]] = {}
    values: list[str] | None = None
    for argument in arguments:
        if flag := re.fullmatch(r"--([\w-]+)(?:=(.*))?", argument, re.DOTALL):
            values = overrides[flag[1].replace("-", "_")] = [] if flag[2] is None else [flag[2]]
        elif values is None:
            raise InputError(f"Expected --key before {argument!r}.")
        else:
            values.append(argument)
    return {key: values or True for key, values in overrides.items()}


def load_recipe(names: str | Sequence[str], overrides: dict[str, Any]) -> Recipe:
    """Of several recipes, each overrides those before it."""
    names = [names] if isinstance(names, str) else names
    name = " + ".join(names)
    values = {key: value for each in names for key, value in read_recipe(each).items()} | overrides
    method = _words(values.get("method", "grpo"))[0]
    if method not in METHODS:
        raise InputError(f"{name}: method must be {' or '.join(METHODS)}, not {method!r}.")
    known = [each.name for kind in METHODS[method][:2] for each in fields(kind) if each.init]
    for key in values:
        if key not in known:
            close = difflib.get_close_matches(str(key).lower(), known, n=1)
            hint = f" Did you mean `{close[0]}`?" if close else ""
            origin = "The command line" if key in overrides else name
            raise InputError(f"{origin}: unknown key `{key}` for the method {method}.{hint}")
    if values.get("output_dir") is None:
        raise InputError(f"{name}: output_dir is not set.")
    dataset = Path(_words(values.get("dataset_name", ""))[0]).resolve().name
    for key in values.keys() & {"output_dir", "model_name_or_path"}:
        values[key] = values[key] and [word.replace("{dataset}", dataset) for word in _words(values[key])]

    # Passed as arguments, the recipe's values get the same type checks as the command line's.
    values = {key: value for key, value in values.items() if value is not None}
    arguments = [word for key, value in values.items() for word in _as_arguments(key, value)]
    parser = _Parser(METHODS[method][:2], allow_abbrev=False)
    try:
        run, training = parser.parse_args_into_dataclasses(arguments, look_for_args_file=False)
    except ValueError as error:
        raise InputError(f"{name}: {error}") from error
    checked = vars(parser.parse_args(arguments))
    return Recipe(run, training, {key: checked[key] for key in values})


def _words(value: Any) -> list[str]:
    if isinstance(value, dict):
        return [json.dumps(value)]
    return [str(item) for item in value] if isinstance(value, list) and value else [str(value)]


def _as_arguments(key: str, value: Any) -> list[str]:
    words = _words(value)
    # Joined by "=", a value that starts with a dash is not taken for a key.
    return [f"--{key}={words[0]}"] if len(words) == 1 else [f"--{key}", *words]
