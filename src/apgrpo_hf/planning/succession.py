"""What `adapt` does with the result that its output folder holds, once there are new recordings."""

import hashlib
import json
import shutil
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from apgrpo_hf.corpora.splits import Place
from apgrpo_hf.dataset.reading import PreparedDataset
from apgrpo_hf.errors import InputError
from apgrpo_hf.evaluation.report import EVALUATION
from apgrpo_hf.files.outputs import Contents, OutputFolder
from apgrpo_hf.models.checkpoint import Checkpoint
from apgrpo_hf.models.run import RUN, SEEN_TAKES, SUMMARY, Run, model_files, seen_takes
from apgrpo_hf.policies.loading import PolicySource

MEASURED, PREVIOUS = "before-final-fit", "previous"
# Its job is the digest of the recordings and transcripts behind the folder's model.
EARLIER_MODELS = Contents("adaptation's earlier model", (MEASURED, PREVIOUS))


def earlier_places(dataset: Path, protocol: str | None, seed: int) -> dict[str, Place]:
    try:
        earlier = PreparedDataset.open(dataset)
    except InputError:
        return {}
    if (earlier.manifest.protocol, earlier.manifest.seed) != (protocol, seed):
        return {}
    return {marks[0]: Place(split, text is not None) for split, marks, text in _clips(earlier)}


def _clips(dataset: PreparedDataset) -> Iterable[tuple[str, list[str], str | None]]:
    for name, split in dataset.splits.items():
        for marks, text in zip(split["fingerprints"][:], split["text"][:], strict=True):
            yield name, marks, text


class Succession:
    """`rival` is the model in `output` as it was measured, if a new one has to earn its place."""

    def __init__(self, output: Path, dataset: PreparedDataset, candidates: Iterable[PolicySource]) -> None:
        self._output, self._earlier = output, OutputFolder(output, EARLIER_MODELS)
        clips = sorted((marks, text or "") for _, marks, text in _clips(dataset))
        self._recordings = hashlib.sha256(json.dumps(clips).encode()).hexdigest()[:16]
        self.rival: Path | None = None
        # With the same recordings, another speaker's or another model, the user wants it replaced.
        if self._earlier.job == self._recordings or not (output / SUMMARY).exists():
            return
        try:
            last = PolicySource(output)
        except InputError:
            return
        if (
            any(last.lineage.seen_takes.intersection(marks) for marks, _ in clips)
            and last.language == dataset.manifest.language
            and any(each.checkpoint.base.portable_name == last.checkpoint.base.name for each in candidates)
        ):
            self.rival = output / MEASURED if (output / MEASURED / SUMMARY).exists() else output

    def take_over(self, new: Path, measured: Path, helped: bool | None) -> None:
        """Make `output` itself the new model. An earlier report goes first, since it is about another."""
        run = Run.read(Checkpoint(str(new)))
        assert run is not None
        OutputFolder(self._output, EVALUATION).remove()
        with self._earlier.claimed(may_be_used=True) as earlier:
            earlier.remove([MEASURED])
            if self.rival:
                earlier.remove([PREVIOUS])
                _copy_run(self._output, earlier.file(PREVIOUS))
            with OutputFolder(self._output, RUN).claimed(may_be_used=True) as own:
                own.remove([SUMMARY, *own.own()])
                for path in model_files(new):
                    shutil.copyfile(path, own.file(path.name))
                replace(run, helped=helped).write(own, seen_takes(new))
            if measured != new:
                _copy_run(measured, earlier.file(MEASURED))
            earlier.note_job(self._recordings)


def _copy_run(source: Path, target: Path) -> None:
    target.mkdir(0o700)
    for path in (*model_files(source), source / SEEN_TAKES, source / SUMMARY):
        shutil.copyfile(path, target / path.name)
