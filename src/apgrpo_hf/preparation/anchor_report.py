"""How many anchors a dataset has, and how many of them are right."""

import logging
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from apgrpo_hf.corpora.records import PSEUDO_SENTENCE, Record
from apgrpo_hf.metrics import normalise
from apgrpo_hf.metrics.anchors import AnchorRule
from apgrpo_hf.spelling.words import spoken_words

_COUNTS = ("clips", "clips_without", "anchors", "checked", "right", "untimed_words")
_LOW_PRECISION, _ENOUGH_TO_JUDGE = 0.8, 10
logger = logging.getLogger(__name__)


def count_anchors(
    clips: Iterable[tuple[Record, Sequence[Mapping[str, Any]]]], language: str
) -> dict[str, dict[str, int]]:
    """By speaker, on natural clips, at the default threshold. Right means in the reference, in order."""
    rule = AnchorRule(language, similarity=1.0)
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for record, heard in clips:
        if record.kind == PSEUDO_SENTENCE:
            continue
        anchors, own = rule.select(heard), counts[record.speaker]
        own.update(clips=1, clips_without=int(not anchors), anchors=len(anchors))
        own.update(untimed_words=sum(word["start"] is None for word in heard))
        if record.text:
            # As written or as normalised: "colour" and "don't" are right in either form.
            texts = (record.text, normalise(record.text, language))
            right = max(len(rule.match(anchors, spoken_words(text, language))) for text in texts)
            own.update(checked=len(anchors), right=right)
    return {speaker: {name: own[name] for name in _COUNTS} for speaker, own in sorted(counts.items())}


def report_anchors(counts: dict[str, dict[str, int]]) -> None:
    for speaker, own in counts.items():
        precision = f"{own['right'] / own['checked']:.0%} right" if own["checked"] else "precision unknown"
        is_doubtful = own["checked"] >= _ENOUGH_TO_JUDGE and own["right"] < _LOW_PRECISION * own["checked"]
        logger.log(
            logging.WARNING if is_doubtful else logging.INFO,
            "Anchors of %s: %.1f a clip, %s; %d of %d clips have none; %d words have no times.%s",
            speaker,
            own["anchors"] / own["clips"],
            precision,
            own["clips_without"],
            own["clips"],
            own["untimed_words"],
            " Too many are wrong: make them again with an SFT adapter as --anchor-model."
            if is_doubtful
            else "",
        )
