"""The columns of a prepared dataset."""

import json
import logging
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict
from typing import Any, TypedDict

import numpy as np
import pyarrow as pa
from datasets import Array2D, Audio, Features, List, Value

from apgrpo_hf.audio import SAMPLE_RATE
from apgrpo_hf.dataset.manifest import EvidenceSource
from apgrpo_hf.errors import InputError

# Added by `apgrpo tokenize`.
TOKEN_COLUMNS = Features({"audio_tokens": List(Value("uint16")), "codebook_id": Value("string")})
_NAMES_IN_USE = ("anchors", "other_anchors", "ppg", "evidence_id", "completions", "log_metric")

logger = logging.getLogger(__name__)


class HeardWord(TypedDict):
    """One entry of `anchors`. A word that could not be aligned has no times and no CTC confidence."""

    word: str
    start: float | None
    end: float | None
    asr_confidence: float
    ctc_confidence: float | None


def unaligned(words: Iterable[tuple[str, float]]) -> list[HeardWord]:
    return [
        HeardWord(word=text, start=None, end=None, asr_confidence=probability, ctc_confidence=None)
        for text, probability in words
    ]


def as_written(heard: Iterable[HeardWord]) -> list[tuple[str, float]]:
    """Each word with its recogniser's probability, as it was before aligning."""
    return [(word["word"], word["asr_confidence"]) for word in heard]


def features(evidence: EvidenceSource | None, *, verbatim: bool = False) -> Features:
    columns = {
        "id": Value("string"),
        "take": Value("string"),
        "speaker": Value("string"),
        # Decoding in `datasets` needs torchcodec and FFmpeg; soundfile reads these bytes without either.
        "audio": Audio(sampling_rate=SAMPLE_RATE, decode=False),
        "duration": Value("float64"),
        "text": Value("string"),
        "condition": Value("string"),
        "severity": Value("string"),
        "microphone": Value("string"),
        "kind": Value("string"),
        "recording": Value("string"),
        "offset": Value("float64"),
        "fingerprints": List(Value("string")),
    }
    if verbatim:
        columns["verbatim"] = Value("string")
    if evidence is not None:
        numbers = dict.fromkeys(("start", "end", "asr_confidence", "ctc_confidence"), Value("float64"))
        columns["anchors"] = List({"word": Value("string"), **numbers})
        if evidence.other_anchor_models:
            columns["other_anchors"] = List(columns["anchors"])
        frame = evidence.speller().pack(np.zeros((1, len(evidence.units))))
        columns["ppg"] = Array2D((None, frame.shape[1]), frame.dtype.name)
        # A feature's `id` survives `load_dataset`, `select` and `map`, and no other metadata does.
        columns["evidence_id"] = Value("string", id=json.dumps(asdict(evidence.public())))
    return Features(columns)


def extra_features(rows: Sequence[Mapping[str, Any]], source: object) -> Features:
    """Of a source's other columns. One that has the name of ours gives way."""
    names = dict.fromkeys(name for row in rows for name in row)
    taken = {*features(None, verbatim=True), *TOKEN_COLUMNS, *_NAMES_IN_USE}
    if clashes := [name for name in names if name in taken]:
        logger.warning(
            "%s: leaving out its own %s, since the dataset uses that name.", source, ", ".join(clashes)
        )
    kinds = {}
    for name in (name for name in names if name not in taken):
        try:
            kinds[name] = pa.array([row.get(name) for row in rows]).type
        except (pa.ArrowException, OverflowError) as error:
            raise InputError(f"{source}: the values of `{name}` are not of one kind ({error}).") from error
    return Features.from_arrow_schema(pa.schema(kinds))


def evidence_source(features: Features) -> EvidenceSource | None:
    """What a split says of its own evidence, away from its folder. One of version 1 says nothing."""
    stored = getattr(features.get("evidence_id"), "id", None)
    return EvidenceSource(**json.loads(stored)) if stored else None


def heard_by_each(row: Mapping[str, Any]) -> list[list[HeardWord]]:
    """The words of every anchor model, in order."""
    return [row.get("anchors") or [], *(row.get("other_anchors") or ())]


def anchor_transcript(anchors: list[HeardWord]) -> str:
    return " ".join(word["word"] for word in anchors)
