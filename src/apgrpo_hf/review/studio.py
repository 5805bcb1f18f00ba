"""The sentences to read aloud, and the saving of each recording."""

import json
from collections import Counter
from collections.abc import Sequence
from itertools import chain, count, zip_longest
from pathlib import Path

import numpy as np

from apgrpo_hf.audio import decoding
from apgrpo_hf.corpora.folder import SPLIT_NAMES, gives_split_column
from apgrpo_hf.corpora.records import Record
from apgrpo_hf.files.reading import read_text
from apgrpo_hf.files.writing import write_private
from apgrpo_hf.review.sentences import SENTENCES

HOME = "recorded"


class Studio:
    def __init__(self, folder: Path, records: list[Record], phrases: Sequence[str], language: str) -> None:
        in_turn = zip_longest(phrases, SENTENCES if language == "en" else ())
        self._prompts = list(dict.fromkeys(filter(None, chain.from_iterable(in_turn))))
        self._times_read = Counter(record.text.strip() for record in records if record.text)
        # Where the folder gives its own splits, a recording without one would upset them.
        tops = sorted({record.path.relative_to(folder).parts[0] for record in records})
        is_by_folder = bool(tops) and all(top.lower() in SPLIT_NAMES for top in tops)
        training = next((top for top in tops if SPLIT_NAMES.get(top.lower()) == "train"), "train")
        self._home = folder / training / HOME if is_by_folder else folder / HOME
        self._needs_table = gives_split_column(folder)

    def prompt(self, after: str | None = None) -> str | None:
        """The next of those that have been read least often."""
        start = self._prompts.index(after) + 1 if after in self._prompts else 0
        others = self._prompts[start:] + self._prompts[: max(start - 1, 0)]
        return min(others or self._prompts, key=self._times_read.__getitem__, default=None)

    def keep(self, prompt: str, samples: np.ndarray) -> Path:
        self._home.mkdir(0o700, parents=True, exist_ok=True)
        taken = {path.stem for path in self._home.iterdir()}
        path = (
            self._home / f"{next(name for number in count(1) if (name := f'{number:04}') not in taken)}.flac"
        )
        # The text comes first, so that a kill never leaves the sound without it.
        write_private(path.with_suffix(".txt"), f"{prompt}\n".encode())
        write_private(path, decoding.to_flac(samples))
        if self._needs_table:
            table = self._home / "metadata.jsonl"
            rows = read_text(table) if table.exists() else ""
            write_private(table, f"{rows}{json.dumps({'file_name': path.name, 'split': 'train'})}\n".encode())
        self._times_read[prompt] += 1
        return path
