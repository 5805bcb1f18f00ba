"""From recordings to a Parquet dataset with splits and evidence."""

import hashlib
import inspect
import json
import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from datasets import Features

from apgrpo_hf.audio.speech import holds_speech
from apgrpo_hf.corpora import CORPORA, audit
from apgrpo_hf.corpora.files import list_files
from apgrpo_hf.corpora.pseudo_sentences import pseudo_sentences
from apgrpo_hf.corpora.records import SPLITS, WORD, Clip, Corpus, Problems, Record
from apgrpo_hf.corpora.screening import Screening
from apgrpo_hf.corpora.splits import MIN_TRAINING_CLIPS, Place, fold_names, keep_places
from apgrpo_hf.dataset import columns, writing
from apgrpo_hf.dataset.manifest import MANIFEST, EvidenceSource, Manifest
from apgrpo_hf.errors import InputError
from apgrpo_hf.evidence.journal import Journal
from apgrpo_hf.evidence.listening import Listener
from apgrpo_hf.evidence.reuse import recover_evidence
from apgrpo_hf.evidence.source import describe_source
from apgrpo_hf.files.outputs import OutputFolder, require_space
from apgrpo_hf.files.reading import is_hub_id, require_unambiguous
from apgrpo_hf.files.writing import write_json_lines, write_text
from apgrpo_hf.hardware.defaults import BATCH_SIZE, defaults
from apgrpo_hf.hub.cards import dataset_card
from apgrpo_hf.metrics.anchors import agreed_words
from apgrpo_hf.models.run import CARD, seen_takes
from apgrpo_hf.preparation.anchor_report import count_anchors, report_anchors

_WRITTEN_WITHOUT_SPACES = ("bo", "ja", "km", "lo", "my", "th")
_SCORED_BY_CHARACTER = ("yue", "zh")
logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class PrepareOptions:
    protocol: str | None = None
    fold: str | None = None
    seed: int = 0
    language: str = ""
    """The corpus's own if empty."""
    reader: dict[str, Any] = field(default_factory=dict)
    """The options of the corpus's reader."""
    pseudo_sentences: bool = False
    evidence: bool = True
    anchor_models: Sequence[str] = ()
    ctc_model: str | None = None
    aligner: str = "ctc"
    reuse: list[Path] = field(default_factory=list)
    batch_size: int | None = None
    download: bool = False
    for_training: bool = False
    """Refuse, before the models run, splits too small to train on and to measure with."""
    earlier_places: Mapping[str, Place] = field(default_factory=dict)
    """By a clip's first fingerprint, where an earlier dataset had it. It stays there."""
    choose_anchor_models: Callable[[list[Clip], Callable[[str], bytes]], Sequence[str]] | None = None
    """Given the clips in their splits, and the FLAC of an audio key, names others than `anchor_models`."""


def as_names(models: str | Path | Sequence[str | Path] | None) -> list[str]:
    return [str(models)] if isinstance(models, str | Path) else list(dict.fromkeys(map(str, models or ())))


def build_dataset(corpus_name: str, source: Path, output: OutputFolder, options: PrepareOptions) -> Manifest:
    corpus, protocol = _check_request(corpus_name, options)
    options = replace(options, language=options.language or corpus.language)
    if corpus.download and options.download:
        corpus.download(source)
    source, problems = source if corpus.unpacks and is_hub_id(source) else source.resolve(), Problems()
    scratch = [output.file(writing.UNFINISHED).resolve() / "unpacked"] if corpus.unpacks else []
    records = corpus.read(source, problems, *scratch, **options.reader)
    extras = columns.extra_features([record.extras for record in records], source)
    if options.pseudo_sentences and not any(record.kind == WORD for record in records):
        raise InputError(f"--pseudo-sentences needs recordings of single words, and {source} has none.")
    texts = {path for record in records for path in (*record.companions, *record.piece_files.values())}
    require_unambiguous(texts, options.language)
    work = output.file(writing.UNFINISHED)
    work.mkdir(exist_ok=True)
    with closing(Journal(work / writing.JOURNAL)) as journal:
        preparation = _Preparation(corpus_name, protocol, source, output.path, options, problems, journal)
        manifest = preparation.run(records, extras)
    # An earlier dataset stays whole until its replacement is written. Its manifest marks it as finished.
    output.remove([MANIFEST, *output.own().keys() - {writing.UNFINISHED}])
    output.clear_cache()
    (output.path / "data").mkdir(0o700, exist_ok=True)
    for shard in list(work.glob(writing.SHARDS)):
        shard.replace(output.file(f"data/{shard.name}"))
    write_json_lines(output.file(writing.PROBLEMS), problems.entries)
    write_text(output.file(CARD), dataset_card(manifest))
    manifest.write(output.file(MANIFEST).parent)
    output.remove([writing.UNFINISHED])
    return manifest


