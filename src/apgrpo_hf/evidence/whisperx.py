"""Aligns with WhisperX, which pins older versions of Python, torch and the Hub client and so runs apart."""

import json
import logging
import os
import shutil
import subprocess
from base64 import b64encode
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from apgrpo_hf.dataset.columns import HeardWord, unaligned
from apgrpo_hf.errors import InputError
from apgrpo_hf.files.outputs import Contents, OutputFolder
from apgrpo_hf.spelling.words import voiceable_words

VERSION = "3.8.6"
_PYTHONS = ("3.13", "3.12", "3.11", "3.10")
_INSTALLED = f"whisperx-{VERSION}-installed"
_WORKER = Path(__file__).with_name("whisperx_worker.py")
logger = logging.getLogger(__name__)


def environment() -> Path:
    return Path(os.environ.get("APGRPO_WHISPERX") or Path.home() / ".cache" / "apgrpo-hf" / "whisperx")


def _python() -> Path:
    return environment() / ("Scripts/python.exe" if os.name == "nt" else "bin/python")


def _suitable_python(given: str | None) -> str:
    """Each is asked, since a version manager puts names on the path that do not run."""
    asking = ["-I", "-c", "import sys; print(*sys.version_info[:2], sep='.')"]
    for program in filter(None, map(shutil.which, [given] if given else [f"python{v}" for v in _PYTHONS])):
        if subprocess.run([program, *asking], capture_output=True, text=True).stdout.strip() in _PYTHONS:
            return program
    raise InputError(
        f"WhisperX {VERSION} needs Python {_PYTHONS[-1]} to {_PYTHONS[0]}, and "
        f"{f'{given} is not one' if given else 'none is on the path'}. Name one with --python."
    )


def install(python: str | None = None) -> Path:
    folder = environment()
    if not (folder / "pyvenv.cfg").exists():
        OutputFolder(folder, Contents("environment")).require_unused("set APGRPO_WHISPERX to one")
    python = _suitable_python(python)
    logger.info("Installing WhisperX %s into %s. It takes about 7 GB.", VERSION, folder)
    steps: dict[str, list[str | Path]] = {
        "make the environment": [python, "-m", "venv", folder],
        "install WhisperX": [_python(), "-I", "-m", "pip", "install", "--no-compile", f"whisperx=={VERSION}"],
    }
    for purpose, command in steps.items():
        if subprocess.run(command, stdout=2, check=False).returncode:
            raise InputError(f"Could not {purpose}: see the messages above.")
    (folder / _INSTALLED).touch()
    return folder


def require_installed() -> None:
    if not (environment() / _INSTALLED).exists():
        raise InputError(f"WhisperX {VERSION} is not in {environment()}. Run `apgrpo install-whisperx`.")


class WhisperXAligner:
    """`model` is a CTC model of letters, or None for WhisperX's own choice for the language."""

    def __init__(self, model: str | None, language: str) -> None:
        require_installed()
        self._language = language
        self._process = subprocess.Popen(
            [_python(), "-I", _WORKER, language, model or ""],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def __call__(self, words: Sequence[tuple[str, float]], samples: np.ndarray) -> list[HeardWord]:
        # WhisperX gives punctuation and digits a frame each, so it gets the words as they are said.
        spoken = [voiceable_words(text, self._language) for text, _ in words]
        timings = iter(self._ask([word for parts in spoken for word in parts], samples))
        heard = unaligned(words)
        for entry, parts in zip(heard, spoken, strict=True):
            found = [next(timings) for _ in parts]
            if found and None not in found:
                entry["start"], entry["end"] = found[0][0], found[-1][1]
                entry["ctc_confidence"] = min(timing[2] for timing in found)
        return heard

    def _ask(self, words: list[str], samples: np.ndarray) -> list:
        if not words:
            return []
        assert self._process.stdin is not None and self._process.stdout is not None
        request = {"words": words, "audio": b64encode(samples.astype(np.float32).tobytes()).decode()}
        with suppress(BrokenPipeError):
            print(json.dumps(request), file=self._process.stdin, flush=True)
        if not (reply := self._process.stdout.readline()):
            raise InputError("WhisperX stopped: see the messages above.")
        return json.loads(reply)

    def close(self) -> None:
        self._process.kill()
        self._process.communicate()
