"""Checks every record before any model loads."""

from collections.abc import Callable
from dataclasses import dataclass

from tqdm import tqdm

from apgrpo_hf import audio
from apgrpo_hf.corpora.records import Problems, Record
from apgrpo_hf.errors import InputError
from apgrpo_hf.metrics import normalise


@dataclass(frozen=True)
class Clip:
    record: Record
    audio_key: str
    duration: float


def screen(
    records: list[Record], language: str, problems: Problems, store: Callable[[bytes], str]
) -> list[Clip]:
    """The usable records. `store` takes each one's FLAC, and answers with a key for its content."""
    by_id: dict[str, Record] = {}
    for record in records:
        if (first := by_id.setdefault(record.id, record)) is not record:
            raise InputError(
                f"{first.path} and {record.path} have the duplicate id {record.id!r}. Rename one."
            )

    clips = []
    by_audio: dict[str, Record] = {}
    for record in tqdm(records, desc="Checking audio", unit="clip", disable=None):
        try:
            samples = audio.read_clip(record.path)
        except audio.BadAudio as error:
            problems.skip(record.path, error.reason)
            continue
        if record.text is not None:
            record.text = " ".join(record.text.split())
            if not normalise(record.text, language):
                problems.keep_untranscribed(record.path, "blank transcript")
                record.text = None
        key = store(audio.to_flac(samples))
        # A copied file is the same take, or it could be trained on and then tested on.
        original = by_audio.setdefault(key, record)
        if original.split != record.split:
            raise InputError(
                f"{original.path} ({original.split}) and {record.path} ({record.split}) hold the same audio."
            )
        record.take = original.take
        clips.append(Clip(record, key, len(samples) / audio.SAMPLE_RATE))
    return clips
