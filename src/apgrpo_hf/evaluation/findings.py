"""Says in sentences what an evaluation's figures show, and no more than they show."""

from collections.abc import Iterator
from typing import Any

from apgrpo_hf.evaluation.comparison import anchor_keys, download_keys, other_anchor_keys

_NAMES = {"wer": "WER", "capped_wer": "Capped WER"}


def findings(metrics: dict[str, Any]) -> list[str]:
    lines = _without_references(metrics) if metrics["wer"] is None else _with_references(metrics)
    if metrics["apart"] or metrics["population"] != "natural speech":
        lines.append(f"These figures are for {metrics['population']}.")
    for name, part in metrics["apart"].items():
        if part["wer"] is not None:
            figure = f"{part['wer']:.3f}"
            if "baseline" in part:
                figure += f", from {part['baseline']['wer']:.3f}: {_judge(part['change']['wer'])}"
            lines.append(f"Scored apart, {name} ({part['clips']} clips): WER {figure}.")
    return [*_seen_takes(metrics), *lines]


def _seen_takes(metrics: dict[str, Any]) -> Iterator[str]:
    parts = [metrics, *metrics["apart"].values()]
    for key in (None, "baseline", *anchor_keys(metrics)):
        if seen := sum((part.get(key, {}) if key else part).get("seen_clips", 0) for part in parts):
            role = (key or "model").replace("_", " ")
            yield f"The {role} was trained on {seen} of these clips, so its figures are too good."


def _without_references(metrics: dict[str, Any]) -> list[str]:
    lines = [f"WER is unknown: none of the {metrics['clips']} {metrics['split']} clips has a transcript."]
    if baseline := metrics.get("baseline"):
        lines.append(
            f"The words of {metrics['change']['changed_clips']} clips changed. Looping clips went from "
            f"{baseline['looping_clips']} to {metrics['looping_clips']}, and the number of words from "
            f"{baseline['predicted_words']} to {metrics['predicted_words']}. A change may be for the worse."
        )
    lines.append(
        "To find out, type what is said in 10 to 30 clips, on the page of `apgrpo review` or into a .txt "
        "file beside each recording, and run `apgrpo adapt` (or `prepare`) again with --overwrite."
    )
    return lines


def _with_references(metrics: dict[str, Any]) -> list[str]:
    lines = [
        f"Measured on {metrics['clips_with_reference']} of {metrics['clips']} {metrics['split']} clips "
        f"({metrics['reference_words']} words)."
    ]
    for key, name in _NAMES.items():
        if "baseline" in metrics:
            lines.append(
                f"{name} went from {metrics['baseline'][key]:.3f} to {metrics[key]:.3f}: "
                f"{_judge(metrics['change'][key])}."
            )
        else:
            lines.append(f"{name} is {metrics[key]:.3f}.")
    if "sap_wer" in metrics:
        lines.append(
            f"The SAP challenge's WER, which forgives a disfluency left out, is {metrics['sap_wer']:.3f}."
        )
    if metrics["normaliser"] == "whisper":
        lines.append("Words were compared through Whisper's normaliser.")
    if "meaning_preservation" in metrics:
        figure = _score(metrics, "meaning_preservation")
        lines.append(f"Meaning preservation, as a model judges it, {figure}.")
    if count := metrics.get("phrases"):
        is_alone = not metrics.get("baseline", metrics).get("phrases")
        whose = "The model, but not its baseline," if is_alone else "Decoding"
        lines.append(f"{whose} favoured a list of {count} names and phrases.")
    if metrics["snr"] is not None:
        lines.append(f"White noise was added to every clip, at an SNR of {metrics['snr']:g} dB.")
    if metrics["gaps"] or metrics.get("baseline", {}).get("gaps"):
        figure = _score(metrics, "ras")
        lines.append(f"The model left {metrics['gaps']} gaps, which WER counts as errors. RAS {figure}.")
    if metrics.get("before_final_fit"):
        lines.append("After it was measured, the model also learnt these clips' transcripts, in a final fit.")
    for other in (metrics[key] for key in download_keys(metrics)):
        wer, capped = other["wer"], other["capped_wer"]
        lines.append(f"Untrained, {other['model']} has a WER of {wer:.3f}, or {capped:.3f} capped.")
    for anchor in (metrics[key] for key in other_anchor_keys(metrics)):
        line = f"The anchor model, {anchor['model']}, has a WER of {anchor['wer']:.3f}."
        if anchor["wer"] < metrics["wer"]:
            line += " It beats this model: if you can afford to run it, use it or adapt it instead."
        lines.append(line)
    return lines


def _score(metrics: dict[str, Any], key: str) -> str:
    """Of a figure for which higher is better."""
    if "baseline" not in metrics:
        return f"is {metrics[key]:.3f}"
    verdict = _judge(metrics["change"][key], higher_is_better=True)
    return f"went from {metrics['baseline'][key]:.3f} to {metrics[key]:.3f}: {verdict}"


def _judge(change: dict[str, Any], *, higher_is_better: bool = False) -> str:
    if change["difference"] == 0:
        return "no change"
    direction = "better" if (change["difference"] > 0) == higher_is_better else "worse"
    if change["interval"] is None:
        return f"{direction}, on too few clips to tell it from chance"
    low, high = change["interval"]
    doubt = ", but within chance" if low <= 0 <= high else ""
    return f"{direction}{doubt} (change {change['difference']:+.3f}, 95% interval {low:+.3f} to {high:+.3f})"
