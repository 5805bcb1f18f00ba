"""What a prepared dataset records about itself."""

import hashlib
import json
from dataclasses import asdict, dataclass
from pathlib import Path

from apgrpo_hf.errors import InputError
from apgrpo_hf.outputs import write_json
from apgrpo_hf.spelling.alphabet import Alphabet
from apgrpo_hf.textfiles import read_text

FORMAT_VERSION = 1
MANIFEST = "apgrpo.json"


def _digest(*inputs: object) -> str:
    return hashlib.sha256(json.dumps(inputs).encode()).hexdigest()[:16]


@dataclass(frozen=True)
class EvidenceSource:
    """Everything that a clip's anchors and PPG depend on, besides its audio."""

    anchor_model: str
    anchor_revision: str
    ctc_model: str
    ctc_revision: str
    language: str
    units: list[str]
    blank: int
    delimiter: int | None
    phonemes: bool
    columns: list[int] | None = None
    """The CTC model's outputs behind `units`, blank first, if not all are stored."""
    whisperx: dict[str, str | None] | None = None
    """Its version and model, if it aligned the words."""
    method: int = 1
    """Raised when the same models would give other evidence, so that the old is not reused."""

    @property
    def id(self) -> str:
        return _digest(self.words_id, self.ppg_id, self.language, self.whisperx and self.whisperx["version"])

    @property
    def words_id(self) -> str:
        return _digest("words", self.anchor_revision, self.language, self.method)

    @property
    def ppg_id(self) -> str:
        return _digest("ppg", self.ctc_revision, self.columns, self.method)

    def alphabet(self) -> Alphabet:
        return Alphabet(self.units, self.blank, self.delimiter, self.phonemes, self.language)


@dataclass(frozen=True)
class Manifest:
    corpus: str
    protocol: str
    fold: str | None
    seed: int
    language: str
    clips: dict[str, int]
    problems: dict[str, int]
    overlap: dict[str, dict[str, int]]
    """By split: its clips that share a speaker, a prompt or a recording with training."""
    anchors: dict[str, dict[str, int]]
    """By speaker: counts of anchors, and of those that the references bear out."""
    content_id: str
    """Changes with any column of any clip."""
    evidence: EvidenceSource | None
    format_version: int = FORMAT_VERSION

    def write(self, folder: Path) -> None:
        write_json(folder / MANIFEST, asdict(self))

    @classmethod
    def read(cls, folder: Path) -> "Manifest":
        path = folder / MANIFEST
        if not path.is_file():
            raise InputError(f"{folder} is not a finished dataset (no {MANIFEST}). Run `apgrpo prepare`.")
        text = read_text(path)
        try:
            fields = json.loads(text)
            if (version := fields["format_version"]) <= FORMAT_VERSION:
                return cls(
                    **fields | {"evidence": fields["evidence"] and EvidenceSource(**fields["evidence"])}
                )
        except (ValueError, KeyError, TypeError) as error:
            raise InputError(f"{path} is damaged: {error!r}") from error
        raise InputError(f"{path} has format version {version}, which needs a newer apgrpo-hf.")
