"""How long each speaker holds each sound: fitted from the CTC model's alignments, or read from a table."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from apgrpo_hf.errors import InputError
from apgrpo_hf.files.tables import Columns, number, read_table
from apgrpo_hf.spelling.alphabet import Alphabet
from apgrpo_hf.spelling.speller import Sounds

_USUAL_SECONDS, _LONGEST_SECONDS = 0.08, 1.0
# A mean of fewer occurrences than this leans mostly on the wider mean behind it.
_PRIOR_OCCURRENCES = 5
_TABLE = Columns(
    {"speaker": "speaker", "phone": "phone", "phoneme": "phone", "unit": "phone", "seconds": "seconds"},
    required=["phone", "seconds"],
)


@dataclass(frozen=True)
class Durations:
    pooled: np.ndarray
    """Seconds for each unit, `alphabet.unknown` included. It serves any speaker not in `by_speaker`."""
    by_speaker: dict[str, np.ndarray] = field(default_factory=dict)

    def of(self, speaker: str | None) -> np.ndarray:
        return self.by_speaker.get(speaker or "", self.pooled)

    @classmethod
    def fit(cls, alphabet: Alphabet, clips: Iterable[tuple[str, Sounds]]) -> Durations:
        """From each clip's speaker and sounds."""
        size = alphabet.unknown + 1
        sums: dict[str, np.ndarray] = defaultdict(lambda: np.zeros((2, size)))
        for speaker, sounds in clips:
            best = sounds.log_probs.argmax(axis=1)
            sums[speaker][0] += np.bincount(best, sounds.holds * sounds.step_seconds, size)
            sums[speaker][1] += np.bincount(best, sounds.is_new, size)
        pooled = _shrunk(sum(sums.values(), np.zeros((2, size))), np.full(size, _USUAL_SECONDS))
        return cls(pooled, {speaker: _shrunk(own, pooled) for speaker, own in sums.items()})

    def with_table(self, path: Path, alphabet: Alphabet, speakers: set[str]) -> Durations:
        """A row with no speaker holds for everyone without a row of their own. The rest stays as fitted."""
        given: dict[tuple[str, int], float] = {}
        for place, row in read_table(path, _TABLE)[1]:
            speaker, seconds = row.get("speaker", ""), number(row, "seconds", place)
            unit = alphabet.sounds.get(
                row["phone"].replace("g", "ɡ") if alphabet.phonemes else row["phone"].lower()
            )
            if unit is None:
                raise InputError(f"{place}: {row['phone']!r} is none of {' '.join(alphabet.sounds)}.")
            if speaker and speaker not in speakers:
                raise InputError(f"{place}: the dataset has no speaker {speaker!r}.")
            if not 0 < seconds <= _LONGEST_SECONDS:
                raise InputError(f"{place}: `seconds` must lie above 0 and up to 1. Are these milliseconds?")
            if given.setdefault((speaker, unit), seconds) != seconds:
                raise InputError(f"{place}: a second duration for {row['phone']!r}.")
        if not given:
            raise InputError(f"{path} has no durations.")

        def overridden(speaker: str) -> np.ndarray:
            fitted = enumerate(self.of(speaker))
            return np.array([given.get((speaker, unit), given.get(("", unit), old)) for unit, old in fitted])

        return Durations(overridden(""), {speaker: overridden(speaker) for speaker in speakers})


def _shrunk(sums: np.ndarray, prior: np.ndarray) -> np.ndarray:
    """Mean seconds a unit, leaning on `prior` at this speech's own tempo where a unit is rare."""
    seconds, occurrences = sums
    tempo = seconds.sum() / (occurrences @ prior) if occurrences.any() else 1.0
    return (seconds + _PRIOR_OCCURRENCES * tempo * prior) / (occurrences + _PRIOR_OCCURRENCES)
