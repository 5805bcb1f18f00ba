"""Facts about a checkpoint that need none of its weights in memory."""

import hashlib
import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from huggingface_hub.errors import HFValidationError
from transformers.utils import cached_file

from apgrpo_hf.errors import InputError

ADAPTER_CONFIG = "adapter_config.json"
ADAPTER_WEIGHTS = "adapter_model.safetensors"
MODEL_WEIGHTS = "model.safetensors"
RUN_SUMMARY = "run.json"
RUN_FORMAT_VERSION = 1
METHOD_NAMES = {
    "sft": "SFT",
    "self-training": "Self-training",
    "placeholders": "Placeholder supervision",
    "grpo": "AP-GRPO",
    "ppo": "PPO",
}
CHOOSER_NAMES = {"reward": "reward", "wer": "WER", "ras": "RAS"}
SEEN_TAKES = "seen_takes.json"
CODEBOOK_SETTINGS, CODEBOOK_WEIGHTS = "codebook.json", "codebook.safetensors"
_VOCABULARY_FILES = ("tokenizer.json", "tokenizer_config.json", CODEBOOK_SETTINGS, CODEBOOK_WEIGHTS)
_WHOLE_MODEL_FILES = ("config.json", "generation_config.json", "processor_config.json", MODEL_WEIGHTS)


def config_path(name: str) -> Path:
    """The config of the adapter or model `name`, which is a folder or a Hub id."""
    cause = "it has no config.json or adapter_config.json"
    for filename in (ADAPTER_CONFIG, "config.json"):
        try:
            if found := cached_file(name, filename):
                return Path(found)
        except (OSError, HFValidationError) as error:
            if not Path(name).is_dir():
                cause = f"it is not a folder, and the Hub lookup failed: {str(error).splitlines()[0]}"
    raise InputError(f"Cannot load the model {name}: {cause}")


def find(name: str, filename: str) -> Path | None:
    """A file that the model `name` may or may not have."""
    with suppress(OSError):
        if found := cached_file(name, filename):
            return Path(found)
    return None


def model_files(folder: Path) -> list[Path]:
    """The files that make a run's folder a model."""
    names: tuple[str, ...] = ()
    if (folder / ADAPTER_CONFIG).is_file():
        has_own_tokens = read_config(str(folder)).get("trainable_token_indices")
        names = (ADAPTER_CONFIG, ADAPTER_WEIGHTS, *(_VOCABULARY_FILES if has_own_tokens else ()))
    elif (folder / MODEL_WEIGHTS).is_file():
        names = (*_WHOLE_MODEL_FILES, *_VOCABULARY_FILES)
    return [folder / name for name in names if (folder / name).is_file()]


def read_config(name: str) -> dict[str, Any]:
    return json.loads(config_path(name).read_text(encoding="utf-8"))


def is_adapter(name: str) -> bool:
    return config_path(name).name == ADAPTER_CONFIG


def base_model(name: str) -> str:
    """The model under an adapter; any other model is its own base."""
    return read_config(name)["base_model_name_or_path"] if is_adapter(name) else name


def origin(name: str) -> str:
    """The model that was fine-tuned into `name`, by LoRA or whole."""
    return run_summary(name).get("base_model") or base_model(name)


def method_name(stage: dict[str, Any]) -> str:
    """GRPO is AP-GRPO unless all its rewards are of the kind that needs transcripts."""
    if stage["settings"].get("supervised"):
        return f"{stage['method'].upper()} on {stage['settings']['rewards']}"
    return METHOD_NAMES[stage["method"]]


def portable_name(name: str) -> str:
    """A name that finds the same model from any working directory."""
    return str(Path(name).resolve()) if Path(name).is_dir() else name


def revision(name: str) -> str:
    """Changes whenever the model does: the Hub commit, or a hash of a folder's model files."""
    if not Path(name).is_dir():
        return config_path(name).parent.name
    digest = hashlib.sha256()
    for path in sorted(Path(name).iterdir()):
        if path.suffix in (".safetensors", ".bin", ".json"):
            with path.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()[:40]


def seen_takes(name: str) -> set[str]:
    """The fingerprints of the takes that a run's folder was trained on, in any stage."""
    path = Path(name, SEEN_TAKES)
    return set(json.loads(path.read_text(encoding="utf-8"))) if path.is_file() else set()


def run_summary(name: str) -> dict[str, Any]:
    """Empty for a model that we did not train."""
    path = find(name, RUN_SUMMARY)
    summary = json.loads(path.read_text(encoding="utf-8")) if path else {}
    if summary.get("format_version", 0) > RUN_FORMAT_VERSION:
        raise InputError(f"{name} was made by a newer apgrpo-hf, and needs one to load.")
    return summary


def weights_digest(name: str) -> str | None:
    """Ties an evaluation to the weights that it measured. None for a model that is no local folder."""
    for path in (Path(name, ADAPTER_WEIGHTS), Path(name, MODEL_WEIGHTS)):
        if path.is_file():
            with path.open("rb") as file:
                return hashlib.file_digest(file, "sha256").hexdigest()[:16]
    return None
