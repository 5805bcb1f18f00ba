"""Reads lines of a recording's name, white space and its text."""

from pathlib import Path

from apgrpo_hf.errors import InputError
from apgrpo_hf.files.reading import read_text


def read_transcript_list(path: Path) -> dict[str, str]:
    texts: dict[str, str] = {}
    for number, line in enumerate(read_text(path).split("\n"), start=1):
        if line.strip():
            name, *words = line.split()
            if texts.setdefault(name, " ".join(words)) != " ".join(words):
                raise InputError(f"{path}, line {number}: a second transcript for {name}.")
    return texts
