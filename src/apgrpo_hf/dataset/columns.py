"""The columns of a prepared dataset."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import asdict
from typing import Any, TypedDict

import numpy as np
from datasets import Array2D, Audio, Features, List, Value

from apgrpo_hf.audio import SAMPLE_RATE
from apgrpo_hf.dataset.manifest import EvidenceSource

# Added by `apgrpo tokenize`.
TOKEN_COLUMNS = Features({"audio_tokens": List(Value("uint16")), "codebook_id": Value("string")})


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


def evidence_source(features: Features) -> EvidenceSource | None:
    """What a split says of its own evidence, away from its folder. One of version 1 says nothing."""
    stored = getattr(features.get("evidence_id"), "id", None)
    return EvidenceSource(**json.loads(stored)) if stored else None


def heard_by_each(row: Mapping[str, Any]) -> list[list[HeardWord]]:
    """The words of every anchor model, in order."""
    return [row.get("anchors") or [], *(row.get("other_anchors") or ())]


def anchor_transcript(anchors: list[HeardWord]) -> str:
    return " ".join(word["word"] for word in anchors)