def folds_of(corpus_name: str, source: Path, options: PrepareOptions) -> list[str]:
    corpus, protocol = _check_request(corpus_name, options)
    if corpus.download and options.download:
        corpus.download(source)
    with TemporaryDirectory() as scratch:
        unpacked = [Path(scratch)] if corpus.unpacks else []
        records = corpus.read(
            source if corpus.unpacks else source.resolve(), Problems(), *unpacked, **options.reader
        )
    names = fold_names(protocol, records)
    # A protocol without folds refuses this one.
    corpus.protocols[protocol](records, names[0] if names else "1", options.seed)
    return names


def _check_request(name: str, options: PrepareOptions) -> tuple[Corpus, str]:
    if name not in CORPORA:
        raise InputError(f"Unknown corpus {name!r}. The corpora: {', '.join(CORPORA)}.")
    corpus = CORPORA[name]
    protocol = options.protocol or next(iter(corpus.protocols))
    if protocol not in corpus.protocols:
        raise InputError(f"{name} has no protocol {protocol!r}, only {', '.join(corpus.protocols)}.")
    if unknown := sorted(options.reader.keys() - inspect.signature(corpus.read).parameters.keys()):
        raise InputError(f"{name} takes no --{unknown[0].replace('_', '-')}.")
    if options.aligner not in ("ctc", "whisperx"):
        raise InputError(f"The aligner is ctc or whisperx, not {options.aligner!r}.")
    if options.download and corpus.download is None:
        raise InputError(f"{name} cannot be downloaded.")
    if options.language in _WRITTEN_WITHOUT_SPACES:
        raise InputError(
            f"The language {options.language!r} is not supported: it has no spaces between words."
        )
    for folder in options.reuse:
        Manifest.read(folder)
    return corpus, protocol


