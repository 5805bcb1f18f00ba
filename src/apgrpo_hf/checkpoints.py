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
RUN_SUMMARY = "run.json"
RUN_FORMAT_VERSION = 1
METHOD_NAMES = {"sft": "SFT", "grpo": "AP-GRPO"}
SEEN_TAKES = "seen_takes.json"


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


def read_config(name: str) -> dict[str, Any]:
    return json.loads(config_path(name).read_text(encoding="utf-8"))


def is_adapter(name: str) -> bool:
    return config_path(name).name == ADAPTER_CONFIG


def base_model(name: str) -> str:
    """The model under an adapter; any other model is its own base."""
    return read_config(name)["base_model_name_or_path"] if is_adapter(name) else name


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
    path = config_path(name).with_name(RUN_SUMMARY)
    if not Path(name).is_dir():
        with suppress(OSError):
            cached_file(name, RUN_SUMMARY)
    summary = json.loads(path.read_text(encoding="utf-8")) if path.is_file() else {}
    if summary.get("format_version", 0) > RUN_FORMAT_VERSION:
        raise InputError(f"{name} was made by a newer apgrpo-hf, and needs one to load.")
    return summary


def adapter_digest(name: str) -> str | None:
    """Ties an evaluation to the weights that it measured."""
    path = Path(name, ADAPTER_WEIGHTS)
    return hashlib.sha256(path.read_bytes()).hexdigest()[:16] if path.is_file() else None
