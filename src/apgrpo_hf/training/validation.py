"""Transcribes held-out clips during training, on every process, and measures the result."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import batched
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np
from accelerate.utils import gather_object
from datasets import Dataset

from apgrpo_hf.audio.perturbation import seed_of
from apgrpo_hf.corpora.records import CONTROL
from apgrpo_hf.dataset.reading import require_columns, transcribed_rows, with_array_ppg
from apgrpo_hf.errors import InputError
from apgrpo_hf.metrics import count_word_errors
from apgrpo_hf.metrics.ras import count_ras
from apgrpo_hf.models.memory import release_freed_memory
from apgrpo_hf.policies.base import Policy
from apgrpo_hf.text.placeholder import without_placeholders
from apgrpo_hf.training.batches import Batch, collate, with_noise
from apgrpo_hf.training.selection import BY_TRANSCRIPTS
from apgrpo_hf.training.sharding import whole_weights

Batches = Iterator[tuple[list[int], Batch]]
ClipFigures = Callable[[list[str], Batch], dict[str, list[float]]]
"""Figures besides WER, each with one value for every clip; NaN where there is none."""


class Heard(NamedTuple):
    row: int
    text: str
    words: int
    """-1 for a loop."""
    figures: dict[str, float]


def select_validation(dataset: Dataset, metric: str | None) -> Dataset:
    """The clips that choose the checkpoint: no controls beside patients, and for WER, transcribed ones."""
    require_columns(dataset, ("id", "audio"), "The validation split")
    if "condition" in dataset.column_names and set(dataset["condition"]) != {CONTROL}:
        dataset = dataset.select(
            [index for index, condition in enumerate(dataset["condition"]) if condition != CONTROL]
        )
    if metric in BY_TRANSCRIPTS:
        dataset = dataset.select(transcribed_rows(dataset))
    if not len(dataset):
        raise InputError(f"The validation split has no clip to measure {metric} on.")
    return with_array_ppg(dataset)


def transcribe(
    policy: Policy, dataset: Dataset, args: Any, autocast: Any, figures: ClipFigures
) -> list[Heard]:
    """In the dataset's order. Every process calls it, and gets all of it."""
    with own_batches(policy, dataset, args) as batches:
        own = list(_heard(policy, batches, args, autocast, figures))
    return sorted(gather_object(own))


@contextmanager
def own_batches(policy: Policy, dataset: Dataset, args: Any) -> Iterator[Batches]:
    """This process's share, with the rows' indices. Meanwhile the policy hears as any other program will."""
    durations = dataset["duration"][:] if "duration" in dataset.column_names else [0] * len(dataset)
    share = np.argsort(durations, kind="stable")[args.process_index :: args.world_size].tolist()

    def batches() -> Batches:
        for rows in map(list, batched(share, args.per_device_eval_batch_size, strict=False)):
            release_freed_memory()
            batch = collate([dataset[row] for row in rows])
            policy.note_rows(batch.rows, batch.clips)
            yield rows, batch

    policy.eval()
    with whole_weights(policy), policy.using(padding_stride=policy.usual_padding_stride):
        yield batches()


def _heard(
    policy: Policy, batches: Batches, args: Any, autocast: Any, figures: ClipFigures
) -> Iterator[Heard]:
    for rows, batch in batches:
        pairs = zip(batch.clips, batch.rows, strict=True)
        with autocast():
            completions = policy.greedy(
                [with_noise(clip, args.noise_ratios(), seed_of(row["id"])) for clip, row in pairs]
            )
        texts = policy.texts(completions)
        stuck = completions.stuck(texts)
        by_name = figures(texts, batch)
        for offset, (row, text) in enumerate(zip(rows, texts, strict=True)):
            words = -1 if stuck[offset] else len(without_placeholders(text).split())
            yield Heard(row, text, words, {name: values[offset] for name, values in by_name.items()})


def mean_figures(heard: list[Heard]) -> dict[str, float]:
    metrics = {"looping_clips": float(sum(clip.words < 0 for clip in heard))}
    for name in heard[0].figures:
        if known := [clip.figures[name] for clip in heard if not np.isnan(clip.figures[name])]:
            metrics[name] = fmean(known)
    return metrics


def error_figures(heard: list[Heard], dataset: Dataset, language: str, args: Any) -> dict[str, float]:
    """On the clips that have a transcript."""
    if not (rows := transcribed_rows(dataset)):
        return {}
    references, texts = list(dataset.select(rows)["text"]), [heard[row].text for row in rows]
    errors = count_word_errors(references, texts, language)
    metrics = {"wer": errors.wer, "capped_wer": errors.capped_wer}
    if args.metric_for_best_model == "ras":
        metrics |= count_ras(references, texts, language, args.ras_alpha).pooled()
    return metrics


def clip_scores(heard: list[Heard], dataset: Dataset, language: str, args: Any) -> list[float] | None:
    """What each clip adds to the figure that chooses the checkpoint. Higher is better."""
    texts, metric = [clip.text for clip in heard], args.metric_for_best_model
    if metric not in BY_TRANSCRIPTS:
        return [clip.figures[metric] for clip in heard] if metric in heard[0].figures else None
    if metric == "ras":
        counts = count_ras(list(dataset["text"]), texts, language, args.ras_alpha)
        losses, words = -counts.gains, counts.words
    else:
        errors = count_word_errors(list(dataset["text"]), texts, language)
        losses, words = errors.errors, errors.words
    # Past wholly wrong, a longer loop is still worse, but by less than one word in all.
    excess = np.maximum(losses - words, 0)
    return (excess - losses - excess / (1 + excess)).tolist()