@dataclass
class _Preparation:
    corpus: str
    protocol: str
    source: Path
    output: Path
    options: PrepareOptions
    problems: Problems
    journal: Journal

    def run(self, records: list[Record], extras: Features) -> Manifest:
        """Write the shards into the work folder."""
        options, problems, journal = self.options, self.problems, self.journal
        work, namespace = (
            self.output / writing.UNFINISHED,
            self.corpus if CORPORA[self.corpus].names_its_takes else None,
        )
        screening = Screening(options.language, problems, journal.add_audio, holds_speech, work, namespace)
        screening.run(records)
        for line in problems.describe():
            logger.warning(line)
        if not screening.clips:
            raise InputError(f"{self.source} holds no usable recording.")
        # The clips, and as much again for their evidence, go from the journal into the shards.
        require_space(self.output, 2 * (work / writing.JOURNAL).stat().st_size)
        # A rehearsal on copies finds a wrong fold or a leak before a model divides the transcripts.
        self._split([replace(clip, record=replace(clip.record)) for clip in screening.clips], Problems())

        source = self._evidence_source() if options.evidence or screening.shared_transcripts else None
        listener = Listener(source, journal, options.batch_size or BATCH_SIZE) if source else None
        if source and listener and screening.shared_transcripts:
            self._reuse(source, screening.clips)
            listener.divide(screening.shared_transcripts, problems)
        clips = self._split(screening.clips, problems)
        if not CORPORA[self.corpus].lists_its_files:
            inputs = (
                path for path in list_files(self.source) if not path.is_relative_to(self.output.resolve())
            )
            audit.count_unused(inputs, records, clips, problems)
        if options.pseudo_sentences:
            clips += list(pseudo_sentences(clips, options.seed, journal.audio, journal.add_audio, problems))
        splits = {name: part for name in SPLITS if (part := [c for c in clips if c.record.split == name])}

        if options.choose_anchor_models:
            source = self._evidence_source(options.choose_anchor_models(clips, journal.audio))
            listener = Listener(source, journal, options.batch_size or BATCH_SIZE)
        evidence, anchors = source if options.evidence else None, {}
        seen = {
            take for model in (evidence.anchor_models if evidence else ()) for take in seen_takes(model.name)
        }
        overlap = audit.measure_overlap(splits, options.language, seen)
        _tell_seen_takes(overlap)
        if evidence and listener:
            self._reuse(evidence, clips)
            listener.gather(clips)
            by_each = zip(clips, map(listener.heard, clips), strict=True)
            heard = ((clip.record, agreed_words(own[0], own[1:], options.language)) for clip, own in by_each)
            report_anchors(anchors := count_anchors(heard, options.language))

        for shard in list(work.glob(writing.SHARDS)):
            shard.unlink()
        features = columns.features(evidence, verbatim=any(clip.record.verbatim for clip in clips))
        features.update(extras)
        for name, part in splits.items():
            writing.write_split(
                work, name, self._rows(part, listener if evidence else None, extras), features
            )
        return Manifest(
            corpus=self.corpus,
            protocol=self.protocol,
            fold=options.fold,
            seed=options.seed,
            language=options.language,
            clips={name: len(part) for name, part in splits.items()},
            problems=problems.counts(),
            overlap=overlap,
            anchors=anchors,
            content_id=_content_id(clips, evidence),
            evidence=evidence,
        )

    def _split(self, clips: list[Clip], problems: Problems) -> list[Clip]:
        split = CORPORA[self.corpus].protocols[self.protocol]
        split([clip.record for clip in clips], self.options.fold, self.options.seed)
        keep_places(clips, self.options.earlier_places, self.options.seed)
        clips = audit.without_leaks(clips, problems)
        if not clips:
            raise InputError(f"The protocol {self.protocol} leaves no clip of {self.source}.")
        if self.options.for_training:
            _require_enough([clip.record.split for clip in clips], self.source)
        return clips

    def _evidence_source(self, chosen: Sequence[str] = ()) -> EvidenceSource:
        options = self.options
        if options.language in _SCORED_BY_CHARACTER:
            raise InputError(
                f"The language {options.language!r} has no spaces between words, so it has no anchors, and "
                "its long transcripts cannot be divided. Pass --no-evidence, with clips of up to 30 s."
            )
        anchor_models = chosen or options.anchor_models or [defaults().anchor_model]
        return describe_source(anchor_models, options.ctc_model, options.language, options.aligner)

    def _reuse(self, source: EvidenceSource, clips: list[Clip]) -> None:
        beside = sorted(path.parent for path in self.output.resolve().parent.glob(f"*/{MANIFEST}"))
        recover_evidence(
            [*self.options.reuse, *beside], source, {clip.audio_key for clip in clips}, self.journal
        )

    def _rows(
        self, clips: list[Clip], listener: Listener | None, extras: Features
    ) -> Iterator[dict[str, Any]]:
        for clip in clips:
            audio = {"bytes": self.journal.audio(clip.audio_key), "path": None}
            yield (
                vars(clip.record)
                | vars(clip)
                | {"audio": audio}
                | {name: clip.record.extras.get(name) for name in extras}
                | (listener.columns(clip) if listener else {})
            )


def _require_enough(splits: list[str | None], source: Path) -> None:
    if (count := splits.count("train")) < MIN_TRAINING_CLIPS:
        raise InputError(
            f"{source} has too few clips: {len(splits)} are usable, which leaves {count} "
            f"to train on, and the least is {MIN_TRAINING_CLIPS}."
        )
    if "test" not in splits:
        raise InputError(
            f"{source} gives its own splits, but no `test` clips to compare before and after on."
        )


def _tell_seen_takes(overlap: dict[str, dict[str, int]]) -> None:
    for split, counts in overlap.items():
        if seen := counts["seen_by_anchor_model"]:
            effect = (
                "look surer than on new speech" if split == "train" else "leak its training into your figures"
            )
            logger.warning(
                "The anchor model was trained on %d %s clips, whose anchors %s.", seen, split, effect
            )


def _content_id(clips: list[Clip], source: EvidenceSource | None) -> str:
    digest = hashlib.sha256(str(source and source.id).encode())
    for clip in clips:
        stored = vars(clip.record) | {"path": clip.audio_key, "companions": None, "offset": clip.offset}
        del stored["piece_files"]
        # A dataset without the column keeps its id, by which a stopped run knows it.
        if stored["verbatim"] is None:
            del stored["verbatim"]
        if not stored["extras"]:
            del stored["extras"]
        digest.update(json.dumps(stored, default=str).encode())
    return digest.hexdigest()[:16]
