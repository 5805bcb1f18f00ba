"""What every corpus reader gives."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

SPLITS = ("train", "validation", "test")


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


@dataclass
class Problems:
    """What was wrong with single files. Nothing is left out without an entry here."""

    entries: list[dict[str, str]] = field(default_factory=list)

    def skip(self, path: Path, reason: str) -> None:
        self.entries.append({"file": str(path), "reason": reason, "action": "skipped"})

    def keep_untranscribed(self, path: Path, reason: str) -> None:
        self.entries.append({"file": str(path), "reason": reason, "action": "kept without a transcript"})

    def counts(self) -> dict[str, int]:
        return dict(Counter(self._label(entry) for entry in self.entries))

    def describe(self) -> list[str]:
        """One line a reason, naming its first few files."""
        lines = []
        for label, count in self.counts().items():
            files = [entry["file"] for entry in self.entries if self._label(entry) == label]
            lines.append(f"{count} {label}: {', '.join(files[:3])}{', …' if count > 3 else ''}")
        return lines

    @staticmethod
    def _label(entry: dict[str, str]) -> str:
        return f"{entry['action']} ({entry['reason']})"


Protocol = Callable[[list[Record], str | None, int], None]
"""Sets every record's split, given the fold (if any) and the seed."""


@dataclass(frozen=True)
class Corpus:
    read: Callable[[Path, Problems], list[Record]]
    protocols: Mapping[str, Protocol]
    """The first is the default."""
    download: Callable[[Path], None] | None = None
