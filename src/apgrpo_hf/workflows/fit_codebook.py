"""`apgrpo fit-codebook`."""

from pathlib import Path

from apgrpo_hf.dataset.reading import PreparedDataset
from apgrpo_hf.files.outputs import Contents, OutputFolder
from apgrpo_hf.policies.text_lm.codebook import Codebook
from apgrpo_hf.preparation.audio_tokens import fit_on_sample


def fit_codebook(
    dataset: Path, folder: Path, encoder: str, layer: int | None, size: int, most_clips: int
) -> Codebook:
    with OutputFolder(folder, Contents("codebook")).claimed(may_be_used=False, remedy="empty it") as output:
        codebook = fit_on_sample(PreparedDataset.open(dataset), encoder, layer, size, most_clips)
        with output.drafts() as drafts:
            codebook.save(drafts)
    return codebook
