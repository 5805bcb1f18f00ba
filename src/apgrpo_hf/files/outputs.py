"""The one owner of every output folder: its lock, its list of our files, and its permissions."""

import hashlib
import re
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from apgrpo_hf.errors import InputError
from apgrpo_hf.files.reading import read_json
from apgrpo_hf.files.writing import write_json, write_text

RECORD, CACHE, _LOCK, _DRAFTS = _RESERVED = (
    ".apgrpo-files",
    ".apgrpo-cache",
    ".apgrpo-lock",
    ".apgrpo-drafts",
)
_LEAST_FREE_BYTES = 2**20


@dataclass(frozen=True)
class Contents:
    """One kind of result. A folder may hold several, as a run does beside its evaluation."""

    name: str
    patterns: tuple[str, ...] = ()
    """What it may write. Another's file by such a name is refused before the work starts."""
    unrecorded: Callable[[Path], Iterable[str]] = lambda folder: ()
    """Its files in a folder of format version 1, which has no record."""


DRAFTS = Contents("transcription")


@dataclass(frozen=True)
class OutputFolder:
    """A file is listed in the record before it is written, and only what is listed is ever removed."""

    path: Path
    contents: Contents

    def require_unused(self, remedy: str = "pass --overwrite") -> None:
        self._require_folder()
        if self._entries():
            raise InputError(f"{self.path} is not empty. Choose another output folder, or {remedy}.")

    def require_room(self) -> None:
        self._require_folder()
        own = self.own()
        for path in (path for pattern in self.contents.patterns for path in sorted(self.path.glob(pattern))):
            if path.relative_to(self.path).as_posix() not in own:
                raise self._in_the_way(path)

    @contextmanager
    def claimed(self, *, may_be_used: bool, remedy: str = "pass --overwrite") -> Iterator[OutputFolder]:
        """Be the folder's only writer. A command may claim a folder again while it holds it."""
        self._require_folder()
        is_new = not self.path.exists()
        lock = FileLock(self.path.resolve() / _LOCK, timeout=0, is_singleton=True)
        try:
            self.path.mkdir(0o700, parents=True, exist_ok=True)
            lock.acquire()
        except Timeout as error:
            raise InputError(
                f"Another command is writing to {self.path}. Wait, or choose another."
            ) from error
        except OSError as error:
            raise InputError(f"Cannot write to {self.path}: {error.strerror}.") from error
        try:
            if not may_be_used:
                self.require_unused(remedy)
            self.require_room()
            require_space(self.path, _LEAST_FREE_BYTES)
            if not self._entries():
                _keep_private(self.path)
            if own := self.own():
                # From here on, its marks of version 1 may go.
                self._update(files=own)
            yield self
        except Exception as error:
            # Each library has an error of its own for it.
            if not isinstance(error, InputError) and re.search(
                "No space left|disk is full|quota exceeded", str(error)
            ):
                raise InputError(
                    f"The disk that holds {self.path} is full. Make room, and run this again."
                ) from error
            raise
        finally:
            with suppress(OSError):
                self._tidy(is_last_claim=lock.lock_counter == 1, is_new=is_new)
            lock.release()

    def own(self) -> dict[str, str | None]:
        """Our files and folders, each with the digest of its text if that was kept."""
        if (entry := self._record().get(self.contents.name)) is not None:
            return entry["files"]
        found = self.contents.unrecorded(self.path) if self.path.is_dir() else ()
        return {name: None for name in found if (self.path / name).exists()}

    @property
    def job(self) -> Any:
        """What the command at work here, or stopped here, said that it was doing."""
        return self._record().get(self.contents.name, {}).get("job")

    def note_job(self, job: Any) -> None:
        self._update(job=job)

    def file(self, name: str) -> Path:
        """Where to write the file or folder `name`, which is ours from now on."""
        path, own = self.path / name, self.own()
        if name not in own:
            if path.exists():
                raise self._in_the_way(path)
            self._update(files=own | {name: None})
        return path

    def may_write(self, name: str) -> bool:
        return name in self.own() or not (self.path / name).exists()

    def write_editable(self, name: str, text: str) -> None:
        """Write a file that a person may take over by editing it."""
        if not self.may_write(name):
            raise self._in_the_way(self.path / name)
        self._update(files=self.own() | {name: _digest(text)})
        write_text(self.path / name, text)

    def hand_over(self, name: str) -> None:
        """A person has taken this file over, even if its words stay the same."""
        if name in (own := self.own()):
            del own[name]
            self._update(files=own)

    def unedited(self) -> set[str]:
        """Those of `write_editable`'s files whose words are still as they were written."""
        return {
            name
            for name, digest in self.own().items()
            if (self.path / name).is_file()
            and digest == _digest((self.path / name).read_text("utf-8-sig", errors="replace"))
        }

    @contextmanager
    def drafts(self) -> Iterator[Path]:
        """For a library that chooses its own file names. They come into the folder once all are whole."""
        self.remove([_DRAFTS])
        folder = self.file(_DRAFTS)
        folder.mkdir()
        try:
            yield folder
            made = sorted(path.relative_to(folder) for path in folder.rglob("*") if path.is_file())
            for name, target in [(name, self.file(name.as_posix())) for name in made]:
                target.parent.mkdir(exist_ok=True)
                (folder / name).replace(target)
        finally:
            self.remove([_DRAFTS])

    def remove(self, names: Iterable[str] | None = None) -> None:
        """Those of `names` that are ours, in order; all of ours if None."""
        own = self.own()
        for name in [name for name in (own if names is None else names) if name in own]:
            path = self.path / name
            if path.is_dir() and not path.is_symlink():
                shutil.rmtree(path)
            else:
                path.unlink(missing_ok=True)
            own.pop(name, None)
        self._update(files=own)

    def clear_cache(self) -> None:
        if (self.path / CACHE).is_dir():
            shutil.rmtree(self.path / CACHE)

    def _entries(self) -> list[Path]:
        found = self.path.iterdir() if self.path.is_dir() else ()
        return [path for path in found if path.name not in _RESERVED]

    def _require_folder(self) -> None:
        if not (nearest := _nearest_existing(self.path)).is_dir():
            raise InputError(f"{nearest} is a file; the output must be a folder, and not lie below a file.")

    def _in_the_way(self, path: Path) -> InputError:
        return InputError(
            f"{path} is in the way: it is no part of an earlier {self.contents.name} that apgrpo wrote "
            "here, so it is never replaced. Move it, or choose another output folder."
        )

    def _record(self) -> dict[str, Any]:
        record = read_json(self.path / RECORD) if (self.path / RECORD).is_file() else {}
        for name in (name for entry in record.values() for name in entry["files"]):
            if not Path(name).parts or Path(name).is_absolute() or ".." in Path(name).parts:
                raise InputError(f"{self.path / RECORD} is damaged: {name!r} is not in its folder.")
        return record

    def _update(self, **fields: Any) -> None:
        record, name = self._record(), self.contents.name
        record[name] = (record.get(name) or {"files": self.own()}) | fields
        write_json(self.path / RECORD, record)

    def _tidy(self, *, is_last_claim: bool, is_new: bool) -> None:
        if self.contents.name in self._record():
            present = {name: digest for name, digest in self.own().items() if (self.path / name).exists()}
            for name in present:
                _keep_private(self.path / name)
            self._update(files=present)
        if is_last_claim and not self._entries():
            (self.path / RECORD).unlink(missing_ok=True)
            (self.path / _LOCK).unlink()
            if is_new:
                self.path.rmdir()


def require_space(folder: Path, size: float) -> None:
    if (free := shutil.disk_usage(_nearest_existing(folder)).free) < size:
        raise InputError(
            f"The disk that holds {folder} is too full: this needs {size / 2**20:.0f} MiB, "
            f"and {free / 2**20:.0f} are free."
        )


def _nearest_existing(folder: Path) -> Path:
    return next(path for path in (folder, *folder.absolute().parents) if path.exists())


def _keep_private(path: Path) -> None:
    # Some drives, and folders that are another user's, have no permissions to set.
    with suppress(PermissionError):
        path.chmod(0o700 if path.is_dir() else 0o600)


def _digest(text: str) -> str:
    return hashlib.sha256(" ".join(text.split()).encode()).hexdigest()[:16]
