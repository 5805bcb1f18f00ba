"""The columns of a prepared dataset."""

from collections.abc import Iterable
from typing import TypedDict

from datasets import Array2D, Audio, Features, List, Value

from apgrpo_hf.audio import SAMPLE_RATE
from apgrpo_hf.dataset.manifest import EvidenceSource
from apgrpo_hf.metrics import is_looping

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
        columns["ppg"] = Array2D((None, len(evidence.units)), "float16")
        columns["evidence_id"] = Value("string")
    return Features(columns)


def anchor_transcript(anchors: list[HeardWord]) -> str:
    return " ".join(word["word"] for word in anchors)


def trusted_transcript(anchors: list[HeardWord]) -> str | None:
    """None if the anchor model heard nothing, looped, or wrote what cannot be aligned."""
    transcript = anchor_transcript(anchors)
    return None if all(word["start"] is None for word in anchors) or is_looping(transcript) else transcript
