"""Fits RAS's alpha to listeners' choices between two transcripts."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from apgrpo_hf.errors import InputError
from apgrpo_hf.files.tables import Columns, read_table
from apgrpo_hf.metrics.normaliser import normalise
from apgrpo_hf.metrics.ras import count_ras

_ALPHAS = np.linspace(0, 1, 101)
_SHARPNESSES = np.geomspace(0.1, 300, 80)
# Half of χ²'s 95% point at one degree of freedom.
_LIKELIHOOD_MARGIN = 1.92
_SHARE_OF_A = {"a": 1.0, "b": 0.0, "tie": 0.5}
_TABLE = Columns(
    {"reference": "reference", "a": "a", "b": "b", "choice": "choice", "preference": "choice"},
    required=["reference", "a", "b", "choice"],
)


@dataclass(frozen=True)
class Preference:
    reference: str
    a: str
    b: str
    share_of_a: float


@dataclass(frozen=True)
class AlphaFit:
    alpha: float
    interval: tuple[float, float]
    agreement: float
    """The share of choices, ties aside, that went to the transcript with the higher RAS."""
    choices: int


def read_preferences(path: Path, language: str = "en") -> list[Preference]:
    preferences = []
    for place, row in read_table(path, _TABLE)[1]:
        if (choice := row["choice"].casefold()) not in _SHARE_OF_A:
            raise InputError(f"{place}: `choice` must be a, b or tie, not {row['choice']!r}.")
        if not normalise(row["reference"], language):
            raise InputError(f"{place}: `reference` has no word.")
        preferences.append(Preference(row["reference"], row["a"], row["b"], _SHARE_OF_A[choice]))
    return preferences


def fit_alpha(preferences: list[Preference], language: str = "en") -> AlphaFit:
    """Bradley-Terry: a is chosen with probability σ(s · (RAS(a) − RAS(b))). A tie is half a vote each.

    The interval is the profile likelihood's, at 95%. It takes the choices to be independent.
    """
    references, votes = [p.reference for p in preferences], np.array([p.share_of_a for p in preferences])
    leads = [
        count_ras(references, [p.a for p in preferences], language, alpha).by_clip
        - count_ras(references, [p.b for p in preferences], language, alpha).by_clip
        for alpha in _ALPHAS
    ]
    if np.allclose(leads, leads[0]) or (votes == 0.5).all():
        raise InputError("no choice depends on alpha. Compare transcripts that differ in their <ph>.")
    losses = np.array([_least_loss(lead, votes) for lead in leads])
    best, plausible = losses.argmin(), _ALPHAS[losses <= losses.min() + _LIKELIHOOD_MARGIN]
    agreement = np.mean((np.sign(leads[best]) == np.sign(votes - 0.5))[votes != 0.5])
    low, high = plausible[[0, -1]].round(2).tolist()
    return AlphaFit(round(float(_ALPHAS[best]), 2), (low, high), float(agreement), len(preferences))


def _least_loss(leads: np.ndarray, votes: np.ndarray) -> float:
    logits = _SHARPNESSES[:, None] * leads
    return float((np.logaddexp(0, logits) - votes * logits).sum(axis=1).min())
