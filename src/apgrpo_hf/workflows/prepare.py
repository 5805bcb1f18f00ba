"""`apgrpo prepare`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from datasets import DatasetDict

from apgrpo_hf.dataset.manifest import MANIFEST, Manifest
from apgrpo_hf.dataset.reading import PreparedDataset
from apgrpo_hf.dataset.writing import DATASET, UNFINISHED
from apgrpo_hf.files.outputs import OutputFolder
from apgrpo_hf.preparation.building import PrepareOptions, as_names, build_dataset


def prepare(
    corpus: str,
    source: str | Path,
    output: str | Path,
    *,
    protocol: str | None = None,
    fold: str | int | None = None,
    language: str | None = None,
    seed: int = 0,
    evidence: bool = True,
    anchor_model: str | Sequence[str] | None = None,
    ctc_model: str | None = None,
    aligner: str = "ctc",
    reuse: Sequence[str | Path] = (),
    pseudo_sentences: bool = False,
    batch_size: int | None = None,
    download: bool = False,
    overwrite: bool = False,
    **reader_options: Any,
) -> DatasetDict:
    """Turn recordings into a dataset with splits and evidence, as `apgrpo prepare` does.

    A call that was stopped goes on from its last finished batch.

    Args:
        corpus: `folder` for your own recordings, or a research corpus such as `torgo`.
        source: The folder that holds them.
        output: The folder to write. `datasets.load_dataset` opens it later.
        protocol: How to split. Each corpus has its own default.
        fold: The speaker, or the numbered fold, to hold out.
        language: A code such as `en`. By default the corpus's own.
        seed: Of the splits.
        evidence: False stores no anchors or PPGs, which SFT and WER do not need.
        anchor_model: The model that finds the clear words, or several that must agree on them.
        ctc_model: The CTC model that hears letters, sub-words or phonemes.
        aligner: `ctc` or `whisperx`.
        reuse: Datasets to take evidence from, besides those next to `output`.
        pseudo_sentences: Also join recorded words into sentences.
        batch_size: Clips per batch of the evidence models.
        download: Fetch the corpus into `source` first.
        overwrite: Replace an earlier dataset in `output`.
        reader_options: The corpus's own, such as `microphones=["head"]`.

    Returns:
        The splits, ready for a trainer.

    Example:
        ```python
        from apgrpo_hf import prepare

        parakeet = "nvidia/parakeet-ctc-0.6b"
        data = prepare("folder", "recordings", "data/new", anchor_model=parakeet, ctc_model=parakeet)
        print(data["train"][0]["anchors"])
        ```
    """
    options = PrepareOptions(
        protocol=protocol,
        fold=None if fold is None else str(fold),
        seed=seed,
        language=language or "",
        reader=reader_options,
        pseudo_sentences=pseudo_sentences,
        evidence=evidence,
        anchor_models=as_names(anchor_model),
        ctc_model=ctc_model,
        aligner=aligner,
        reuse=list(map(Path, reuse)),
        batch_size=batch_size,
        download=download,
    )
    write_dataset(corpus, Path(source), Path(output), options, overwrite=overwrite)
    return PreparedDataset.open(output).splits


def write_dataset(
    corpus: str, source: Path, folder: Path, options: PrepareOptions, *, overwrite: bool = False
) -> Manifest:
    output = OutputFolder(folder, DATASET)
    is_stopped = UNFINISHED in output.own() and MANIFEST not in output.own()
    with output.claimed(may_be_used=overwrite or is_stopped):
        return build_dataset(corpus, source, output, options)
