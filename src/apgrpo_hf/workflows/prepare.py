"""From recordings to a Parquet dataset with splits and evidence."""

import hashlib
import json
import logging
import shutil
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.parquet as pq
from tqdm import tqdm

from apgrpo_hf import audio
from apgrpo_hf.corpora import CORPORA
from apgrpo_hf.corpora.records import SPLITS, Problems
from apgrpo_hf.corpora.screening import Clip, screen
from apgrpo_hf.corpora.splits import MIN_TRAINING_CLIPS
from apgrpo_hf.dataset import columns, writing
from apgrpo_hf.dataset.manifest import MANIFEST, EvidenceSource, Manifest
from apgrpo_hf.errors import InputError
from apgrpo_hf.evidence.alignment import align_words
from apgrpo_hf.evidence.journal import Journal, audio_key
from apgrpo_hf.evidence.ppg import PosteriorModel
from apgrpo_hf.evidence.source import describe_source
from apgrpo_hf.outputs import remove_own, require_unused, write_json_lines
from apgrpo_hf.policies.loading import best_device, check_model, load_policy
from apgrpo_hf.workflows import hardware

UNFINISHED = ".unfinished"
_WRITTEN_WITHOUT_SPACES = ("bo", "ja", "km", "lo", "my", "th", "yue", "zh")
logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class PrepareOptions:
    protocol: str | None = None
    fold: str | None = None
    seed: int = 0
    language: str = "en"
    evidence: bool = True
    anchor_model: str | None = None
    ctc_model: str | None = None
    batch_size: int | None = None
    download: bool = False
    overwrite: bool = False
    for_training: bool = False
    """Refuse, before the models run, splits too small to train on and to measure with."""


def prepare(corpus_name: str, source: Path, output: Path, options: PrepareOptions) -> Manifest:
    if corpus_name not in CORPORA:
        raise InputError(f"Unknown corpus {corpus_name!r}. The corpora: {', '.join(CORPORA)}.")
    corpus = CORPORA[corpus_name]
    protocol = options.protocol or next(iter(corpus.protocols))
    if protocol not in corpus.protocols:
        raise InputError(f"{corpus_name} has no protocol {protocol!r}, only {', '.join(corpus.protocols)}.")
    if options.language in _WRITTEN_WITHOUT_SPACES:
        raise InputError(
            f"The language {options.language!r} is not supported: it has no spaces between words."
        )
    work = output / UNFINISHED
    is_resuming = work.is_dir() and not (output / MANIFEST).exists()
    if output.is_file() or not (options.overwrite or is_resuming):
        require_unused(output)
    if options.download:
        if corpus.download is None:
            raise InputError(f"{corpus_name} cannot be downloaded.")
        corpus.download(source)

    problems = Problems()
    records = corpus.read(source, problems)
    work.mkdir(parents=True, exist_ok=True)
    with closing(Journal(work / "journal.sqlite")) as journal:
        clips = screen(records, options.language, problems, journal.add_audio)
        for line in problems.describe():
            logger.warning(line)
        if not clips:
            raise InputError(f"{source} holds no usable recording (WAV, FLAC, MP3 or OGG, up to 30 s).")
        corpus.protocols[protocol]([clip.record for clip in clips], options.fold, options.seed)
        splits = {name: part for name in SPLITS if (part := [c for c in clips if c.record.split == name])}
        if options.for_training:
            _require_enough(splits, source)

        evidence = _evidence_source(options) if options.evidence else None
        if evidence is not None:
            _recover_evidence(output, evidence, journal)
            _gather_evidence(clips, evidence, journal, options.batch_size or hardware.BATCH_SIZE)
        manifest = Manifest(
            corpus=corpus_name,
            protocol=protocol,
            fold=options.fold,
            seed=options.seed,
            language=options.language,
            clips={name: len(part) for name, part in splits.items()},
            problems=problems.counts(),
            content_id=_content_id(clips, evidence),
            evidence=evidence,
        )
        remove_own(work, [writing.SHARDS])
        for name, part in splits.items():
            writing.write_split(work, name, _rows(part, evidence, journal), columns.features(evidence))

    # An earlier dataset stays whole until its replacement is written.
    remove_own(output, writing.OWN_FILES)
    (output / "data").mkdir(exist_ok=True)
    for shard in list(work.glob(writing.SHARDS)):
        shard.replace(output / "data" / shard.name)
    write_json_lines(output / writing.PROBLEMS, problems.entries)
    writing.write_card(output, manifest)
    manifest.write(output)
    shutil.rmtree(work)
    return manifest


