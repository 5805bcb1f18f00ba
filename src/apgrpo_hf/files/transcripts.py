"""Reads the text file beside a recording, which must hold a person's words and nothing else."""

import re
from functools import lru_cache
from pathlib import Path

from apgrpo_hf.errors import InputError
from apgrpo_hf.files.outputs import DRAFTS, OutputFolder
from apgrpo_hf.files.reading import read_text
from apgrpo_hf.files.tables import is_missing_mark

UNEDITED_DRAFT = "its text file is a model's draft that nobody has edited"
_CLOCK = r"\d{1,2}:\d\d(?::\d\d)?(?:[.,]\d+)?"
_MARKUP = {
    "RTF": r"\A\s*\{\\rtf",
    "subtitles (SRT or WebVTT)": rf"\A\s*WEBVTT|{_CLOCK}\s*-->",
    "Audacity's labels": r"^\d+[.,]\d+\t\d+[.,]\d+(\t|$)",
    "a Praat TextGrid": r"\A\s*File type = ",
    "CHAT": r"^@(Begin|UTF8|Participants)\b|^\*[A-Z0-9]{3,}:\t",
    "HTML or XML": r"(?i:\A\s*<(\?xml|!doctype|html|p\b|div\b))",
    "JSON": r'\A\s*(\[\s*)?\{\s*"[^"\n]*"\s*:',
    "lines with time stamps": rf"^\s*[\[(]{_CLOCK}(\s*-+>?\s*{_CLOCK})?[\])]|^\s*\d+:\d\d:\d\d",
    "speakers' names and times": rf"^Speaker \d+\s+{_CLOCK}",
}


def read_transcript(path: Path) -> str:
    text = read_text(path)
    if name := markup_in(text):
        raise InputError(f"{path} holds {name}, not a plain transcript. Save only the spoken words in it.")
    return "" if is_missing_mark(text) else text


def markup_in(text: str) -> str | None:
    return next((name for name, pattern in _MARKUP.items() if re.search(pattern, text, re.MULTILINE)), None)


class Drafts:
    """Knows the text files that `apgrpo transcribe` wrote, and that nobody has edited since."""

    def __init__(self) -> None:
        self._in = lru_cache(maxsize=None)(lambda folder: OutputFolder(folder, DRAFTS).unedited())

    def __contains__(self, path: Path) -> bool:
        return path.name in self._in(path.parent)
