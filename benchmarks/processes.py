"""Times whole processes on real clips."""

import os
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

import soundfile

from apgrpo_hf.metrics import count_word_errors

APGRPO, PEERS = [sys.executable, "-m", "apgrpo_hf"], [sys.executable, Path(__file__).with_name("peers.py")]


class Finished(NamedTuple):
    seconds: float
    peak_gb: float
    lines: list

    def errors(self, references):
        return count_word_errors(references, [line.rpartition("\t")[2] for line in self.lines])

    def figures(self, references=None):
        found = {"seconds": round(self.seconds, 1), "peak_gb": round(self.peak_gb, 2)}
        if references is None:
            return found
        errors = self.errors(references)
        return found | {"wer": round(errors.wer, 4), "capped_wer": round(errors.capped_wer, 4)}


def timed(*command, **environment):
    began = time.monotonic()
    process = subprocess.Popen(
        list(map(str, command)), stdout=subprocess.PIPE, text=True, env=os.environ | environment
    )
    lines = process.stdout.read().splitlines()
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{command[:5]} failed.")
    return Finished(time.monotonic() - began, usage.ru_maxrss / 1e6, lines)


def as_files(clips, folder):
    """From each clip's text and samples, the texts and the WAV files."""
    folder.mkdir(parents=True, exist_ok=True)
    texts, paths = [], []
    for index, (text, samples) in enumerate(clips):
        soundfile.write(path := folder / f"{index:04}.wav", samples, 16_000)
        texts.append(text)
        paths.append(path)
    return texts, paths


def exported(model, folder, form, *flags):
    if not folder.exists():
        timed(*APGRPO, "export", model, folder, "--format", form, *flags)
    return folder
