"""Sends a fixed list of files to the Hub, in one commit, and in private unless asked."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from huggingface_hub import CommitOperationAdd, CommitOperationDelete, HfApi, get_token
from huggingface_hub.errors import HFValidationError, RepositoryNotFoundError
from huggingface_hub.utils import httpx, validate_repo_id

from apgrpo_hf.dataset.manifest import MANIFEST, Manifest
from apgrpo_hf.dataset.writing import SHARDS
from apgrpo_hf.errors import InputError
from apgrpo_hf.files.reading import read_json
from apgrpo_hf.files.writing import as_json
from apgrpo_hf.hub.cards import dataset_card, model_card
from apgrpo_hf.models.checkpoint import ADAPTER_CONFIG, CODEBOOK_SETTINGS, Checkpoint
from apgrpo_hf.models.run import CARD, SUMMARY, Run, model_files, weights_digest

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Destination:
    repo_id: str
    public: bool = False
    token: str | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        try:
            validate_repo_id(self.repo_id)
        except HFValidationError as error:
            raise InputError(str(error)) from error
        if "/" not in self.repo_id:
            raise InputError(f"Name the repository with its owner, as in your-name/{self.repo_id}.")


@dataclass(frozen=True)
class Parcel:
    repo_type: str
    files: dict[str, Path | bytes]
    replaces: str | None = None
    """A pattern of the repository's files that would be stale beside these."""

    def listing(self) -> list[str]:
        sizes = {
            name: len(body) if isinstance(body, bytes) else body.stat().st_size
            for name, body in self.files.items()
        }
        return [f"{name}\t{size} bytes" for name, size in sizes.items()]


def public_base_model(base: str, given: str | None) -> str:
    if given:
        return Destination(given).repo_id
    if Checkpoint(base).public_name != base:
        raise InputError(
            f"The base model is the local folder {base}, which nobody else could load. "
            "Give its Hub id as --base-model, or in a recipe as hub_base_model."
        )
    return base


def public_codebook(model: Checkpoint) -> None:
    """A codebook is of no use without its encoder, and must not give away a local path."""
    if path := model.find(CODEBOOK_SETTINGS):
        encoder = read_json(path)["encoder"]
        if Checkpoint(encoder).public_name != encoder:
            raise InputError(
                f"The codebook's encoder is the local folder {encoder}, which nobody else could load. "
                f"Write its Hub id into {path}."
            )


def run_parcel(
    run: Path, repo_id: str, base_model: str | None = None, metrics: dict[str, Any] | None = None
) -> Parcel:
    """The summary and the card are written anew, from fields that name no speaker, clip or path."""
    model, digest = Checkpoint(str(run)), weights_digest(run)
    if not digest or not (summary := Run.read(model)):
        raise InputError(f"{run} is not a finished run: it lacks its weights or {SUMMARY}.")
    if metrics and metrics.get("adapter_digest") != digest:
        raise InputError(f"That evaluation measured {metrics['model']} with other weights than {run} has.")
    public_codebook(model)
    files: dict[str, Path | bytes] = {path.name: path for path in model_files(run)}
    if model.is_adapter:
        base = public_base_model(model.base.name, base_model)
        files[ADAPTER_CONFIG] = _json(model.config | {"base_model_name_or_path": base})
    else:
        base = base_model or Checkpoint(summary.base_model or model.name).public_name
    stages = [replace(stage, validation=[], curves=[]) for stage in summary.stages]
    shared = Run(summary.language, stages, summary.helped, None if model.is_adapter else base)
    card = model_card(model, summary, base, metrics, repo_id)
    files |= {SUMMARY: _json(shared.as_stored()), CARD: card.encode()}
    # Beside a whole model, an earlier adapter is what would be loaded.
    return Parcel("model", files, "adapter_*")


