"""A path has one unit for each frame. Merging its repeats and dropping its blanks gives its labels."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from apgrpo_hf.policies.completions import Word, split_into_words
from apgrpo_hf.policies.sampling import draw_tokens, nucleus, uniform_draws
from apgrpo_hf.spelling.speller import Speller


def draw_paths(logits: Tensor, group_size: int, temperature: float, top_p: float, seed: int) -> Tensor:
    """(group, frames), with each frame's unit drawn on its own."""
    if not temperature:
        return logits.argmax(dim=-1).expand(group_size, -1)
    distributions = nucleus((logits / temperature).log_softmax(dim=-1), top_p)
    draws = uniform_draws([seed], group_size, len(logits))[0].to(logits.device)
    frames = torch.arange(len(logits), device=logits.device).repeat(group_size)
    return draw_tokens(distributions, frames, draws.flatten()).view(group_size, -1)


def collapse(
    path: np.ndarray, probabilities: np.ndarray, seconds: float, blank: int
) -> tuple[list[int], np.ndarray]:
    """The labels, and for each its start, its end and its highest probability in between."""
    starts = np.flatnonzero(np.diff(path, prepend=-1))
    edges = np.append(starts, len(path)) * (seconds / len(path))
    timings = np.stack([edges[:-1], edges[1:], np.maximum.reduceat(probabilities, starts)], axis=1)
    is_label = path[starts] != blank
    return path[starts][is_label].tolist(), timings[is_label]


def timed_words(
    labels: list[int], timings: np.ndarray, speller: Speller, decode: Callable[[list[int]], str]
) -> list[Word]:
    starts, ends, probabilities = timings.T
    return [
        Word(text, float(probabilities[places].mean()), float(starts[places[0]]), float(ends[places[-1]]))
        for text, places in split_into_words(labels, [speller.pieces[label] for label in labels], decode)
    ]


def likeliest_words(ppg: np.ndarray, seconds: float, speller: Speller) -> list[tuple[str, float]]:
    """What a stored PPG's own model heard: each word with its probability."""
    log_probs = speller.emissions(ppg)[:, : speller.unknown]
    labels, timings = collapse(
        log_probs.argmax(axis=1), np.exp(log_probs.max(axis=1)), seconds, speller.blank
    )
    return [(word.text, word.probability) for word in timed_words(labels, timings, speller, speller.text)]
