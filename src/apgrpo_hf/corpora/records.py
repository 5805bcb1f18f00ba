"""What every corpus reader gives."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

SPLITS = ("train", "validation", "test")
CONTROL, UNDIAGNOSED = "control", "diagnosis not given"
WORD, SENTENCE, PSEUDO_SENTENCE = "word", "sentence", "pseudo-sentence"
Span = tuple[float, float]


@dataclass
class Record:
    id: str
    take: str
    """One act of speaking. Every copy of a take falls in the same split."""
    speaker: str
    path: Path
    text: str | None = None
    split: str | None = None
    condition: str | None = None
    severity: str | None = None
    microphone: str | None = None
    kind: str | None = None
    recording: str | None = None
    """For a piece of something longer, the whole. Pieces stay together where they can."""
    spans: tuple[Span, ...] = ()
    """The seconds of the file that are this speaker's; all of it if empty."""
    companions: tuple[Path, ...] = ()
    """The other files that it was read from."""
    verbatim: str | None = None
    """The transcript with its disfluencies, from a corpus that marks them."""
    extras: Mapping[str, Any] = field(default_factory=dict)
    """The source's other columns."""
    piece_files: Mapping[int, Path] = field(default_factory=dict)
    """The text files of single pieces or segments of its file, by their starts in milliseconds."""

    @property
    def whole(self) -> str:
        return self.recording or self.take


@dataclass(frozen=True)
class Clip:
    """A record whose audio has been checked and stored."""

    record: Record
    audio_key: str
    duration: float
    offset: float
    fingerprints: tuple[str, ...]


@dataclass
class Problems:
    """What was wrong with single files. Nothing is left out without an entry here."""

    entries: list[dict[str, str]] = field(default_factory=list)

    def skip(self, path: Path, reason: str, part: str | None = None) -> None:
        self._add(path, reason, "skipped" if part is None else "skipped in part", part)

    def keep_untranscribed(self, path: Path, reason: str, part: str | None = None) -> None:
        self._add(path, reason, "kept without a transcript", part)

    def counts(self) -> dict[str, int]:
        return {label: len(files) for label, files in self._by_label().items()}

    def describe(self) -> list[str]:
        """One line a reason, naming its first few files."""
        return [
            f"{len(files)} {label}: {', '.join(dict.fromkeys(files[:3]))}{', …' if len(files) > 3 else ''}"
            for label, files in self._by_label().items()
        ]

    def _add(self, path: Path, reason: str, action: str, part: str | None) -> None:
        # A stray file's name need not be UTF-8.
        name = str(path).encode(errors="backslashreplace").decode()
        self.entries.append(
            {"file": name, "reason": reason, "action": action} | ({"part": part} if part else {})
        )

    def _by_label(self) -> dict[str, list[str]]:
        files = defaultdict(list)
        for entry in self.entries:
            files[f"{entry['action']} ({entry['reason']})"].append(entry["file"])
        return files


def piece_id(whole: str, seconds: float) -> str:
    """Of the piece that starts then."""
    return f"{whole}@{round(1000 * seconds):08}"


def description(row: Mapping[str, str]) -> dict[str, Any]:
    """The fields of a `Record` that a user's table states of who speaks, and how."""
    condition = row.get("condition", "")
    return {
        "speaker": row.get("speaker") or "unknown",
        "condition": CONTROL if condition.lower() == CONTROL else condition or None,
        "severity": row.get("severity") or None,
        "microphone": row.get("microphone") or None,
    }


def describe_span(start: float, end: float) -> str:
    return f"{start:.2f} to {end:.2f} s"


Protocol = Callable[[list[Record], str | None, int], None]
"""Sets every record's split, given the fold (if any) and the seed. A record left with None is left out."""


@dataclass(frozen=True)
class Corpus:
    read: Callable[..., list[Record]]
    """Takes the source folder and the `Problems`. Its keyword-only parameters are the corpus's options."""
    protocols: Mapping[str, Protocol]
    """The first is the default."""
    download: Callable[[Path], None] | None = None
    names_its_takes: bool = False
    """A take has the same name in everyone's copy, whatever the microphone or the processing."""
    language: str = "en"
    lists_its_files: bool = False
    """The source says where the audio is, and is not a folder all of whose files should be accounted for."""
    unpacks: bool = False
    """`read` also takes a folder in which to write the audio that the source holds within it."""
