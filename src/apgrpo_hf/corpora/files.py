"""Finds recordings, and the transcripts that lie beside them."""

import os
from collections.abc import Iterable
from pathlib import Path

from apgrpo_hf.audio import SUFFIXES
from apgrpo_hf.corpora.records import Problems
from apgrpo_hf.errors import InputError
from apgrpo_hf.textfiles import read_text

_OTHER_MEDIA = (".aac", ".aif", ".aiff", ".amr", ".caf", ".m4a", ".mov", ".mp4", ".opus", ".webm", ".wma")


def list_files(root: Path) -> list[Path]:
    """Every file below `root`, through links too. Hidden files are the system's, not the user's."""
    if not root.is_dir():
        raise InputError(f"{root} is not a folder.")

    def refuse(error: OSError) -> None:
        raise InputError(f"{error.filename}: {error.strerror}")

    files: list[Path] = []
    visited = set()
    for folder, subfolders, names in os.walk(root, onerror=refuse, followlinks=True):
        visited.add(Path(folder).resolve())
        subfolders[:] = sorted(
            name for name in subfolders if name[0] != "." and Path(folder, name).resolve() not in visited
        )
        files += (Path(folder, name) for name in names if name[0] != ".")
    return sorted(files)


def recordings(files: Iterable[Path], problems: Problems) -> list[Path]:
    found = []
    for path in files:
        if path.suffix.lower() in SUFFIXES:
            # Python holds a name's undecodable bytes as surrogates, which no id can store.
            if any("\ud800" <= character <= "\udfff" for character in str(path)):
                raise InputError(f"{os.fsencode(path)!r}: the name is not UTF-8. Rename it.")
            found.append(path)
        elif path.suffix.lower() in _OTHER_MEDIA:
            problems.skip(path, "not WAV, FLAC, MP3 or OGG")
    return found


def transcripts_beside(audio: list[Path], files: Iterable[Path], problems: Problems) -> dict[Path, str]:
    """The text in `clip.txt` or `clip.wav.txt`, in any letter case, for each recording that has one."""
    text_files = {path for path in files if path.suffix.lower() == ".txt"}
    by_folded_name = {str(path).casefold(): path for path in sorted(text_files)}
    exact = {path.with_suffix(".txt") for path in audio} & text_files
    found = {}
    for path in audio:
        if path.with_suffix(".txt") in exact:
            found[path] = path.with_suffix(".txt")
            continue
        for name in (str(path.with_suffix(".txt")), f"{path}.txt"):
            if (match := by_folded_name.get(name.casefold())) and match not in exact:
                found.setdefault(path, match)
    for orphan in sorted(text_files - set(found.values())):
        problems.skip(orphan, "text file that matches no recording")
    return {path: read_text(text_file) for path, text_file in found.items()}


def clip_id(path: Path, root: Path) -> str:
    return path.relative_to(root).with_suffix("").as_posix()
