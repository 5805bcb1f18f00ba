"""Split protocols that more than one corpus uses."""

import hashlib
from collections.abc import Iterable

from apgrpo_hf.corpora.records import Record
from apgrpo_hf.errors import InputError

MANY_TRANSCRIPTS = 40
MIN_TRAINING_CLIPS = 8
MIN_VALIDATION_TRANSCRIPTS = 2
HELD_OUT_SHARE = 0.15


def shuffled_takes(takes: Iterable[str], seed: int) -> list[str]:
    """Ordered by a seeded hash, so that adding a recording hardly moves the others."""
    return sorted(set(takes), key=lambda take: hashlib.sha256(f"{seed}/{take}".encode()).digest())


def held_out_count(takes: int) -> int:
    return min(max(2, round(HELD_OUT_SHARE * takes)), takes // 3)


def split_by_transcripts(records: list[Record], seed: int) -> None:
    """Seeded, by take. Scarce transcripts are spent on measuring, since training can do without them."""
    takes = shuffled_takes((record.take for record in records), seed)
    with_text = {record.take for record in records if record.text is not None}
    transcribed = [take for take in takes if take in with_text]
    others = [take for take in takes if take not in with_text]
    size = held_out_count(len(takes))

    if not transcribed:
        test, validation = others[:size], others[size : 2 * size]
    elif len(transcribed) < 2 * MIN_VALIDATION_TRANSCRIPTS:
        test, validation = transcribed, others[:size]
    elif len(transcribed) < MANY_TRANSCRIPTS and len(others) >= MIN_TRAINING_CLIPS:
        test, validation = transcribed[::2], transcribed[1::2]
    else:
        size = held_out_count(len(transcribed))
        test, validation = transcribed[:size], transcribed[size : 2 * size]

    held_out = dict.fromkeys(test, "test") | dict.fromkeys(validation, "validation")
    for record in records:
        record.split = held_out.get(record.take, "train")


def held_out_speakers(records: list[Record], fold: str | None, seed: int) -> None:
    """Test on the speaker `fold` (the first by name), and validate on the next who is not the largest."""
    speakers = sorted({record.speaker for record in records}, key=str.casefold)
    if len(speakers) < 3:
        raise InputError(f"held-out-speakers needs three speakers, but found only {', '.join(speakers)}.")
    matches = [speaker for speaker in speakers if fold is None or speaker.casefold() == fold.casefold()]
    if not matches:
        raise InputError(f"--fold {fold} is not a speaker. The speakers: {', '.join(speakers)}.")
    index = speakers.index(matches[0])
    rest = speakers[index + 1 :] + speakers[:index]
    rest.remove(max(reversed(rest), key=lambda speaker: sum(r.speaker == speaker for r in records)))
    for record in records:
        record.split = {matches[0]: "test", rest[0]: "validation"}.get(record.speaker, "train")
