"""Finds a prepared dataset by its folder, or by the Hub id that it was pushed under."""

from functools import cache
from pathlib import Path

from huggingface_hub import hf_hub_download, list_repo_files
from huggingface_hub.errors import EntryNotFoundError
from huggingface_hub.utils import httpx

from apgrpo_hf.dataset.manifest import MANIFEST
from apgrpo_hf.dataset.writing import SHARDS
from apgrpo_hf.errors import InputError
from apgrpo_hf.files.reading import is_hub_id


def dataset_folder(name: str | Path) -> Path:
    return _download(str(name)) if is_hub_id(name) else Path(name)


@cache
def _download(repo_id: str) -> Path:
    try:
        folder = Path(hf_hub_download(repo_id, MANIFEST, repo_type="dataset")).parent
        # The folder is named after the commit, so a push meanwhile cannot mix two versions.
        for name in list_repo_files(repo_id, repo_type="dataset", revision=folder.name):
            if Path(name).match(SHARDS):
                hf_hub_download(repo_id, name, repo_type="dataset", revision=folder.name)
    except (EntryNotFoundError, httpx.HTTPError, OSError) as error:
        raise InputError(
            f"{repo_id} is no folder, and no dataset that `apgrpo push` sent to the Hub "
            f"({str(error).splitlines()[0]}). Any other must go through `apgrpo prepare dataset`."
        ) from error
    return folder
