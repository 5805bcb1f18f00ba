"""A folder's clips that lack a transcript, in the order to offer them, and the saving of each answer."""

import logging
from collections import defaultdict
from dataclasses import dataclass, replace
from pathlib import Path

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
from apgrpo_hf.metrics.normaliser import count_reference_words
from apgrpo_hf.spelling.phrases import phrases_file
from apgrpo_hf.text.placeholder import GAP, between_placeholders

SKIPPED = ".apgrpo-skipped"

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Item:
    id: str
    flac: bytes
    text_file: Path


class Worklist:
    """The order is random, and is the one in which `adapt` takes transcripts to test on.

    So a model that was adapted before any were typed has not trained on the first that are asked for.
    """

    def __init__(self, folder: Path, records: list[Record], language: str) -> None:
        require_unique_ids(records)
        self._folder, self._language, self._phrases = folder, language, phrases_file(folder)
        waiting = [record for record in records if not (record.text and record.text.strip())]
        self.transcripts = len(records) - len(waiting)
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
        self._order = shuffled([*self._unopened, *self._items], 0)

    def __len__(self) -> int:
        return len(self._items) + len(self._unopened) - len(self.answers)

    def __getitem__(self, name: str) -> Item:
        return self._items[name]

    def next(self) -> Item | None:
        """Those that were skipped come last."""
        skipped = set(self._skipped)
        for name in (*(name for name in self._order if name not in skipped), *self._skipped):
            if name in self._unopened and (opened := self._open([self._unopened.pop(name)])) != [name]:
                self._order += opened
                name = opened[0] if opened else name
            if name in self._items and name not in self.answers:
                return self._items[name]
        return None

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
            self.transcripts += name not in self.answers
            self.answers[name] = written
            raise InputError(
                f"{path.name} has since been given the text “{written}”. Save again to replace it."
            )
        write_private(path, f"{text}\n".encode())
        OutputFolder(path.parent, DRAFTS).hand_over(path.name)
        self.transcripts += name not in self.answers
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
                self.transcripts += 1
                continue
            beside = (
                path for path in record.companions if path.suffix.lower() == ".txt" and path != self._phrases
            )
            own = next(beside, record.path.with_suffix(".txt"))
            text_file = own if record.id in whole else piece_file(record.path, clip.offset)
            self._items[record.id] = Item(record.id, audio[clip.audio_key], text_file)
            found.append(record.id)
        return found
