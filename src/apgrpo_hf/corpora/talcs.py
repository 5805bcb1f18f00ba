"""TALCS: lessons in Mandarin mixed with English (Li et al., 2022)."""

import unicodedata
from pathlib import Path

from apgrpo_hf.corpora.files import enclosing, list_files, recordings
from apgrpo_hf.corpora.records import Corpus, Problems, Record
from apgrpo_hf.corpora.splits import as_shipped, split_by_transcripts
from apgrpo_hf.corpora.transcript_lists import read_transcript_list
from apgrpo_hf.errors import InputError

_SPLIT_OF = {"train_set": "train", "dev_set": "validation", "test_set": "test"}
_LABELS = ("label.txt", "label")


def read(source: Path, problems: Problems) -> list[Record]:
    files = list_files(source)
    beside = sorted(audio.parent.iterdir()) if (audio := enclosing(source, "(cs_)?wav", levels=3)) else []
    labels = {
        path.parent: path for path in (*beside, *files) if path.name.lower() in _LABELS and path.is_file()
    }
    if not labels:
        raise InputError(f"{source} holds no TALCS label file, such as train_set/label.txt.")
    texts = {folder: read_transcript_list(path) for folder, path in labels.items()}

    records = []
    for path in recordings(files, problems):
        if (folder := next((each for each in path.parents if each in labels), None)) is None:
            problems.skip(path, "in no folder with a label file")
            continue
        name = f"{folder.name}/{path.stem}"
        record = Record(name, name, "unknown", path, split=_SPLIT_OF.get(folder.name.lower()))
        if path.stem in texts[folder]:
            # Its Latin letters are full-width, which no recogniser writes.
            record.text = unicodedata.normalize("NFKC", texts[folder][path.stem]).lower()
            record.companions = (labels[folder],)
        else:
            problems.keep_untranscribed(path, "not in the label file")
        records.append(record)
    return records


def _official(records: list[Record], fold: str | None, seed: int) -> None:
    """The earlier release has no splits, and gets seeded ones."""
    as_shipped(records, fold, seed)
    if not any(record.split for record in records):
        split_by_transcripts(records, seed)


CORPUS = Corpus(read, {"official": _official}, names_its_takes=True, language="zh")
