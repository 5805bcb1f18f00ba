"""Reads a list of the names and set phrases that a speaker uses."""

from collections.abc import Iterable
from pathlib import Path

import regex

from apgrpo_hf.audio.decoding import SUFFIXES
from apgrpo_hf.errors import InputError
from apgrpo_hf.files.outputs import Contents, OutputFolder
from apgrpo_hf.files.reading import read_text
from apgrpo_hf.files.transcripts import read_transcript

PHRASES = "phrases.txt"
KEPT_PHRASES = Contents("phrase list")
MOST_PHRASES, MOST_WORDS = 5000, 20
_BULLET = regex.compile(r"^\s*(?:[-*•–]|\d+[.)])\s+")
# Quotes from a spreadsheet, and the marks that end a sentence or an item.
_AROUND = ' "“”.,!?'


def read_phrases(path: Path) -> list[str]:
    """One a line, or between tabs or semicolons, or as one line with commas. `#` opens a comment line."""
    lines = [line for line in read_transcript(path).splitlines() if line.strip()[:1] not in ("", "#")]
    separators = "[\t;,]" if len(lines) == 1 and lines[0].count(",") > 1 else "[\t;]"
    return _checked((part for line in lines for part in regex.split(separators, _BULLET.sub("", line))), path)


def chosen_phrases(given: str | Path | Iterable[str] | None, folder: Path) -> list[str]:
    """Those given, as a file or a list, or else the folder's own."""
    given = phrases_file(folder) or () if given is None else given
    return read_phrases(Path(given)) if isinstance(given, str | Path) else _checked(given, "The list")


def _checked(phrases: Iterable[str], source: Path | str) -> list[str]:
    tidy = (" ".join(phrase.split()).strip(_AROUND) for phrase in phrases)
    distinct = list(dict.fromkeys(phrase for phrase in tidy if any(map(str.isalnum, phrase))))
    if len(distinct) > MOST_PHRASES:
        raise InputError(f"{source} has {len(distinct)} phrases, and the most is {MOST_PHRASES}.")
    if long := next((phrase for phrase in distinct if len(phrase.split()) > MOST_WORDS), None):
        raise InputError(f"{source}: {long[:40]!r}… has over {MOST_WORDS} words. Give one phrase a line.")
    return distinct


def phrases_file(folder: Path) -> Path | None:
    """Of a folder of recordings, or of a run. Beside a recording of that name, it is a transcript."""
    named = {path.name.lower(): path for path in sorted(folder.glob("[Pp][Hh][Rr][Aa][Ss][Ee][Ss].*"))}
    if any(name.endswith(SUFFIXES) for name in named):
        return None
    # Notepad adds the suffix a second time.
    return named.get(PHRASES) or named.get(f"{PHRASES}.txt")


def phrases_to_keep(recordings: Path, run: Path) -> Path | None:
    """The list that `run` is to have: that of the recordings, or one that a person keeps in the run."""
    given, kept = phrases_file(recordings), phrases_file(run)
    if kept and kept.name in OutputFolder(run, KEPT_PHRASES).unedited():
        kept = None
    lists = [read_phrases(path) for path in (given, kept) if path]
    if lists and lists[0] != lists[-1]:
        raise InputError(
            f"{given} and {kept} were both edited, and differ. Put all in the first, and delete the second."
        )
    return kept or given


def keep_phrases(source: Path | None, run: Path) -> None:
    with OutputFolder(run, KEPT_PHRASES).claimed(may_be_used=True) as output:
        if source is None:
            output.remove()
        elif source != phrases_file(run):
            output.write_editable(PHRASES, read_text(source))
