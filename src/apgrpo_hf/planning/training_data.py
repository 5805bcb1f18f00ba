"""Chooses the clips that a run trains and validates on."""

from datasets import Dataset, concatenate_datasets, interleave_datasets

from apgrpo_hf.corpora.records import PSEUDO_SENTENCE
from apgrpo_hf.corpora.splits import MIN_TRAINING_CLIPS
from apgrpo_hf.dataset.reading import PreparedDataset, transcribed_rows
from apgrpo_hf.errors import InputError
from apgrpo_hf.training.inputs import hold_out
from apgrpo_hf.training.sft import select_transcribed, with_sft_columns

_LEAST_REPEATED = 16


def training_splits(dataset: PreparedDataset, seed: int, wanted: str = "natural") -> tuple[Dataset, Dataset]:
    """Training and validation clips. Without a validation split, some training takes are held out."""
    clips = _of_kind(dataset, "train", wanted)
    if "validation" in dataset.splits:
        validation = _of_kind(dataset, "validation", wanted)
    elif wanted != "natural":
        raise InputError(
            f"{dataset.folder} has no validation split, and its pseudo-sentences share their words."
        )
    else:
        clips, validation = hold_out(clips, seed)
    if len(clips) < MIN_TRAINING_CLIPS:
        raise InputError(
            f"{dataset.folder} has too few clips to train on: {len(clips)} of {MIN_TRAINING_CLIPS}."
        )
    return clips, validation


def final_fit_size(learnt: int, held_out: int) -> int:
    return held_out + min(learnt, max(held_out, _LEAST_REPEATED))


def final_fit_clips(dataset: PreparedDataset, clips: Dataset, seed: int) -> Dataset:
    """The held-out transcripts, with some that were learnt before, so that those are not forgotten."""
    held_out = [_of_kind(dataset, name, "natural") for name in dataset.splits if name != "train"]
    new = [with_sft_columns(part.select(transcribed_rows(part))) for part in held_out]
    if not (count := sum(map(len, new))):
        raise InputError(f"final_fit needs held-out transcripts, and {dataset.folder} has none.")
    old = with_sft_columns(clips.select(transcribed_rows(clips))).shuffle(seed, keep_in_memory=True)
    return concatenate_datasets([*new, old.take(final_fit_size(len(old), count) - count)])


def mixed(
    main: PreparedDataset, clips: Dataset, validation: Dataset, others: list[str], weights: list[float] | None
) -> Dataset:
    """With weights, an epoch lasts until every clip has been drawn, so smaller datasets repeat."""
    if not others:
        return clips
    held_out = [validation, *([main.split("test")] if "test" in main.splits else [])]
    protected = {mark for split in held_out for marks in split["fingerprints"] for mark in marks}
    parts = [clips]
    for extra in map(PreparedDataset.open, others):
        if extra.manifest.language != main.manifest.language:
            raise InputError(f"{extra.folder} and {main.folder} are in different languages.")
        own = select_transcribed(_of_kind(extra, "train", "natural"), f"Mixing in {extra.folder}")
        if leaks := sum(not protected.isdisjoint(marks) for marks in own["fingerprints"]):
            raise InputError(
                f"{extra.folder} trains on {leaks} clips that {main.folder} validates or tests on."
            )
        parts.append(own)
    parts = [with_sft_columns(part) for part in parts]
    if weights is None:
        return concatenate_datasets(parts)
    shares = [weight / sum(weights) for weight in weights]
    return interleave_datasets(parts, shares, seed=0, stopping_strategy="all_exhausted")


def _of_kind(dataset: PreparedDataset, split: str, wanted: str) -> Dataset:
    clips = dataset.split(split, ("id", "take", "audio", "kind"))
    if wanted == "all":
        return clips
    rows = [i for i, kind in enumerate(clips["kind"]) if (kind == PSEUDO_SENTENCE) == (wanted != "natural")]
    if not rows:
        raise InputError(
            f"{dataset.folder} ({split}) has no pseudo-sentences. Prepare it with --pseudo-sentences, "
            "or train with --clips natural."
        )
    return clips.select(rows)
