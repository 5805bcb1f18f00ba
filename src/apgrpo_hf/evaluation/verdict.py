"""What a report opens with: the result, and the next step, for a reader who knows nothing of the field."""

from typing import Any, NamedTuple

_FEW_WORDS = 100
_HARD_TO_USE = 0.15


class Verdict(NamedTuple):
    result: str
    next_step: str


def verdict(metrics: dict[str, Any]) -> Verdict:
    """By capped WER, which never makes more than all of the words wrong."""
    if (after := metrics["capped_wer"]) is None:
        return Verdict(
            "How many words are wrong is unknown, because no test recording has a transcript.",
            "Type what is said in about 20 recordings, with “apgrpo review”. That both measures the model "
            "and teaches it.",
        )
    before = metrics.get("baseline", {}).get("capped_wer", after)
    # In tenths, unless that would hide a change or round the errors away.
    tenths = round(10 * before), round(10 * after)
    whole = 10 if min(before, after) >= 0.1 and (before == after or tenths[0] != tenths[1]) else 100
    old, new = round(whole * before), round(whole * after)
    result = f"About 1 word in {whole} is wrong" if new == 1 else f"About {new} words in {whole} are wrong"
    if new == 0:
        result = "Under 1 word in 100 is wrong" if after else "No word was wrong"
    is_doubtful = False
    if "baseline" in metrics:
        interval = metrics["change"]["capped_wer"]["interval"]
        is_doubtful = old != new and (interval is None or interval[0] <= 0 <= interval[1])
        result += ", as before" if old == new else f", {'down' if new < old else 'up'} from {old}"
    result += ", though that may be chance." if is_doubtful else "."
    return Verdict(result, _next_step(metrics, after > before, is_doubtful))


def _next_step(metrics: dict[str, Any], is_worse: bool, is_doubtful: bool) -> str:
    if metrics["seen_clips"]:
        return "Test on recordings that the model has not learnt from: on these, it looks better than it is."
    if is_worse and not is_doubtful:
        return "Keep using the earlier model."
    if is_doubtful or metrics["reference_words"] < _FEW_WORDS:
        return "Type what is said in more recordings: this test is too small to be sure of."
    if metrics["capped_wer"] > _HARD_TO_USE:
        return "Add recordings with transcripts, and adapt again."
    return "Try it on new recordings, and check its text where a mistake would matter."
