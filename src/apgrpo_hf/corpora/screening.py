"""Checks every record, and cuts long ones into clips, before any model loads."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import SpooledTemporaryFile

import numpy as np
from scipy.cluster.hierarchy import DisjointSet
from tqdm import tqdm

from apgrpo_hf.audio import MAX_CLIP_SECONDS, MIN_CLIP_SECONDS, SAMPLE_RATE, decoding
from apgrpo_hf.audio.pauses import cut_at_pauses
from apgrpo_hf.corpora import fingerprints, twins
from apgrpo_hf.corpora.records import SPLITS, Clip, Problems, Record, describe_span, piece_id
from apgrpo_hf.errors import InputError
from apgrpo_hf.files.transcripts import read_transcript
from apgrpo_hf.metrics.normaliser import count_reference_words
from apgrpo_hf.spelling.words import without_notes
from apgrpo_hf.text.placeholder import between_placeholders

# Aligning takes time in proportion to words times seconds: minutes, at this many.
MAX_WORDS_TO_ALIGN = 30_000
# Twice the fastest speech.
_MOST_LETTERS_A_SECOND = 50
_IN_MEMORY_BYTES = 2**22
# Annotators round up, and MP3 decoders disagree about a file's length.
_OVERHANG_SECONDS = 0.5


@dataclass(frozen=True)
class SharedTranscript:
    """A text that still has to be divided among the pieces that it covers."""

    text: str
    pieces: list[Clip]


class Screening:
    """`store` takes a clip's FLAC and answers with a key for its content.

    `holds_speech` judges a clip's samples. `corpus` is set if the corpus names its takes.
    """

    def __init__(
        self,
        language: str,
        problems: Problems,
        store: Callable[[bytes], str],
        holds_speech: Callable[[np.ndarray], bool],
        scratch: Path,
        corpus: str | None,
    ) -> None:
        self.clips: list[Clip] = []
        self.shared_transcripts: list[SharedTranscript] = []
        self._language, self._problems, self._store = language, problems, store
        self._holds_speech, self._scratch, self._corpus = holds_speech, scratch, corpus
        self._sketches: dict[Path, tuple[np.ndarray, float]] = {}

    def run(self, records: list[Record]) -> None:
        require_unique_ids(records)
        copies = Counter(record.take for record in records)
        by_file = defaultdict(list)
        for record in records:
            by_file[record.path].append(record)
        for path, own in tqdm(by_file.items(), desc="Checking audio", unit="file", disable=None, delay=1):
            with SpooledTemporaryFile(_IN_MEMORY_BYTES, dir=str(self._scratch)) as scratch:
                try:
                    decoded = decoding.Decoded(path, scratch)
                except decoding.BadAudio as error:
                    self._problems.skip(path, error.reason)
                    continue
                if self._corpus is None and not any(record.spans for record in own):
                    opening = next(decoded.blocks(0, decoded.length), np.zeros(0))
                    self._sketches[path] = twins.sketch(opening), decoded.length / SAMPLE_RATE
                for record in own:
                    self._add(record, decoded, has_copies=copies[record.take] > 1)
        require_unique_ids([clip.record for clip in self.clips])
        if self._corpus is None:
            _merge_copied_files(self.clips)
            self._merge_twins()

    def _merge_twins(self) -> None:
        """Where their splits are given and differ, the twin that is held out further stays."""
        by_file: dict[Path, list[Clip]] = defaultdict(list)
        for clip in self.clips:
            by_file[clip.record.path].append(clip)
        paths = [path for path in self._sketches if path in by_file]
        sketches = [self._sketches[path][0] for path in paths]
        seconds = [self._sketches[path][1] for path in paths]
        takes, dropped = DisjointSet(clip.record.take for clip in self.clips), set()
        for pair in twins.find_twins(sketches, seconds):
            first, second = (by_file[paths[index]] for index in pair)
            if [clip.audio_key for clip in first] == [clip.audio_key for clip in second]:
                continue  # Exact copies have their own rules.
            splits = [str(clips[0].record.split) for clips in (first, second)]
            if splits[0] != splits[1] and set(splits) <= set(SPLITS):
                dropped.add(paths[pair[SPLITS.index(splits[1]) < SPLITS.index(splits[0])]])
                continue
            # Two long twins are not cut at the same moments, so all their pieces become one take.
            for clip in (*first, *second):
                takes.merge(first[0].record.take, clip.record.take)
        for path in sorted(dropped):
            self._problems.skip(path, "another version of a held-out recording")
        self.clips = [clip for clip in self.clips if clip.record.path not in dropped]
        for clip in self.clips:
            clip.record.take = min(takes.subset(clip.record.take))

    def _add(self, record: Record, decoded: decoding.Decoded, *, has_copies: bool) -> None:
        seconds = decoded.length / SAMPLE_RATE
        is_whole_file = not record.spans and seconds <= MAX_CLIP_SECONDS
        spans = [
            (start, max(start, seconds) if end == math.inf else end)
            for start, end in record.spans or [(0.0, math.inf)]
        ]
        within = [(start, end) for start, end in spans if end <= seconds + _OVERHANG_SECONDS]
        for span in sorted(set(spans) - set(within)):
            self._problems.skip(record.path, "lies past the end of the recording", describe_span(*span))
        is_divided = len(spans) > 1 or min(spans[0][1], seconds) - spans[0][0] > MAX_CLIP_SECONDS

        pieces = []
        for offset, samples in _pieces(decoded, within):
            duration = len(samples) / SAMPLE_RATE
            if fault := self._fault(samples):
                self._problems.skip(
                    record.path, fault, None if is_whole_file else describe_span(offset, offset + duration)
                )
                continue
            key = self._store(decoding.to_flac(samples))
            marks = [fingerprints.of_audio(key)]
            marks += (
                [] if is_whole_file else fingerprints.of_stretch(decoded.digest, offset, offset + duration)
            )
            marks += [fingerprints.of_take(self._corpus, record.take)] if self._corpus else []
            piece = record
            if is_divided:
                name = piece_id(record.id, offset)
                # Two microphones are not cut at the same moments, so their pieces stay one take.
                take = record.take if has_copies else name
                piece = replace(record, id=name, take=take, recording=record.whole, text=None, verbatim=None)
            pieces.append(Clip(piece, key, duration, offset, tuple(marks)))
        self.clips += pieces
        if not is_whole_file and self._give_own_texts(record, pieces):
            return
        if pieces and record.text is not None:
            self._give_text(record, pieces, is_complete=len(within) == len(spans))

    def _give_own_texts(self, record: Record, pieces: list[Clip]) -> bool:
        """Whether any piece has a text file of its own."""
        typed = [
            (piece, path) for piece in pieces if (path := record.piece_files.get(round(1000 * piece.offset)))
        ]
        if typed and record.text and record.text.strip():
            raise InputError(
                f"{typed[0][1]} is for a piece of {record.path}, which has a transcript already. Keep one."
            )
        for piece, path in typed:
            piece.record.text, piece.record.companions = read_transcript(path), (*record.companions, path)
            self._give_text(piece.record, [piece], is_complete=True)
        return bool(typed)

    def _fault(self, samples: np.ndarray) -> str | None:
        if len(samples) < MIN_CLIP_SECONDS * SAMPLE_RATE:
            return f"shorter than {MIN_CLIP_SECONDS} s"
        if decoding.is_silent(samples):
            return "silence"
        return None if self._holds_speech(samples) else "no speech"

    def _give_text(self, record: Record, pieces: list[Clip], *, is_complete: bool) -> None:
        words, record.text = str(record.text).split(), None
        text, seconds = " ".join(words), sum(piece.duration for piece in pieces)
        if not count_reference_words(text, self._language):
            self._problems.keep_untranscribed(record.path, "blank transcript")
        elif len(between_placeholders(text)) > 1:
            self._problems.keep_untranscribed(record.path, "its transcript still has a model's gap")
        elif len(pieces) == 1 and len(without_notes(text)) > _MOST_LETTERS_A_SECOND * (seconds + 1):
            self._problems.keep_untranscribed(record.path, "its transcript is too long to have been said")
        elif not is_complete:
            self._problems.keep_untranscribed(record.path, "its transcript runs past the end")
        elif len(pieces) == 1:
            pieces[0].record.text = text
        elif len(words) > MAX_WORDS_TO_ALIGN:
            raise InputError(
                f"{record.path}: its transcript has {len(words)} words, and at most "
                f"{MAX_WORDS_TO_ALIGN} can be aligned. Cut the recording and the transcript in two."
            )
        else:
            self.shared_transcripts.append(SharedTranscript(text, pieces))


def _pieces(
    decoded: decoding.Decoded, spans: list[tuple[float, float]]
) -> Iterator[tuple[float, np.ndarray]]:
    for start, end in spans:
        first, last = (min(round(seconds * SAMPLE_RATE), decoded.length) for seconds in (start, end))
        for offset, samples in cut_at_pauses(decoded.blocks(first, last)):
            yield first / SAMPLE_RATE + offset, samples


def require_unique_ids(records: list[Record]) -> None:
    by_id: dict[str, Record] = {}
    for record in records:
        if (first := by_id.setdefault(record.id, record)) is not record:
            raise InputError(
                f"{first.path} and {record.path} have the duplicate id {record.id!r}. Rename one."
            )


def _merge_copied_files(clips: list[Clip]) -> None:
    """A copied file is the same take, or it could be trained on and then tested on."""
    originals: dict[tuple[str, str], Record] = {}
    merged: dict[str, Record] = {}
    for clip in clips:
        original = originals.setdefault((clip.audio_key, clip.record.speaker), clip.record)
        if original.take != clip.record.take:
            merged[clip.record.take] = merged.get(original.take, original)
    for clip in clips:
        if original_of_take := merged.get(clip.record.take):
            clip.record.take, clip.record.recording = original_of_take.take, original_of_take.recording
