"""Split protocols that more than one corpus uses."""

import hashlib
import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from apgrpo_hf.corpora.records import CONTROL, SPLITS, Clip, Record
from apgrpo_hf.errors import InputError

MANY_TRANSCRIPTS = 40
MIN_TRAINING_CLIPS = 8
MIN_VALIDATION_TRANSCRIPTS = 2
HELD_OUT_SHARE = 0.15
_ENOUGH_TO_TEST = 10
# Clips without a transcript show only what changed, and whether a model collapsed.
_ENOUGH_TO_WATCH = 6
_FOLDS = ("1", "2", "3", "4", "5")


def shuffled(names: Iterable[str], seed: int) -> list[str]:
    """Ordered by a seeded hash, so that adding a recording hardly moves the others."""
    return sorted(set(names), key=lambda name: hashlib.sha256(f"{seed}/{name}".encode()).digest())


def held_out_count(takes: int) -> int:
    return min(max(2, round(HELD_OUT_SHARE * takes)), takes // 3)


def held_out_share(names: Iterable[str], seed: int) -> set[str]:
    order = shuffled(names, seed)
    return set(order[: held_out_count(len(order))])


def refuse_fold(fold: str | None) -> None:
    if fold is not None:
        raise InputError(
            "This protocol has no folds. Leave out --fold, or choose a --protocol that has them."
        )


def as_shipped(records: list[Record], fold: str | None, seed: int) -> None:
    """The reader has set every split."""
    refuse_fold(fold)


def test_on_all(records: list[Record], seed: int) -> None:
    for record in records:
        record.split = "test"


def split_by_transcripts(records: list[Record], seed: int) -> None:
    """Seeded, by take. Scarce transcripts are spent on measuring, since training can do without them."""
    transcribed, others = _takes_by_text(records, seed)
    size = held_out_count(len(transcribed) + len(others))

    if not transcribed:
        test, validation = others[:size], others[size : 2 * size]
    elif len(transcribed) < 2 * MIN_VALIDATION_TRANSCRIPTS:
        test, validation = transcribed, others[:size]
    elif len(transcribed) < MANY_TRANSCRIPTS and len(others) >= MIN_TRAINING_CLIPS:
        test, validation = transcribed[::2], transcribed[1::2]
    else:
        size = held_out_count(len(transcribed))
        test, validation = transcribed[:size], transcribed[size : 2 * size]
    _hold_out(records, test, validation, seed)


def split_sparingly(records: list[Record], seed: int) -> None:
    """Seeded, by take. As few as will measure are held out, and each transcript more adds to some split."""
    transcribed, others = _takes_by_text(records, seed)
    size, count = held_out_count(len(transcribed) + len(others)), len(transcribed)
    tested = min(size, max(round(HELD_OUT_SHARE * count), min(math.ceil(count / 3), _ENOUGH_TO_TEST)))
    test = transcribed[:tested] or others[: min(size, _ENOUGH_TO_WATCH)]
    choosing = max(0, (count - MANY_TRANSCRIPTS) // 10)
    order = [*transcribed[tested : tested + choosing], *others, *transcribed[tested + choosing :]]
    left = [take for take in order if take not in test]
    _hold_out(records, test, left[: max(choosing, min(size, _ENOUGH_TO_WATCH))], seed)


class Place(NamedTuple):
    split: str
    has_text: bool


def keep_places(clips: Sequence[Clip], earlier: Mapping[str, Place], seed: int) -> None:
    """Put takes back where they were. Only one that has gained or lost its own transcript is placed anew."""
    placed = [clip for clip in clips if clip.record.split]
    wanted = {clip.record.take: str(clip.record.split) for clip in placed}
    with_text = {clip.record.take for clip in placed if clip.record.text is not None}
    kept: dict[str, str] = {}
    for clip in placed:
        take, place = clip.record.take, earlier.get(clip.fingerprints[0])
        if place and place.has_text == (clip.record.text is not None):
            kept[take] = max(place.split, kept.get(take, "train"), key=SPLITS.index)
    if not kept:
        return
    splits, free = wanted | kept, shuffled(with_text - kept.keys(), seed)
    for split in ("test", "validation"):
        # The protocol may have chosen takes that must stay in training. New transcripts make up for them.
        lacking = sum((wanted[take] == split) - (splits[take] == split) for take in with_text)
        splits |= dict.fromkeys([take for take in free if splits[take] == "train"][: max(0, lacking)], split)
        if split not in splits.values():
            splits |= {take: split for take in wanted if wanted[take] == split}
    for clip in placed:
        clip.record.split = splits[clip.record.take]


def _takes_by_text(records: list[Record], seed: int) -> tuple[list[str], list[str]]:
    """Those with a transcript, and the others, each in a seeded order."""
    takes = shuffled((record.take for record in records), seed)
    with_text = {record.take for record in records if record.text is not None}
    return [take for take in takes if take in with_text], [take for take in takes if take not in with_text]


def _hold_out(records: list[Record], test: list[str], validation: list[str], seed: int) -> None:
    with_text = {record.take for record in records if record.text is not None}
    held_out = dict.fromkeys(test, "test") | dict.fromkeys(validation, "validation")
    if any(record.recording for record in records):
        held_out = _in_whole_recordings(records, held_out, with_text, seed) or held_out
    for record in records:
        record.split = held_out.get(record.take, "train")


def _in_whole_recordings(
    records: list[Record], wanted: dict[str, str], with_text: set[str], seed: int
) -> dict[str, str] | None:
    """Held-out parts like `wanted` that divide no recording, or None if the recordings are too few."""
    whole_of = {record.take: record.whole for record in records}
    sizes, transcripts = Counter(whole_of.values()), Counter(whole_of[take] for take in with_text)
    free, split_of = shuffled(sizes, seed), {}
    for split in ("test", "validation"):
        takes = [take for take, name in wanted.items() if name == split]
        useful = transcripts if with_text.intersection(takes) else sizes
        # Scarce transcripts may all be in test and validation, so test must leave some.
        most_useful = max(len(takes), 0.6 * useful.total())
        found = size = 0
        for whole in list(free):
            fits = size + sizes[whole] <= 0.4 * len(whole_of) and found + useful[whole] <= most_useful
            if found < len(takes) and useful[whole] and fits:
                found, size, split_of[whole] = found + useful[whole], size + sizes[whole], split
                free.remove(whole)
        if found < len(takes) / 2:
            return None
    if sum(sizes[whole] for whole in free) < min(MIN_TRAINING_CLIPS, len(whole_of) - len(wanted)):
        return None
    return {take: split_of[whole] for take, whole in whole_of.items() if whole in split_of}


def patients(records: Iterable[Record]) -> list[str]:
    return sorted({record.speaker for record in records if record.condition != CONTROL}, key=str.casefold)


def tested_speaker(records: list[Record], fold: str | None) -> str:
    """The speaker that `fold` names, or the first who is not a control."""
    speakers = patients(records)
    matches = [speaker for speaker in speakers if fold is None or speaker.casefold() == fold.casefold()]
    if not matches:
        wanted = "There is nobody but controls to test on" if fold is None else f"--fold {fold} is no fold"
        raise InputError(f"{wanted}. The speakers that can be held out: {', '.join(speakers) or 'none'}.")
    return matches[0]


def held_out_speakers(records: list[Record], fold: str | None, seed: int) -> None:
    """Test on the speaker `fold` (the first by name), and validate on the next who is not the largest."""
    speakers, tested = patients(records), tested_speaker(records, fold)
    if len(speakers) < 3:
        raise InputError(f"held-out-speakers needs three speakers, but found only {', '.join(speakers)}.")
    index, sizes = speakers.index(tested), Counter(record.speaker for record in records)
    rest = speakers[index + 1 :] + speakers[:index]
    rest.remove(max(reversed(rest), key=sizes.__getitem__))
    for record in records:
        record.split = {tested: "test", rest[0]: "validation"}.get(record.speaker, "train")


def validate_on_takes(records: Sequence[Record], seed: int) -> None:
    """Move some of the patients' training takes to validation."""
    training = [record for record in records if record.split == "train" and record.condition != CONTROL]
    chosen = held_out_share((record.whole for record in training), seed)
    for record in training:
        if record.whole in chosen:
            record.split = "validation"


def official_participants(records: list[Record], fold: str | None, seed: int) -> None:
    """Keep the test set that the reader marked; without one, hold out some of the patients."""
    refuse_fold(fold)
    tested = {record.speaker for record in records if record.split == "test"}
    _by_participant(records, tested or held_out_share(patients(records), seed), seed)


def five_fold(records: list[Record], fold: str | None, seed: int) -> None:
    """By participant, each fold with its share of patients and of controls."""
    if (fold := fold or _FOLDS[0]) not in _FOLDS:
        raise InputError(f"--fold {fold} is no fold. The folds: {', '.join(_FOLDS)}.")
    ill = set(patients(records))
    order = sorted(shuffled((record.speaker for record in records), seed), key=lambda name: name not in ill)
    _by_participant(records, set(order[int(fold) - 1 :: len(_FOLDS)]), seed)


def fold_names(protocol: str, records: list[Record]) -> list[str]:
    """Any other protocol that has folds holds out one speaker in each."""
    return list(_FOLDS) if protocol == "five-fold" else patients(records)


def _by_participant(records: list[Record], tested: set[str], seed: int) -> None:
    validated = held_out_share(set(patients(records)) - tested, seed)
    for record in records:
        speaker = record.speaker
        record.split = "test" if speaker in tested else "validation" if speaker in validated else "train"


BY_PARTICIPANT = {
    "official": official_participants,
    "five-fold": five_fold,
    "held-out-speakers": held_out_speakers,
}
