"""Reads a participant's utterances from a TalkBank CHAT transcript."""

from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import pylangacq
import regex

from apgrpo_hf.corpora.records import Problems, Record, Span
from apgrpo_hf.errors import InputError
from apgrpo_hf.files.reading import read_text

_PARTICIPANT = regex.compile(r"PAR\d*")
_BULLET = regex.compile(r"\x15[^\x15]*?(\d+)_(\d+)\x15")
# pylangacq's `audible` keeps retraced words, as we want, but also fillers, fragments and phonetic spellings.
_BEFORE_PARSING = {
    r"(?<=^[*@%][^:\n]*:) +": "\t",
    r"^ +(?=\S)": "\t",
    r"(?<=[\s<])&[^\s>]+": "xxx",
    r"[^\s<]+@u\s+\[::? x@n\]": "xxx",
    r"[^\s<]+@u\s+\[::? ([^\]]+)\]": r"\1",
    r"[^\s<]+@u\b": "xxx",
    r"\(([\p{L}\p{M}'’-]+)\)": r"\1",
    # Overlap brackets with their numbers, and marks of stress, pitch, voice or underlining within a word.
    r"[⌈⌉⌊⌋][2-9]?|\x02[\x01\x02]|[ˈˌ↑↓↻∙∾⁑≠⤆⤇∆∇⁎°▁▔☺♋⁇∬∮§◉ἩΫ]": "",
    r"(?<=\p{L})[~#](?=\p{L})": "",
}
_UNSPOKEN = ("xxx", "yyy", "www")


class Transcript:
    def __init__(self, path: Path) -> None:
        self.path = path
        text = read_text(path)
        for pattern, replacement in _BEFORE_PARSING.items():
            text = regex.sub(pattern, replacement, text, flags=regex.MULTILINE)
        try:
            chat = pylangacq.CHAT.from_strs([text], strict=False, mor_tier=None, gra_tier=None)
        except ValueError as error:
            raise InputError(f"{path}: not valid CHAT ({error}).") from error
        self._utterances = [each for each in chat.utterances() if each.participant]
        codes = sorted(filter(_PARTICIPANT.fullmatch, {str(each.participant) for each in self._utterances}))
        self._code = "PAR" if "PAR" in codes else codes[0] if len(codes) == 1 else None
        if self._code is None and codes:
            raise InputError(
                f"{path} has the speakers {' and '.join(codes)}. Give the participant the code PAR."
            )
        people = [person for header in chat.headers() for person in header.participants]
        self.group: str | None = next((person.group for person in people if person.code == self._code), None)

    @property
    def is_timed(self) -> bool:
        return any(_spans(each) for each in self._utterances if each.participant == self._code)

    @property
    def text(self) -> str:
        return " ".join(_words(each) for each in self._utterances if each.participant == self._code)

    def records(self, whole: Record, problems: Problems) -> list[Record]:
        """One for each of the participant's utterances in the recording `whole`."""
        others = [
            span for each in self._utterances if each.participant != self._code for span in _spans(each)
        ]
        records = []
        for number, utterance in enumerate(self._utterances, start=1):
            if utterance.participant != self._code:
                continue
            if not (spans := _spans(utterance)):
                problems.skip(self.path, "utterance without times", f"utterance {number}")
                continue
            gaps = [(before[1], after[0]) for before, after in pairwise(spans)]
            if not any(max(start, gap[0]) < min(end, gap[1]) for gap in gaps for start, end in others):
                spans = [(spans[0][0], max(end for _, end in spans))]
            name = f"{whole.id}/{number:04}"
            records.append(
                replace(
                    whole, id=name, take=name, recording=whole.id, text=_words(utterance), spans=tuple(spans)
                )
            )
        return records


def _spans(utterance: pylangacq.Utterance) -> list[Span]:
    # `time_marks` holds only the first bullet, which may even be the %wor tier's.
    bullets = _BULLET.findall(utterance.annotated or "")
    return sorted((int(start) / 1000, int(end) / 1000) for start, end in bullets if int(end) > int(start))


def _words(utterance: pylangacq.Utterance) -> str:
    words = regex.findall(r"[\p{L}\p{N}][\p{L}\p{M}\p{N}'’-]*", _BULLET.sub(" ", utterance.audible or ""))
    return " ".join(word for word in words if word not in _UNSPOKEN)