def dataset_parcel(folder: Path, *, public: bool) -> Parcel:
    manifest = Manifest.read(folder)
    if public and manifest.corpus != "folder":
        raise InputError(f"{folder} is made from {manifest.corpus}, which may not be passed on in public.")
    manifest = replace(manifest, evidence=manifest.evidence and manifest.evidence.public())
    shards = {path.relative_to(folder).as_posix(): path for path in sorted(folder.glob(SHARDS))}
    files: dict[str, Path | bytes] = {
        CARD: dataset_card(manifest).encode(),
        MANIFEST: _json(asdict(manifest)),
        **shards,
    }
    return Parcel("dataset", files, SHARDS)


def require_token(destination: Destination) -> str:
    if not (token := destination.token or get_token()):
        raise InputError(
            "Pushing needs a Hugging Face token that may write. Run `hf auth login`, or set HF_TOKEN."
        )
    return token


def check_access(destination: Destination, repo_type: str = "model") -> None:
    """Find a bad token or a public repository now, and not after hours of training."""
    api = HfApi(token=require_token(destination))
    with _explained(destination):
        account = api.whoami()
        if account.get("auth", {}).get("accessToken", {}).get("role") == "read":
            raise InputError("The Hugging Face token may only read. Log in with one that may write.")
        try:
            _require_visibility(api, destination, repo_type)
        except RepositoryNotFoundError:
            owners = [account["name"], *(each["name"] for each in account.get("orgs", ()))]
            if destination.repo_id.partition("/")[0].casefold() not in map(str.casefold, owners):
                raise InputError(
                    f"You are logged in as {account['name']}, who cannot make {destination.repo_id}. "
                    f"Name it under {' or '.join(owners)}."
                ) from None
        else:
            api.auth_check(destination.repo_id, repo_type=repo_type, write=True)


def send(parcel: Parcel, destination: Destination) -> str:
    """Gives the repository's address."""
    check_access(destination, parcel.repo_type)
    api = HfApi(token=require_token(destination))
    repo: dict[str, Any] = {"repo_id": destination.repo_id, "repo_type": parcel.repo_type}
    with _explained(destination):
        sdk = "static" if parcel.repo_type == "space" else None
        address = api.create_repo(**repo, private=not destination.public, exist_ok=True, space_sdk=sdk)
        # `private` does nothing to a repository that exists.
        info = _require_visibility(api, destination, parcel.repo_type)
        if destination.public and info.private:
            logger.warning(
                "%s stays private: making it public would also show all its history.", destination.repo_id
            )
        present = [file.rfilename for file in info.siblings or []]
        stale = [
            name
            for name in present
            if parcel.replaces and Path(name).match(parcel.replaces) and name not in parcel.files
        ]
        operations: list[Any] = [
            *(CommitOperationAdd(*file) for file in parcel.files.items()),
            *map(CommitOperationDelete, stale),
        ]
        api.create_commit(**repo, operations=operations, commit_message="Upload with apgrpo-hf")
    return str(address)


def push_run(run: Path, destination: Destination, base_model: str | None) -> str:
    try:
        return send(run_parcel(run, destination.repo_id, base_model), destination)
    except InputError as error:
        raise InputError(f"{error}\nThe model is safe in {run}: send it later with `apgrpo push`.") from error


def _require_visibility(api: HfApi, destination: Destination, repo_type: str) -> Any:
    info = api.repo_info(destination.repo_id, repo_type=repo_type)
    if not (info.private or destination.public):
        raise InputError(
            f"{destination.repo_id} is public. Choose another name, or ask for a public push with --public "
            "(in a recipe, `hub_private_repo: false`)."
        )
    return info


@contextmanager
def _explained(destination: Destination) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (httpx.HTTPError, OSError, RuntimeError, ValueError) as error:
        status = getattr(getattr(error, "response", None), "status_code", None)
        cause = (
            "the Hub refused the token. Run `hf auth login`"
            if status == 401
            else " ".join(str(error).split())
        )
        raise InputError(
            f"Could not push to {destination.repo_id}{f' ({status})' if status else ''}: {cause}"
        ) from error


def _json(value: Any) -> bytes:
    return as_json(value).encode()
