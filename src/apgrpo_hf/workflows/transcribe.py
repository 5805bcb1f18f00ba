"""Transcribes recordings of any length."""

import json
import logging
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from pathlib import Path

import numpy as np

from apgrpo_hf import audio, checkpoints
from apgrpo_hf.errors import InputError
from apgrpo_hf.evaluation.subtitles import FORMATS, Segment, speech_times
from apgrpo_hf.evidence.source import describe_source
from apgrpo_hf.metrics.abstaining import below_threshold
from apgrpo_hf.outputs import write_text
from apgrpo_hf.pauses import cut_at_pauses
from apgrpo_hf.placeholder import with_gaps
from apgrpo_hf.workflows import hardware
from apgrpo_hf.workflows.jobs import Transcribe

logger = logging.getLogger(__name__)


def transcribe_files(
    model: str,
    paths: Sequence[Path],
    language: str | None = None,
    form: str = "text",
    output: Path | None = None,
    *,
    abstain_below: float | None = None,
    rerank: bool = False,
    ctc_model: str | None = None,
    overwrite: bool = False,
) -> Iterator[str]:
    """Yield each file's transcript, or where it was written. Bad files are named at the end."""
    if output is None and len(paths) > 1 and form in ("srt", "vtt"):
        raise InputError("Subtitles for several recordings need an --output-dir.")
    targets = _targets(paths, output, form, overwrite) if output else {}
    language = language or checkpoints.run_summary(model).get("language", "en")
    reranking = describe_source(model, ctc_model, language) if rerank else None
    job, failures = Transcribe(model, language, reranking=reranking), []
    for path in paths:
        try:
            # Decoding is cheap beside the model, and a truncated file shows only at its end.
            if not sum(not audio.is_silent(block) for block in audio.stream(path)):
                raise audio.BadAudio(path, "silence")
        except audio.BadAudio as error:
            failures.append(str(error))
            continue
        text = FORMATS[form](_transcribe(job, path, abstain_below))
        if form == "json":
            text = json.dumps({"file": str(path)} | json.loads(text), ensure_ascii=False)
        if output:
            write_text(targets[path], text + "\n")
            yield f"Wrote {targets[path]}"
        else:
            yield f"{path}\t{text}" if len(paths) > 1 and form == "text" else text
    if failures:
        raise InputError("\n  ".join([f"{len(failures)} of {len(paths)} not transcribed:", *failures]))


def _targets(paths: Sequence[Path], output: Path, form: str, overwrite: bool) -> dict[Path, Path]:
    if output.is_file():
        raise InputError(f"{output} is a file; the output must be a folder.")
    targets = {path: output / f"{path.stem}.{form.replace('text', 'txt')}" for path in paths}
    sources: dict[str, Path] = {}
    for path, target in targets.items():
        if (other := sources.setdefault(target.name.casefold(), path)) != path:
            raise InputError(f"{other} and {path} would both be written to {target}.")
        if target.exists() and not overwrite:
            raise InputError(f"{target} exists. Choose another --output-dir, or pass --overwrite.")
    return targets


def _transcribe(job: Transcribe, path: Path, abstain_below: float | None) -> list[Segment]:
    places: list[tuple[float, float, np.ndarray]] = []

    def audible_pieces() -> Iterator[np.ndarray]:
        # Given silence, Whisper invents words.
        for start, piece in cut_at_pauses(audio.stream(path)):
            if not audio.is_silent(piece):
                places.append((start, start + len(piece) / audio.SAMPLE_RATE, speech_times(start, piece)))
                yield piece

    segments = []
    pieces = audible_pieces()
    batches = iter(lambda: list(islice(pieces, hardware.BATCH_SIZE)), [])
    for index, prediction in enumerate(chain.from_iterable(map(job.predict, batches))):
        start, end, times = places[index]
        if prediction.looping:
            logger.warning("%s: the model loops in the piece from %.0f s; words may be lost.", path, start)
        text = prediction.text if abstain_below is None else below_threshold(prediction.words, abstain_below)
        segments.append(Segment(start, end, " ".join(with_gaps(text).split()), prediction.looping, times))
    return segments
