"""Keeps held-out speech out of training, and measures the overlap that a protocol allows."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from pathlib import Path

from apgrpo_hf.corpora.records import SPLITS, Clip, Problems, Record, describe_span
from apgrpo_hf.errors import InputError
from apgrpo_hf.metrics import normalise


def require_takes_whole(clips: Iterable[Clip]) -> None:
    by_take: dict[str, Clip] = {}
    for clip in clips:
        first = by_take.setdefault(clip.record.take, clip)
        if first.record.split != clip.record.split:
            cause = "hold the same audio" if first.audio_key == clip.audio_key else "are one take"
            raise InputError(
                f"{first.record.path} ({first.record.split}) and {clip.record.path} ({clip.record.split}) "
                f"{cause}, which cannot be in two splits."
            )


def without_leaks(clips: list[Clip], problems: Problems) -> list[Clip]:
    """The clips that the protocol placed. Audio filed under several takes stays where it is held out."""
    placed = [clip for clip in clips if clip.record.split]
    require_takes_whole(placed)
    ranks: dict[str, int] = defaultdict(int)
    for clip in placed:
        ranks[clip.audio_key] = max(ranks[clip.audio_key], SPLITS.index(str(clip.record.split)))
    kept = []
    for clip in clips:
        part = describe_span(clip.offset, clip.offset + clip.duration) if clip.record.recording else None
        if clip.record.split is None:
            problems.skip(clip.record.path, "left out by the protocol", part)
        elif clip.record.split != SPLITS[ranks[clip.audio_key]]:
            problems.skip(clip.record.path, "the same audio as a held-out clip", part)
        else:
            kept.append(clip)
    return kept


def measure_overlap(
    splits: dict[str, list[Clip]], language: str, seen_by_anchor_model: Collection[str]
) -> dict[str, dict[str, int]]:
    """For each split, how many of its clips share something with the training split."""
    training = [clip.record for clip in splits.get("train", [])]
    speakers, wholes = {record.speaker for record in training}, {record.whole for record in training}
    prompts = {normalise(record.text, language) for record in training if record.text}
    overlap = {}
    for name, clips in splits.items():
        texts = [normalise(clip.record.text, language) for clip in clips if clip.record.text]
        overlap[name] = {
            "transcribed": len(texts),
            "speaker_in_train": sum(clip.record.speaker in speakers for clip in clips),
            "prompt_in_train": sum(text in prompts for text in texts),
            "recording_in_train": sum(clip.record.whole in wholes for clip in clips),
            "seen_by_anchor_model": sum(
                any(m in seen_by_anchor_model for m in clip.fingerprints) for clip in clips
            ),
        }
    return overlap


def count_unused(files: Iterable[Path], read: list[Record], kept: list[Clip], problems: Problems) -> None:
    """Give a reason for every file that is neither behind a clip nor counted yet."""
    used = {path for clip in kept for path in (clip.record.path, *clip.record.companions)}
    counted = {entry["file"] for entry in problems.entries if entry["action"] == "skipped"}
    known = {path for record in read for path in (record.path, *record.companions)}
    for path in files:
        if path not in used and str(path) not in counted:
            problems.skip(
                path, "belongs only to audio that was skipped" if path in known else "not used by this reader"
            )
