"""Runs a model, and whatever it is compared with, over a dataset's split."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from datasets import Dataset

from apgrpo_hf.dataset.columns import anchor_transcript, heard_by_each
from apgrpo_hf.dataset.reading import PreparedDataset, transcribed_rows
from apgrpo_hf.errors import InputError
from apgrpo_hf.evaluation.comparison import (
    BASELINE,
    MODEL,
    TYPICAL,
    Comparison,
    Row,
    anchor_key,
    download_key,
)
from apgrpo_hf.evaluation.hypotheses import read_hypotheses
from apgrpo_hf.hardware.devices import best_device
from apgrpo_hf.inference.batches import Transcribe, transcribe_clips
from apgrpo_hf.inference.predicting import Prediction
from apgrpo_hf.metrics import is_looping
from apgrpo_hf.metrics.abstaining import below_threshold, best_threshold, where_wrong
from apgrpo_hf.metrics.meaning import Judge
from apgrpo_hf.metrics.ras import ALPHA
from apgrpo_hf.models.checkpoint import Checkpoint
from apgrpo_hf.models.run import Lineage, seen_takes, weights_digest
from apgrpo_hf.policies.abilities import SearchesBeams
from apgrpo_hf.policies.loading import family_of, has_family
from apgrpo_hf.spelling.phrases import chosen_phrases

_CARRIED = (
    "id",
    "take",
    "speaker",
    "condition",
    "severity",
    "kind",
    "duration",
    "anchors",
    "other_anchors",
    "verbatim",
)


@dataclass(frozen=True)
class EvaluateOptions:
    split: str = "test"
    baseline: str | None = None
    """A model, or a file of another system's transcripts."""
    downloads: Sequence[str] = ()
    """More models to set beside the baseline."""
    typical: Path | None = None
    """A dataset of typical speech, whose split of the same name is scored apart."""
    judge: str | None = None
    snr: float | None = None
    abstain: str | float | None = None
    """Puts placeholders into the model's text: below a word probability, below one `tuned` on the
    validation split, or wherever the `reference` shows it to be wrong."""
    alpha: float = ALPHA
    normaliser: str = "spoken"
    beams: int = 1
    """For the model and, if it can search too, for its baseline."""
    rerank: bool = False
    ctc_model: str | None = None
    phrases: Path | Sequence[str] | None = None
    """For every model, so that training gets no credit for the list. By default the run's own."""


class Measurement:
    """Making one checks everything, and loads no recogniser.

    Measurements of the same clips with the same options may share what each model has `heard`.
    """

    def __init__(
        self,
        model: str,
        dataset: PreparedDataset,
        options: EvaluateOptions,
        heard: dict[str, list[list[Prediction]]] | None = None,
    ) -> None:
        self._heard = heard
        self._dataset, self._options, self._language = dataset, options, dataset.manifest.language
        self._parts = [_Part.of(dataset, options.split)]
        if options.typical:
            self._parts.append(_Part.of_typical(options.typical, options.split, self._language))
        if options.abstain == "reference" and not all(row["reference"] for row in self._rows):
            raise InputError(
                f"--abstain reference needs a transcript for every {options.split} clip of {dataset.folder}."
            )
        evidence, ctc_model = dataset.manifest.evidence, options.ctc_model
        if options.rerank and evidence:
            ctc_model = ctc_model or evidence.ctc_model
        self._jobs = {
            MODEL: Transcribe(model, self._language, options.snr, options.rerank, ctc_model, options.beams)
        }
        self._given: list[list[Prediction]] = []
        if options.baseline and Path(options.baseline).is_file():
            self._given = [
                read_hypotheses(Path(options.baseline), part.clips["id"][:]) for part in self._parts
            ]
        elif options.baseline:
            beams = options.beams if _searches_beams(options.baseline) else 1
            self._jobs[BASELINE] = Transcribe(
                options.baseline, self._language, options.snr, beams=beams, may_be_foreign=True
            )
        for index, name in enumerate(options.downloads):
            self._jobs[download_key(index)] = Transcribe(name, self._language, options.snr)
        self.notes: list[str] = []
        phrases = chosen_phrases(options.phrases, Path(model))
        for job in self._jobs.values():
            job.phrases = phrases
            _ = job.recogniser
        self._judge = Judge(options.judge, self._language, best_device()) if options.judge else None
        self._index_of = {row["id"]: index for index, row in enumerate(self._parts[0].rows)}

    @property
    def _rows(self) -> list[Row]:
        return [row for part in self._parts for row in part.rows]

    def flac_of(self, clip_id: str) -> bytes:
        return self._parts[0].clips[self._index_of[clip_id]]["audio"]["bytes"]

    def run(self) -> Comparison:
        options, manifest = self._options, self._dataset.manifest
        systems = {key: _describe(job) for key, job in self._jobs.items()}
        abstain = self._tuned_threshold() if options.abstain == "tuned" else options.abstain
        systems[MODEL]["method"] += self._note_decoding(abstain)
        for key in list(self._jobs):
            # Dropped as it goes, so that two models are never in memory together.
            job = self._jobs.pop(key)
            heard = {} if self._heard is None else self._heard
            if job.model not in heard:
                heard[job.model] = [transcribe_clips(job, part.clips) for part in self._parts]
            for part, made in zip(self._parts, heard[job.model], strict=True):
                part.add(key, job.model, made, abstain if key == MODEL else None)
        for part, given in zip(self._parts, self._given, strict=False):
            name = Path(str(options.baseline)).name
            part.add(BASELINE, str(options.baseline), given)
            systems[BASELINE] = {"model": name, "base_model": name, "method": "as given"}
        # The anchor models heard the clips without the noise.
        if manifest.evidence and "anchors" in self._parts[0].clips.column_names and options.snr is None:
            systems |= self._add_anchor_models()
        if self._judge:
            _add_meaning(self._judge, self._rows, list(systems))
        data: dict[str, Any] = {
            "corpus": manifest.corpus,
            "protocol": manifest.protocol,
            "language": self._language,
        }
        chosen = {key: getattr(options, key) for key in ("split", "snr", "alpha", "judge", "normaliser")}
        overlap = manifest.overlap.get(options.split, {})
        data["held_out_speakers"] = "train" in manifest.clips and overlap.get("speaker_in_train") == 0
        if options.split != "train" and systems[MODEL]["adapter_digest"]:
            self.notes += _describe_overlap(overlap)
        return Comparison(data | chosen, systems, self._rows)

    def _note_decoding(self, abstain: str | float | None) -> str:
        """Gives what follows the method's name."""
        suffix = ""
        if self._options.rerank:
            suffix += ", reranked"
            self.notes.append("The reward chose each transcript among several of the model's.")
        if abstain is not None:
            is_by_reference = abstain == "reference"
            rule = (
                "wherever its reference differs" if is_by_reference else f"below a probability of {abstain:g}"
            )
            suffix += f", abstaining {rule}"
            self.notes.append(f"The model's words were replaced by gaps {rule}.")
        return suffix

    def _add_anchor_models(self) -> dict[str, dict[str, Any]]:
        part, systems = self._parts[0], {}
        for index, model in enumerate(self._dataset.evidence().anchor_models):
            texts = (anchor_transcript(heard_by_each(row)[index]) for row in part.rows)
            part.add(anchor_key(index), model.name, [Prediction(text, is_looping(text)) for text in texts])
            systems[anchor_key(index)] = {"model": model.name, "base_model": None, "method": None}
        return systems

    def _tuned_threshold(self) -> float:
        clips = self._dataset.splits.get("validation")
        if clips is None or not (rows := transcribed_rows(clips)):
            raise InputError(
                f"{self._dataset.folder} has no transcribed validation clips to tune on. "
                "Give --abstain a probability."
            )
        clips = clips.select(rows)
        words = [prediction.scored_words for prediction in transcribe_clips(self._jobs[MODEL], clips)]
        return best_threshold(words, list(clips["text"]), self._language, self._options.alpha)


