"""Finds recordings, and the transcripts that lie beside them."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

from apgrpo_hf.audio.decoding import SUFFIXES
from apgrpo_hf.corpora.records import Problems, piece_id
from apgrpo_hf.errors import InputError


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
    return found


def transcripts_beside(audio: list[Path], files: Iterable[Path], problems: Problems) -> dict[Path, Path]:
    """`clip.txt`, `clip.wav.txt` or Notepad's `clip.txt.txt`, for each recording that has one."""
    text_files = {path for path in files if path.suffix.lower() == ".txt"}
    by_folded_name = {folded(path): path for path in sorted(text_files)}
    exact = {path.with_suffix(".txt") for path in audio} & text_files
    found = {}
    for path in audio:
        if path.with_suffix(".txt") in exact:
            found[path] = path.with_suffix(".txt")
            continue
        for name in (path.with_suffix(".txt"), Path(f"{path}.txt"), Path(f"{path.with_suffix('.txt')}.txt")):
            if (match := by_folded_name.get(folded(name))) and match not in exact:
                found.setdefault(path, match)
    for orphan in sorted(text_files - set(found.values())):
        problems.skip(orphan, "text file that matches no recording")
    return found


def piece_file(recording: Path, start: float) -> Path:
    """Where the transcript of one piece of a recording lies."""
    return recording.with_name(f"{piece_id(recording.stem, start)}.txt")


def piece_files(audio: list[Path], files: Iterable[Path]) -> dict[Path, dict[int, Path]]:
    stems = {folded(path.with_suffix("")): path for path in audio}
    found: dict[Path, dict[int, Path]] = defaultdict(dict)
    for path in files:
        if match := re.fullmatch(r"(.+)@(\d{8,})\.txt", path.name, re.IGNORECASE):
            whole = stems.get(folded(path.with_name(match[1])))
            if whole and folded(path.with_suffix("")) not in stems:
                found[whole][int(match[2])] = path
    return dict(found)


def folded(path: Path) -> str:
    """A path as Windows and macOS compare it: in any letter case, with accents composed or not."""
    return unicodedata.normalize("NFC", os.path.normpath(path.absolute())).casefold()


def clip_id(path: Path, root: Path) -> str:
    return path.relative_to(root).with_suffix("").as_posix()


def enclosing(source: Path, pattern: str, levels: int = 2) -> Path | None:
    """`source` or a folder just above it, if its name matches: the user has pointed inside a corpus."""
    nearest = (source, *source.parents)[:levels]
    return next((path for path in nearest if re.fullmatch(pattern, path.name, re.IGNORECASE)), None)


def chosen_microphones(given: Sequence[str], known: Sequence[str]) -> set[str]:
    choices = {name.lower(): {name} for name in known} | {"all": set(known)}
    if unknown := [name for name in given if name.lower() not in choices]:
        raise InputError(f"There is no microphone {unknown[0]!r}. Choose among {', '.join(known)} and all.")
    return set().union(*(choices[name.lower()] for name in given))


class Namesakes:
    """Finds files by their stem, where a corpus keeps audio and text in trees of their own."""

    def __init__(self, files: Iterable[Path]) -> None:
        self._by_stem = defaultdict(list)
        for path in files:
            self._by_stem[_stem(path)].append(path)

    def pair(self, paths: Sequence[Path]) -> dict[Path, Path | None]:
        """Each path's namesake. Of several, the one whose folders are named most like its own."""
        claims = defaultdict(list)
        for path in paths:
            if found := self._by_stem.get(_stem(path)):
                claims[_closest(path, found)].append(path)
        winners = {_closest(namesake, rivals): namesake for namesake, rivals in claims.items()}
        return {path: winners.get(path) for path in paths}


def _stem(path: Path) -> str:
    return unicodedata.normalize("NFC", path.stem).casefold()


def _closest(path: Path, candidates: list[Path]) -> Path:
    def likeness(other: Path) -> tuple[int, bool]:
        shared = set(map(str.casefold, path.parent.parts)) & set(map(str.casefold, other.parent.parts))
        return len(shared), other.suffix.lower() in (".wav", ".flac")

    best, *rest = sorted(candidates, key=likeness, reverse=True)
    if rest and likeness(rest[0]) == likeness(best):
        raise InputError(f"{path} could belong to {best} or to {rest[0]}. Remove or rename one.")
    return best