def _require_enough(splits: dict[str, list[Clip]], source: Path) -> None:
    if (count := len(splits.get("train", []))) < MIN_TRAINING_CLIPS:
        raise InputError(
            f"{source} has too few clips: {sum(map(len, splits.values()))} are usable, which leaves {count} "
            f"to train on, and the least is {MIN_TRAINING_CLIPS}."
        )
    if "test" not in splits:
        raise InputError(
            f"{source} gives its own splits, but no `test` clips to compare before and after on."
        )


def _evidence_source(options: PrepareOptions) -> EvidenceSource:
    anchor_model = options.anchor_model or hardware.defaults().anchor_model
    check_model(anchor_model, options.language)
    return describe_source(anchor_model, options.ctc_model or hardware.CTC_MODEL, options.language)


def _recover_evidence(output: Path, source: EvidenceSource, journal: Journal) -> None:
    """Take over what the same models made for the dataset that is being replaced."""
    for shard in output.glob(writing.SHARDS):
        with pq.ParquetFile(shard) as file:
            if "evidence_id" not in file.schema_arrow.names:
                continue
            for batch in file.iter_batches(32, columns=["audio", "anchors", "ppg", "evidence_id"]):
                found = (
                    (audio_key(row["audio"]["bytes"]), (row["anchors"], np.array(row["ppg"])))
                    for row in batch.to_pylist()
                    if row["evidence_id"] == source.id
                )
                journal.add_evidence(source.id, found)


def _gather_evidence(clips: list[Clip], source: EvidenceSource, journal: Journal, batch_size: int) -> None:
    durations = {clip.audio_key: clip.duration for clip in clips}
    # Clips of like length finish decoding together.
    waiting = sorted(durations.keys() - journal.finished(source.id), key=lambda key: (-durations[key], key))
    if done := len(durations) - len(waiting):
        logger.info("Reusing the evidence of %d of %d clips.", done, len(durations))
    if not waiting:
        return
    device = best_device()
    logger.info("Listening with %s and %s on %s.", source.anchor_model, source.ctc_model, device.type)
    recogniser = load_policy(source.anchor_model, source.language, device=device)
    posteriors, alphabet = PosteriorModel(source.ctc_model, device), source.alphabet()
    with tqdm(desc="Evidence", unit="clip", total=len(durations), initial=done) as progress:
        for first in range(0, len(waiting), batch_size):
            keys = waiting[first : first + batch_size]
            waveforms = [audio.from_bytes(journal.audio(key)) for key in keys]
            heard = zip(keys, recogniser.recognise(waveforms), posteriors(waveforms), strict=True)
            journal.add_evidence(
                source.id,
                [
                    (key, (align_words(words, ppg, durations[key], alphabet), ppg))
                    for key, words, ppg in heard
                ],
            )
            progress.update(len(keys))


def _rows(clips: list[Clip], source: EvidenceSource | None, journal: Journal) -> Iterator[dict[str, Any]]:
    for clip in clips:
        row = vars(clip.record) | {
            "audio": {"bytes": journal.audio(clip.audio_key), "path": None},
            "duration": clip.duration,
        }
        if source is not None:
            anchors, ppg = journal.evidence(source.id, clip.audio_key)
            row |= {"anchors": anchors, "ppg": list(ppg), "evidence_id": source.id}
        yield row


def _content_id(clips: list[Clip], source: EvidenceSource | None) -> str:
    content = [vars(clip.record) | {"path": clip.audio_key} for clip in clips]
    return hashlib.sha256(json.dumps([content, source and source.id]).encode()).hexdigest()[:16]
