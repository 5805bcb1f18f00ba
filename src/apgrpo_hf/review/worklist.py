"""A folder's clips that lack a transcript, in the order to offer them, and the saving of each answer."""

import logging
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

import numpy as np

from apgrpo_hf.audio import MAX_CLIP_SECONDS, decoding
from apgrpo_hf.audio.speech import holds_speech
from apgrpo_hf.corpora.files import piece_file
from apgrpo_hf.corpora.records import Problems, Record
from apgrpo_hf.corpora.screening import Screening, require_unique_ids
from apgrpo_hf.corpora.splits import shuffled
from apgrpo_hf.errors import InputError
from apgrpo_hf.evidence.journal import audio_key
from apgrpo_hf.files.outputs import DRAFTS, OutputFolder
from apgrpo_hf.files.reading import read_text
from apgrpo_hf.files.tables import is_missing_mark
from apgrpo_hf.files.transcripts import Drafts, markup_in, read_transcript
from apgrpo_hf.files.writing import write_private
from apgrpo_hf.inference.predicting import Prediction
from apgrpo_hf.metrics.normaliser import count_reference_words
from apgrpo_hf.review.order import doubt, next_clip
from apgrpo_hf.spelling.phrases import phrases_file
from apgrpo_hf.text.placeholder import GAP, between_placeholders

SKIPPED = ".apgrpo-skipped"
_MOST_AHEAD = 300

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Item:
    id: str
    flac: bytes
    text_file: Path


class Worklist:
    """`hear` gives a clip's draft."""

    def __init__(
        self, folder: Path, records: list[Record], language: str, hear: Callable[[np.ndarray], Prediction]
    ) -> None:
        require_unique_ids(records)
        self._folder, self._language, self._phrases = folder, language, phrases_file(folder)
        waiting = [record for record in records if not (record.text and record.text.strip())]
        self.typed = {record.id for record in records} - {record.id for record in waiting}
        self._hear, self._drafts = hear, dict[str, Prediction]()
        self.answers: dict[str, str] = {}
        """What was saved since the page started."""
        self._items: dict[str, Item] = {}
        # A short file is decoded only when its turn comes. A long one's pieces each have a turn.
        self._unopened: dict[str, Record] = {}
        to_cut = defaultdict(list)
        for record in waiting:
            if record.spans or decoding.rough_seconds(record.path) > MAX_CLIP_SECONDS - 1:
                to_cut[record.path].append(record)
            else:
                self._unopened[record.id] = record
        for own in to_cut.values():
            self._open(own)
        path = folder / SKIPPED
        self._skipped = read_text(path).splitlines() if path.is_file() else []
        self._order = shuffled([*self._unopened, *self._items, *self.typed], 0)

    def __len__(self) -> int:
        return len(self._items) + len(self._unopened) - len(self.answers)

    def __getitem__(self, name: str) -> Item:
        return self._items[name]

    def next(self) -> Item | None:
        """Those that were skipped come last."""
        doubts = {name: doubt(heard.words) for name, heard in self._drafts.items()}
        while True:
            skipped = set(self._skipped) - self.typed
            name = next_clip([name for name in self._order if name not in skipped], self.typed, doubts)
            name = name or next(
                (name for name in self._skipped if name in skipped and name in self._order), None
            )
            if name is None or self._is_usable(name):
                return self._items[name] if name else None

    def draft(self, name: str) -> Prediction:
        if name not in self._drafts:
            self._drafts[name] = self._hear(decoding.from_bytes(self._items[name].flac))
        return self._drafts[name]

    def hear_ahead(self) -> bool:
        """Draft one more clip, so that the order can weigh it. False if there is none."""
        waiting = islice((name for name in self._order if name not in self.typed), _MOST_AHEAD)
        name = next((name for name in waiting if name not in self._drafts), None)
        if name and self._is_usable(name):
            self.draft(name)
        return name is not None

    def _is_usable(self, name: str) -> bool:
        if name in self._unopened and (opened := self._open([self._unopened.pop(name)])) != [name]:
            # It holds no speech, or is longer than its header said.
            self._order = shuffled({*self._order, *opened} - {name}, 0)
        return name in self._items

    def save(self, name: str, text: str) -> None:
        text, path = " ".join(text.split()), self._items[name].text_file
        if is_missing_mark(text) or not count_reference_words(text, self._language):
            raise InputError("Type the words that are said, or skip the clip.")
        if len(between_placeholders(text)) > 1:
            raise InputError(f"Put the missing words in the place of {GAP}, or skip the clip.")
        if kind := markup_in(text):
            raise InputError(f"That looks like {kind}. Type only the words that are said.")
        written = read_transcript(path).strip() if path.exists() and path not in Drafts() else ""
        if written and written != self.answers.get(name):
            self.typed.add(name)
            self.answers[name] = written
            raise InputError(
                f"{path.name} has since been given the text “{written}”. Save again to replace it."
            )
        write_private(path, f"{text}\n".encode())
        OutputFolder(path.parent, DRAFTS).hand_over(path.name)
        self.typed.add(name)
        self.answers[name] = text

    def skip(self, name: str) -> None:
        self._skipped = [*(each for each in self._skipped if each != name), name]
        write_private(self._folder / SKIPPED, "".join(f"{each}\n" for each in self._skipped).encode())

    def _open(self, records: list[Record]) -> list[str]:
        """Cut and check them as `adapt` will. Gives the ids of the clips that want a transcript."""
        audio: dict[str, bytes] = {}

        def store(flac: bytes) -> str:
            audio[key := audio_key(flac)] = flac
            return key

        screening = Screening(self._language, problems := Problems(), store, holds_speech, self._folder, None)
        screening.run([replace(record, text=None) for record in records])
        for line in problems.describe():
            logger.warning(line)
        whole = {record.id for record in records if not record.spans}
        found = []
        for clip in screening.clips:
            record = clip.record
            if record.text:
                self.typed.add(record.id)
                continue
            beside = (
                path for path in record.companions if path.suffix.lower() == ".txt" and path != self._phrases
            )
            own = next(beside, record.path.with_suffix(".txt"))
            text_file = own if record.id in whole else piece_file(record.path, clip.offset)
            self._items[record.id] = Item(record.id, audio[clip.audio_key], text_file)
            found.append(record.id)
        return found