@dataclass
class _Part:
    """A split's clips, and their lines of predictions.jsonl."""

    clips: Dataset
    rows: list[Row]
    language: str

    @classmethod
    def of(cls, dataset: PreparedDataset, split: str, carried: Sequence[str] = _CARRIED) -> _Part:
        clips = dataset.split(split, ("id", "take", "audio", "text", "fingerprints"))
        known = clips.select_columns([name for name in carried if name in clips.column_names]).to_list()
        rows = [
            row | {"reference": text, "looping": [], "seen_by": []}
            for row, text in zip(known, clips["text"], strict=True)
        ]
        return cls(clips, rows, dataset.manifest.language)

    @classmethod
    def of_typical(cls, folder: Path, split: str, language: str) -> _Part:
        dataset = PreparedDataset.open(folder)
        part = cls.of(dataset, split, ("id", "take", "duration"))
        if part.language != language or not transcribed_rows(part.clips):
            raise InputError(f"{folder} must have transcribed {split} clips in the language {language!r}.")
        for row in part.rows:
            row[TYPICAL] = dataset.manifest.corpus
        return part

    def add(
        self, key: str, model: str, made: Iterable[Prediction], abstain: str | float | None = None
    ) -> None:
        seen = seen_takes(model)
        for row, marks, prediction in zip(self.rows, self.clips["fingerprints"], made, strict=True):
            row[key] = _text(prediction, abstain, row, self.language)
            row["looping"] += [key] if prediction.looping else []
            row["seen_by"] += [key] if seen.intersection(marks) else []


def _add_meaning(judge: Judge, rows: list[Row], systems: list[str]) -> None:
    judged = [(row, key) for row in rows for key in systems if row["reference"] and key in row]
    scores = judge([row["reference"] for row, _ in judged], [row[key] for row, key in judged])
    for (row, key), score in zip(judged, scores.tolist(), strict=True):
        row.setdefault("meaning", {})[key] = score


def _describe_overlap(overlap: dict[str, int]) -> list[str]:
    shared = {
        "prompt_in_train": "have the same words as",
        "recording_in_train": "are cut from the same recording as",
    }
    return [
        f"{overlap[key]} of these clips {relation} a training clip, so new speech may gain less."
        for key, relation in shared.items()
        if overlap.get(key)
    ]


def _searches_beams(model: str) -> bool:
    config = Checkpoint(model).base.config
    return has_family(config) and issubclass(family_of(config, model), SearchesBeams)


def _describe(job: Transcribe) -> dict[str, Any]:
    name = job.model
    checkpoint = Checkpoint(name)
    lineage = Lineage.of(checkpoint)
    method = " + ".join(stage.title for stage in lineage.stages)
    phrases = len(job.recogniser.phrases)
    return {
        "model": name,
        "base_model": lineage.origin,
        "method": (method or ("adapter" if checkpoint.is_adapter else "zero-shot"))
        + f", {job.beams} beams" * (job.beams > 1)
        + ", with phrases" * bool(phrases),
        "phrases": phrases,
        "experiment": lineage.experiment,
        "seeds": [stage.settings.get("seed") for stage in lineage.stages],
        "adapter_digest": weights_digest(name),
    }


def _text(prediction: Prediction, abstain: str | float | None, row: Row, language: str) -> str:
    if abstain == "reference":
        return where_wrong(prediction.text, row["reference"], language)
    return prediction.text if abstain is None else below_threshold(prediction.scored_words, float(abstain))
