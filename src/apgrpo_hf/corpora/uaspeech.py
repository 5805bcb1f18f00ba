"""UASpeech: single words by people with cerebral palsy, and controls (Kim et al., 2008)."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from apgrpo_hf.corpora.files import chosen_microphones, enclosing, list_files, recordings
from apgrpo_hf.corpora.records import CONTROL, WORD, Corpus, Problems, Record
from apgrpo_hf.corpora.splits import refuse_fold, tested_speaker, validate_on_takes
from apgrpo_hf.errors import InputError
from apgrpo_hf.files.reading import read_text
from apgrpo_hf.files.tables import cell_text, read_sheets

_NAME = re.compile(r"(?P<speaker>C?[FM]\d\d)_(?P<block>B[123])_(?P<code>[A-Z]+\d*)_(?P<microphone>M\d)")
_VERSIONS = ("noisereduce", "original", "normalized")
_MICROPHONES = ("M1", "M2", "M3", "M4", "M5", "M6", "M7", "M8")
_INTELLIGIBILITY = {
    "very low": ("M04", "F03", "M12", "M01"),
    "low": ("M07", "F02", "M16"),
    "mid": ("M05", "M11", "F04"),
    "high": ("M09", "M14", "M10", "M08", "F05"),
}
_SEVERITY = {name: f"{level} intelligibility" for level, names in _INTELLIGIBILITY.items() for name in names}
Words = dict[tuple[str | None, str], tuple[str, Path]]
"""From a speaker (None for anyone) and a prompt's code to its word, and the file that gives it."""


def read(
    source: Path,
    problems: Problems,
    *,
    microphones: Sequence[str] = ("M5",),
    audio_version: str | None = None,
) -> list[Record]:
    wanted = chosen_microphones(microphones, _MICROPHONES)
    files = list_files(source)
    named = {
        path: found for path in recordings(files, problems) if (found := _NAME.fullmatch(path.stem.upper()))
    }
    if not named:
        raise InputError(f"{source} holds no UASpeech recording, such as F02_B1_C1_M5.wav.")
    version = _choose_version(source, set(map(_version, named)), audio_version)
    words = _read_words([*files, *_files_beside_audio(source)])

    records = []
    for path, found in named.items():
        if _version(path) != version:
            problems.skip(path, "another version of the audio")
        elif found["microphone"] not in wanted:
            problems.skip(path, "another microphone")
        else:
            speaker = found["speaker"]
            record = Record(found[0], found[0].rpartition("_")[0], speaker, path, kind=WORD)
            record.condition = CONTROL if speaker[0] == "C" else "cerebral palsy"
            record.severity, record.microphone = _SEVERITY.get(speaker), found["microphone"]
            if entry := words.get((speaker, _prompt(found))) or words.get((None, _prompt(found))):
                record.text, record.companions = entry[0].lower(), (entry[1],)
            else:
                problems.keep_untranscribed(path, "in no word list")
            records.append(record)
    return records


def _version(path: Path) -> str:
    """The older release has one version, in no folder of its own."""
    return next((part.lower() for part in path.parts[-4:] if part.lower() in _VERSIONS), "original")


def _choose_version(source: Path, present: set[str], wanted: str | None) -> str:
    if wanted is not None and wanted.lower() not in present:
        raise InputError(f"{source} has no {wanted!r} audio, only {', '.join(sorted(present))}.")
    return wanted.lower() if wanted else min(present, key=_VERSIONS.index)


def _files_beside_audio(source: Path) -> list[Path]:
    if (audio := enclosing(source, "audio", levels=4)) is None:
        return []
    folders = [
        path for path in audio.parent.iterdir() if path.name.lower() in ("mlf", "doc") and path.is_dir()
    ]
    return [path for folder in sorted(folders) for path in list_files(folder)]


def _prompt(found: re.Match[str]) -> str:
    """Only the uncommon words differ from block to block."""
    return f"{found['block']}_{found['code']}" if found["code"].startswith("UW") else found["code"]


def _read_words(files: list[Path]) -> Words:
    """A speaker's own MLF comes first, then the corpus's word list, then anyone else's MLF."""
    words: Words = {}
    for path in files:
        if path.name.lower() == "speaker_wordlist.xls":
            words |= {(None, prompt): (word, path) for prompt, word in _word_list(path)}
    for path in files:
        if path.name.lower().endswith("_word.mlf"):
            for name, word in re.findall(
                r'(\w+)\.lab"\s*\n\s*([^".\s][^\n]*)', read_text(path), re.IGNORECASE
            ):
                if found := _NAME.fullmatch(name.upper()):
                    words[found["speaker"], _prompt(found)] = (word.strip(), path)
                    words.setdefault((None, _prompt(found)), (word.strip(), path))
    return words


def _word_list(path: Path) -> Iterator[tuple[str, str]]:
    try:
        rows = [list(map(cell_text, cells)) for cells in read_sheets(path)["Word_filename"]]
        header = next(row for row in rows if "FILE NAME" in map(str.upper, row))
        code, word = ([cell.upper() for cell in header].index(name) for name in ("FILE NAME", "WORD"))
    except (KeyError, StopIteration, ValueError, IndexError) as error:
        raise InputError(f"{path}: no sheet Word_filename with the columns WORD and FILE NAME.") from error
    return ((row[code].upper(), row[word]) for row in rows if row[code] and row[word])


def _blocks(records: list[Record], fold: str | None, seed: int) -> None:
    refuse_fold(fold)
    for record in records:
        record.split = "test" if "_B2_" in record.id else "train"
    validate_on_takes(records, seed)


def _leave_one_speaker_out(records: list[Record], fold: str | None, seed: int) -> None:
    tested = tested_speaker(records, fold)
    for record in records:
        record.split = "test" if record.speaker == tested else "train"
    validate_on_takes(records, seed)


CORPUS = Corpus(
    read, {"blocks": _blocks, "leave-one-speaker-out": _leave_one_speaker_out}, names_its_takes=True
)
