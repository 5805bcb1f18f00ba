"""The CTC forward and Viterbi recursions.

State 2i + 1 is label i; the even states are the blanks around the labels.
"""

from collections.abc import Iterable

import numpy as np
from numba import njit


def frames_needed(labels: np.ndarray) -> int:
    """One frame a label, and a blank between equal neighbours."""
    return len(labels) + int((labels[1:] == labels[:-1]).sum())


def _states(log_probs: np.ndarray, labels: np.ndarray, blank: int) -> np.ndarray:
    states = np.full(2 * len(labels) + 1, blank, dtype=np.int64)
    states[1::2] = labels
    if states.min() < 0 or states.max() >= log_probs.shape[1]:
        raise ValueError("A label is not a column of log_probs.")
    return states


def ctc_log_likelihood(log_probs: np.ndarray, labels: np.ndarray, blank: int) -> float:
    """log P(labels) under frames-by-units `log_probs`; -inf if the labels do not fit in the frames."""
    return float(_forward(np.ascontiguousarray(log_probs, np.float32), _states(log_probs, labels, blank)))


def ctc_align(log_probs: np.ndarray, labels: np.ndarray, blank: int) -> np.ndarray | None:
    """For each frame, its label's index on the best path, or -1 for a blank. None if they do not fit."""
    if frames_needed(labels) > len(log_probs):
        return None
    path = _viterbi(np.ascontiguousarray(log_probs, np.float32), _states(log_probs, labels, blank))
    return np.where(path % 2 == 1, path // 2, -1)


@njit(cache=True, nogil=True)
def _forward(log_probs: np.ndarray, states: np.ndarray) -> float:
    # Before the first frame, all paths stand in the opening blank.
    alpha = np.full(len(states), -np.inf)
    alpha[0] = 0.0
    for frame in range(len(log_probs)):
        for state in range(len(states) - 1, -1, -1):
            stay = alpha[state]
            step = alpha[state - 1] if state >= 1 else -np.inf
            skip = alpha[state - 2] if state >= 2 and states[state] != states[state - 2] else -np.inf
            top = max(stay, step, skip)
            if top > -np.inf:
                total = np.exp(stay - top) + np.exp(step - top) + np.exp(skip - top)
                alpha[state] = top + np.log(total) + log_probs[frame, states[state]]
    return np.logaddexp(alpha[-1], alpha[-2]) if len(states) > 1 else alpha[0]


@njit(cache=True, nogil=True)
def _viterbi(log_probs: np.ndarray, states: np.ndarray) -> np.ndarray:
    best = np.full(len(states), -np.inf)
    best[0] = 0.0
    moves = np.zeros((len(log_probs), len(states)), np.int8)
    for frame in range(len(log_probs)):
        for state in range(len(states) - 1, -1, -1):
            move = 0
            if state >= 1 and best[state - 1] > best[state]:
                move = 1
            if state >= 2 and states[state] != states[state - 2] and best[state - 2] > best[state - move]:
                move = 2
            best[state] = best[state - move] + log_probs[frame, states[state]]
            moves[frame, state] = move
    state = len(states) - 1
    if state > 0 and best[state - 1] > best[state]:
        state -= 1
    path = np.empty(len(log_probs), np.int64)
    for frame in range(len(log_probs) - 1, -1, -1):
        path[frame] = state
        state -= moves[frame, state]
    return path


def ctc_divide(
    pieces: Iterable[np.ndarray], labels: np.ndarray, breaks: np.ndarray, blank: int
) -> tuple[np.ndarray, float]:
    """Align `labels` to consecutive pieces of a recording, holding one piece's log-probabilities at a time.

    A piece may end only at one of `breaks`, label indices that rise from 0 to len(labels). Gives the
    index into `breaks` where each piece ends on the best path, and its score: -inf if the labels do not fit.
    """
    at_break = np.full(len(breaks), -np.inf)
    at_break[0] = 0.0
    origins = []
    for log_probs in pieces:
        states = _states(log_probs, labels, blank)
        scores, origin = np.full(len(states), -np.inf), np.zeros(len(states), np.int32)
        scores[2 * breaks], origin[2 * breaks] = at_break, np.arange(len(breaks))
        _advance(np.ascontiguousarray(log_probs, np.float32), states, scores, origin)
        on_label = np.maximum(2 * breaks - 1, 0)
        ends = np.where(scores[on_label] > scores[2 * breaks], on_label, 2 * breaks)
        at_break = scores[ends]
        origins.append(origin[ends])
    chosen = [len(breaks) - 1]
    for origin in origins[:0:-1]:
        chosen.append(origin[chosen[-1]])
    return np.array(chosen[::-1]), float(at_break[-1])


@njit(cache=True, nogil=True)
def _advance(log_probs: np.ndarray, states: np.ndarray, scores: np.ndarray, origins: np.ndarray) -> None:
    """Viterbi, carrying where each path entered the piece in place of its whole history."""
    count = len(states)
    # Two places of padding, and separate arrays to read and write, let the inner loop be vectorised.
    old, new = np.full(count + 2, -np.inf), np.full(count + 2, -np.inf)
    old_origin, new_origin = np.zeros(count + 2, np.int32), np.zeros(count + 2, np.int32)
    old[2:], old_origin[2:] = scores, origins
    skip_cost = np.full(count, -np.inf)
    skip_cost[2:] = np.where(states[2:] != states[:-2], 0.0, -np.inf)
    columns = states.astype(np.uint32)
    for frame in range(len(log_probs)):
        row = log_probs[frame]
        for state in range(count):
            stay, step, skip = old[state + 2], old[state + 1], old[state] + skip_cost[state]
            stayed, stepped, skipped = old_origin[state + 2], old_origin[state + 1], old_origin[state]
            best, came = (step, stepped) if step > stay else (stay, stayed)
            new_origin[state + 2] = skipped if skip > best else came
            new[state + 2] = (skip if skip > best else best) + row[columns[state]]
        old, new, old_origin, new_origin = new, old, new_origin, old_origin
    scores[:], origins[:] = old[2:], old_origin[2:]
