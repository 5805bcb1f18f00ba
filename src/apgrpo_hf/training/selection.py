"""Chooses the checkpoint to keep. The untrained one, step 0, is always in the running."""

from dataclasses import dataclass, field
from functools import reduce

import numpy as np

from apgrpo_hf.models.run import CHOOSER_NAMES
from apgrpo_hf.training.objective import soften

MIN_WORD_SHARE = 0.9
# With no reward to game, only a collapse counts: a model that learns slow speech stops splitting its words.
_MIN_WORD_SHARE_OF_LAST = 0.6
_FEW_CLIPS = 4
BY_TRANSCRIPTS = ("wer", "ras")
HIGHER_IS_BETTER = ("reward", "ras")


@dataclass
class Validation:
    step: int
    metrics: dict[str, float]
    words: list[int]
    """In each clip's transcript; -1 for a loop."""
    rejected: str | None = None
    scores: list[float] | None = None
    """Each clip's part of the choosing figure; higher is better. Checkpoints of version 1 may lack them."""
    wins_ties: bool = False
    """Stored, so that a resumed run names the same best as the weights that its checkpoint kept."""


@dataclass
class Selection:
    metric: str
    history: list[Validation] = field(default_factory=list)

    @property
    def _accepted(self) -> list[Validation]:
        return [entry for entry in self.history if entry.rejected is None]

    @property
    def best(self) -> Validation:
        if self.metric == "last":
            return self._accepted[-1]
        return reduce(lambda best, entry: entry if self._replaces(best, entry) else best, self._accepted)

    @property
    def helped(self) -> bool | None:
        """None if trained weights are kept, but validation shows no gain."""
        start, best = self.history[0], self.best
        if best is start:
            return False
        return (self.metric != "last" and self._gain(start, best) > 0) or None

    @property
    def has_collapsed(self) -> bool:
        """A model that learns from its own texts does not come back from this."""
        return self.metric == "last" and all(entry.rejected for entry in self.history[-2:])

    def _merit(self, entry: Validation) -> float:
        """The choosing figure, signed so that higher is better."""
        return entry.metrics[self.metric] * (1 if self.metric in HIGHER_IS_BETTER else -1)

    def _gain(self, old: Validation, new: Validation) -> float:
        """Clip by clip, with the largest change cut down to the next, so that no one clip decides."""
        if old.scores is None or new.scores is None:
            return self._merit(new) - self._merit(old)
        changes = np.subtract(new.scores, old.scores)
        if self.metric not in BY_TRANSCRIPTS:
            changes = soften(changes)
        bound = np.sort(np.abs(changes))[-2:][0]
        return float(np.clip(changes, -bound, bound).sum())

    def _replaces(self, old: Validation, new: Validation) -> bool:
        gain = self._gain(old, new)
        return gain > 0 or (gain == 0 and new.wins_ties and self._merit(new) >= self._merit(old))

    def add(self, entry: Validation) -> bool:
        """True if it is the best so far."""
        if self.history and self.metric not in BY_TRANSCRIPTS:
            share = _MIN_WORD_SHARE_OF_LAST if self.metric == "last" else MIN_WORD_SHARE
            entry.rejected = _degeneration(self.history[0].words, entry.words, share)
        self.history.append(entry)
        return self.best is entry

    def verdict(self) -> str:
        start, best = self.history[0], self.best
        if self.metric == "last":
            if best is start:
                return "Training did not help: the model came to loop or shrink. The starting model was kept."
            return f"Kept step {best.step}, the last not to loop or shrink. Its accuracy is unknown."
        name = CHOOSER_NAMES[self.metric]
        before, after = start.metrics[self.metric], best.metrics[self.metric]
        if best is start:
            rejected = sum(entry.rejected is not None for entry in self.history)
            aside = f" ({rejected} rejected for looping or shrinking)" if rejected else ""
            if (peak := max(self._accepted, key=self._merit).metrics[self.metric]) != before:
                aside += f" once no single clip may decide, though one reached {peak:.3f}"
            return (
                f"Training did not help: no checkpoint beat the starting model's validation {name} of "
                f"{before:.3f}{aside}. The saved model behaves as the starting model does."
            )
        caveat = " A higher reward is not proof of fewer errors." if self.metric == "reward" else ""
        if not self.helped:
            caveat = " That is too little to show a gain."
        return f"Kept step {best.step}: validation {name} went from {before:.3f} to {after:.3f}.{caveat}"


def _degeneration(before: list[int], after: list[int], least_share: float) -> str | None:
    """A reward can be gamed, and without references these are the signs of it."""
    # One clip's loop or silence is no more to decide than one clip's gain, unless there is hardly another.
    spare = int(len(before) > _FEW_CLIPS)
    if after.count(-1) > before.count(-1) + spare:
        return "loops"
    # The end of a loop is not shrinking, so only clips that loop in neither are compared.
    pairs = [(old, new) for old, new in zip(before, after, strict=True) if old >= 0 and new >= 0]
    pairs = sorted(pairs, key=lambda pair: pair[1] - pair[0])[spare:]
    if sum(new for _, new in pairs) < least_share * sum(old for old, _ in pairs):
        return "shrinks"
    return None
