"""Facts about a checkpoint that need none of its weights in memory."""

import difflib
import hashlib
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from huggingface_hub import try_to_load_from_cache
from huggingface_hub.errors import HFValidationError
from safetensors import SafetensorError, safe_open
from transformers.utils import cached_file

from apgrpo_hf.errors import InputError
from apgrpo_hf.files.reading import read_json

ADAPTER_CONFIG, MODEL_CONFIG = "adapter_config.json", "config.json"
ADAPTER_WEIGHTS, MODEL_WEIGHTS = "adapter_model.safetensors", "model.safetensors"
CODEBOOK_SETTINGS, CODEBOOK_WEIGHTS = "codebook.json", "codebook.safetensors"
LOCAL_MODEL = "a local model"


@dataclass(frozen=True)
class Checkpoint:
    """A model or an adapter, in a folder or on the Hub."""

    name: str
    revision: str | None = None
    """A branch, tag or commit on the Hub."""

    @property
    def is_local(self) -> bool:
        return Path(self.name).is_dir()

    @cached_property
    def config_path(self) -> Path:
        cause = f"it has no {MODEL_CONFIG} or {ADAPTER_CONFIG}"
        if self.is_local and self.revision:
            raise InputError(f"{self.name} is a folder, so it has no revision {self.revision}.")
        for filename in (ADAPTER_CONFIG, MODEL_CONFIG):
            try:
                if found := cached_file(self.name, filename, revision=self.revision):
                    return Path(found)
            except (OSError, HFValidationError) as error:
                if not self.is_local:
                    cause = self._describe_absence(error)
        raise InputError(f"Cannot load the model {self.name}: {cause}")

    @property
    def commit(self) -> str | None:
        """That of its config on the Hub. Files asked for by it match, and once cached need no request."""
        return None if self.is_local else self.config_path.parent.name

    def _describe_absence(self, error: Exception) -> str:
        parent = Path(self.name).parent
        if isinstance(error, HFValidationError) or (parent.is_dir() and parent != Path()):
            beside = [path.name for path in parent.glob("*/")]
            close = difflib.get_close_matches(Path(self.name).name, beside, n=1)
            return "there is no such folder." + (f" Did you mean {parent / close[0]}?" if close else "")
        return f"there is no such folder, and the Hub lookup failed: {str(error).splitlines()[0]}"

    def require_whole_weights(self) -> None:
        """Of a folder. A file's header gives its length, so a cut one shows without being read."""
        if self.is_local and self.is_adapter and not any(Path(self.name).glob("adapter_model.*")):
            raise InputError(f"{Path(self.name, ADAPTER_WEIGHTS)} is missing.")
        for path in Path(self.name).glob("*model*.safetensors") if self.is_local else ():
            try:
                with safe_open(path, "np"):
                    pass
            except (SafetensorError, OSError) as error:
                raise InputError(f"{path} is damaged or cut short: {error}") from error

    def require(self) -> None:
        """Find a mistyped name now, and not when the weights are wanted."""
        _ = self.config

    @cached_property
    def config(self) -> dict[str, Any]:
        return read_json(self.config_path)

    @property
    def is_adapter(self) -> bool:
        return self.config_path.name == ADAPTER_CONFIG

    @cached_property
    def base(self) -> Checkpoint:
        """The model under an adapter; any other model is its own base."""
        if not self.is_adapter:
            return self
        return Checkpoint(self.config["base_model_name_or_path"], self.config.get("revision"))

    @property
    def portable_name(self) -> str:
        """A name that finds the same model from any working directory."""
        return str(Path(self.name).resolve()) if self.is_local else self.name

    @property
    def public_name(self) -> str:
        """A name that gives away no path."""
        return LOCAL_MODEL if self.is_local or Path(self.name).is_absolute() else self.name

    def find(self, filename: str) -> Path | None:
        """A file that it may or may not have."""
        with suppress(OSError, HFValidationError, InputError):
            if found := cached_file(self.name, filename, revision=self.commit):
                return Path(found)
        return None

    def load(self, kind: Any, **options: Any) -> Any:
        """Its config, tokenizer or processor, by the class's `from_pretrained`."""
        try:
            return kind.from_pretrained(self.name, revision=self.commit, **options)
        except (OSError, ValueError, ImportError) as error:
            raise InputError(f"{self.name} has no usable {kind.__name__}: {error}") from error

    def fingerprint(self) -> str:
        """Changes whenever the model does: the Hub commit, or a hash of a folder's model files."""
        return self.commit or self._digest(".safetensors", ".bin", ".json")

    def weights_fingerprint(self) -> str | None:
        """Of a folder's weights alone. None on the Hub, where a commit may change only the card."""
        return self._digest(".safetensors") if self.is_local else None

    def _digest(self, *suffixes: str) -> str:
        digest = hashlib.sha256()
        for path in sorted(Path(self.name).iterdir()):
            if path.suffix in suffixes:
                with path.open("rb") as file:
                    digest.update(hashlib.file_digest(file, "sha256").digest())
        return digest.hexdigest()[:40]


def is_at_hand(name: str) -> bool:
    """Whether a model, and any base of it, is in a folder or in the cache. It asks no one."""

    def find(filename: str) -> Path | None:
        with suppress(HFValidationError):
            found = Path(name, filename) if Path(name).is_dir() else try_to_load_from_cache(name, filename)
            return Path(found) if isinstance(found, str | Path) and Path(found).is_file() else None
        return None

    if adapter := find(ADAPTER_CONFIG):
        return bool(find(ADAPTER_WEIGHTS)) and is_at_hand(read_json(adapter)["base_model_name_or_path"])
    return Path(name).is_dir() or all(map(find, (MODEL_CONFIG, MODEL_WEIGHTS, "tokenizer_config.json")))
