"""`apgrpo tokenize`."""

from pathlib import Path

from apgrpo_hf.dataset.manifest import Manifest
from apgrpo_hf.dataset.writing import DATASET
from apgrpo_hf.files.outputs import OutputFolder
from apgrpo_hf.preparation.audio_tokens import store_tokens


def tokenize(codebook: str, folder: Path) -> None:
    Manifest.read(folder)
    with OutputFolder(folder, DATASET).claimed(may_be_used=True) as output:
        store_tokens(codebook, output)
