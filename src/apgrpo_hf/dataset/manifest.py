"""What a prepared dataset records about itself."""

import hashlib
import json
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from apgrpo_hf.errors import InputError
from apgrpo_hf.files.reading import read_text
from apgrpo_hf.files.writing import write_json
from apgrpo_hf.models.checkpoint import Checkpoint
from apgrpo_hf.spelling.alphabet import Alphabet
from apgrpo_hf.spelling.speller import Speller
from apgrpo_hf.spelling.subwords import Subwords

FORMAT_VERSION = 3
MANIFEST = "apgrpo.json"


def _digest(*inputs: object) -> str:
    return hashlib.sha256(json.dumps(inputs).encode()).hexdigest()[:16]


class AnchorModel(NamedTuple):
    name: str
    revision: str
    words_id: str
    """Names its words as it wrote them."""
    aligned_id: str
    """Names them with their times."""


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
    subwords: str | None = None
    """The tokenizer of a CTC model that writes sub-words, as JSON."""
    other_anchor_models: list[list[str]] = field(default_factory=list)
    """The name and the revision of each anchor model after the first."""
    shortcuts: dict[str, list[str]] = field(default_factory=dict)
    """By its revision, the approximations that a model ran with, if any."""

    @property
    def anchor_models(self) -> list[AnchorModel]:
        models = []
        for name, revision in [(self.anchor_model, self.anchor_revision), *self.other_anchor_models]:
            words_id = _digest(
                "words", revision, self.language, self.method, *self.shortcuts.get(revision, ())
            )
            aligner = self.whisperx and self.whisperx["version"]
            models.append(
                AnchorModel(name, revision, words_id, _digest(words_id, self.ppg_id, self.language, aligner))
            )
        return models

    @property
    def id(self) -> str:
        ids = [model.aligned_id for model in self.anchor_models]
        return _digest(*ids) if len(ids) > 1 else ids[0]

    @property
    def ppg_id(self) -> str:
        taken = self.shortcuts.get(self.ctc_revision, ())
        return _digest("ppg", self.ctc_revision, self.columns, self.method, *taken)

    def speller(self) -> Speller:
        if self.subwords:
            return Subwords(self.units, self.blank, self.language, self.subwords)
        return Alphabet(self.units, self.blank, self.delimiter, self.phonemes, self.language)

    def public(self) -> EvidenceSource:
        """The same source, with no local path in it."""

        def public(name: str | None) -> str:
            return Checkpoint(name or "default").public_name

        return replace(
            self,
            anchor_model=public(self.anchor_model),
            other_anchor_models=[[public(name), revision] for name, revision in self.other_anchor_models],
            ctc_model=public(self.ctc_model),
            whisperx=self.whisperx and self.whisperx | {"model": public(self.whisperx["model"])},
        )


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
    """Earlier versions lack some of the evidence's last fields, whose defaults suit them."""

    def write(self, folder: Path) -> None:
        write_json(folder / MANIFEST, asdict(replace(self, format_version=FORMAT_VERSION)))

    @classmethod
    def read(cls, folder: Path) -> Manifest:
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
