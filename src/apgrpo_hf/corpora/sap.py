"""The Speech Accessibility Project's corpus."""

import json
import re
from collections.abc import Iterator
from pathlib import Path

from apgrpo_hf.corpora.files import list_files, recordings
from apgrpo_hf.corpora.records import Corpus, Problems, Record
from apgrpo_hf.corpora.splits import BY_PARTICIPANT
from apgrpo_hf.errors import InputError
from apgrpo_hf.files.reading import read_text
from apgrpo_hf.text.placeholder import UNKNOWN_WORD

# A prompt's opening bracket may be missing, and a tilde marks a letter that is said by its name.
_NOT_SPEECH = re.compile(r"^\s*#\w+|\[[^\]]*\]|^[^\[]*\]|~")
_UNKNOWN_WORDS = re.compile(r"\{\s*(?:w\s*:\D*?(\d*)\s*|u\s*:[^}]*| )\}", re.IGNORECASE)
_MOST_UNKNOWN_WORDS = 100
_TAGGED = re.compile(r"[({]\s*\w+\s*:([^(){}]*)[)}]")
_DISFLUENCY = re.compile(r"\([^()]*\)")


def references(transcript: str) -> tuple[str, str]:
    """With disfluencies, and without. Each word that the transcriber could not make out is `<unk>`."""

    def unknown(found: re.Match[str]) -> str:
        count = 1 if found[1] is None else int(found[1] or 0)
        return f" {UNKNOWN_WORD} " * min(count, _MOST_UNKNOWN_WORDS)

    spoken = _TAGGED.sub(r"\1", _UNKNOWN_WORDS.sub(unknown, _NOT_SPEECH.sub(" ", transcript)))
    verbatim, fluent = (re.sub(r"[(){}]", " ", text) for text in (spoken, _DISFLUENCY.sub(" ", spoken)))
    return " ".join(verbatim.split()), " ".join(fluent.split())


def read(source: Path, problems: Problems) -> list[Record]:
    files = list_files(source)
    lists = [path for path in files if path.name.casefold() == f"{path.parent.name}.json".casefold()]
    if not lists:
        raise InputError(f"{source} holds no speaker's list, such as Train/SPEAKER/SPEAKER.json.")
    audio = {(path.parent, path.name.casefold()): path for path in recordings(files, problems)}
    records: dict[Path, Record] = {}
    for listing in lists:
        split = "test" if listing.parents[1].name.lower() in ("dev", "test") else None
        for name, transcript, etiology in _entries(listing):
            if (path := audio.get((listing.parent, name.casefold()))) is None:
                problems.skip(listing.parent / name, "listed, but not there")
                continue
            record = Record(path.stem, path.stem, listing.stem, path, split=split, companions=(listing,))
            record.condition = etiology
            if transcript is not None:
                record.verbatim, record.text = references(transcript)
            first = records.setdefault(path, record)
            if first.text is None:
                records[path] = record
            elif transcript is not None and first.verbatim != record.verbatim:
                problems.skip(path, "listed again with another transcript", "the later entry")
    for path in audio.values():
        if path not in records:
            problems.skip(path, "in no speaker's list")
        elif records[path].text is None:
            problems.keep_untranscribed(path, "listed without a transcript")
    return list(records.values())


def _entries(listing: Path) -> Iterator[tuple[str, str | None, str | None]]:
    text = read_text(listing)
    try:
        speaker = json.loads(text)
        for entry in speaker["Files"]:
            transcript, etiology = (entry.get("Prompt") or {}).get("Transcript"), speaker.get("Etiology")
            yield entry["Filename"].strip(), transcript and transcript.strip(), etiology and etiology.strip()
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{listing} is not a speaker's list of `Files`: {error!r}") from error


CORPUS = Corpus(read, BY_PARTICIPANT, names_its_takes=True)
