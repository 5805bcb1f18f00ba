"""LibriSpeech: audiobooks read by typical speakers (Panayotov et al., 2015)."""

import re
from pathlib import Path

from apgrpo_hf.corpora.files import list_files, recordings
from apgrpo_hf.corpora.records import Corpus, Problems, Record
from apgrpo_hf.corpora.splits import as_shipped
from apgrpo_hf.corpora.transcript_lists import read_transcript_list
from apgrpo_hf.errors import InputError

_NAME = re.compile(r"(\d+)-(\d+)-\d+")
_SUBSET = re.compile(r"(train|dev|test)-(clean|other)(-\d+)?", re.IGNORECASE)
_SPLIT_OF = {"train": "train", "dev": "validation", "test": "test"}


def read(source: Path, problems: Problems, *, subsets: list[str] | None = None) -> list[Record]:
    files = list_files(source)
    named = {path: found for path in recordings(files, problems) if (found := _NAME.fullmatch(path.stem))}
    if not named:
        raise InputError(f"{source} holds no LibriSpeech recording, such as 1688-142285-0000.flac.")
    present = {_subset(path) for path in named}
    wanted = set(map(str.lower, subsets or present))
    if absent := sorted(wanted - present):
        raise InputError(f"{source} has no subset {absent[0]}, only {', '.join(sorted(present))}.")
    texts = {
        name: (text, path)
        for path in files
        if path.name.lower().endswith(".trans.txt")
        for name, text in read_transcript_list(path).items()
    }

    records = []
    for path, found in named.items():
        if (subset := _subset(path)) not in wanted:
            problems.skip(path, "another subset")
            continue
        record = Record(found[0], found[0], found[1], path, split=_SPLIT_OF[subset.split("-")[0]])
        if entry := texts.get(found[0]):
            # Trained on capitals, a model would spend its steps on a spelling that no metric sees.
            record.text, record.companions = entry[0].lower(), (entry[1],)
        else:
            problems.keep_untranscribed(path, "in no .trans.txt")
        records.append(record)
    return records


def _subset(path: Path) -> str:
    if subset := next((part for part in reversed(path.parts) if _SUBSET.fullmatch(part)), None):
        return subset.lower()
    raise InputError(f"{path} lies in no folder named for its subset, such as train-clean-100 or test-other.")


CORPUS = Corpus(read, {"official": as_shipped}, names_its_takes=True)
