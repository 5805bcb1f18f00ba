"""A `datasets` dataset: on the Hub, in Parquet files, or from `save_to_disk`. Nothing is decoded by it."""

from collections.abc import Iterator, Mapping
from glob import escape
from pathlib import Path
from typing import Any

import pyarrow as pa
import soundfile

from apgrpo_hf.audio.decoding import SUFFIXES
from apgrpo_hf.corpora.listings.entries import Entry, corpus_of, located, records_of, splits_of
from apgrpo_hf.corpora.records import Problems, Record
from apgrpo_hf.errors import InputError
from apgrpo_hf.files.reading import is_hub_id

_AUDIO_NAMES = ("audio", "speech", "wav", "audio_filepath")
_TEXT_NAMES = ("text", "sentence", "transcript", "transcription")
_ROWS_AT_ONCE = 32


def read(
    source: Path,
    problems: Problems,
    scratch: Path,
    *,
    audio_column: str | None = None,
    text_column: str | None = None,
    config: str | None = None,
) -> list[Record]:
    from datasets import Audio, Image, Video
    from datasets.exceptions import DatasetsError

    entries = []
    try:
        parts = _open(source, config)
        for (name, part), split in zip(parts.items(), splits_of(list(parts), source), strict=True):
            kinds = part.features
            sounds = [key for key, kind in kinds.items() if isinstance(kind, Audio)] or _among(
                kinds, _AUDIO_NAMES
            )
            audio = _column("audio", audio_column, sounds, kinds, source)
            text = (
                None
                if text_column == "none"
                else _column("text", text_column, _among(kinds, _TEXT_NAMES), kinds, source)
            )
            media = [
                key for key, kind in kinds.items() if key != audio and isinstance(kind, Audio | Image | Video)
            ]
            (scratch / name).mkdir(parents=True, exist_ok=True)
            for index, row in enumerate(_rows(part, media)):
                cell, own_id = row.pop(audio), row.pop("id", None)
                stem = Path(cell.get("path") or "").stem if isinstance(cell, dict) else ""
                path, place = (
                    _as_file(cell, scratch / name / f"row-{index}", source),
                    f"{source}, {name}, row {index}",
                )
                own_id = (
                    str(own_id)
                    if own_id is not None
                    else stem or (f"{name}/{index}" if scratch in path.parents else None)
                )
                entries.append(Entry(place, path, own_id, row.pop(text) if text else None, None, split, row))
    except (OSError, ValueError, ImportError, DatasetsError, pa.ArrowException) as error:
        if isinstance(error, InputError):
            raise
        raise InputError(f"{source} cannot be read as a dataset: {error}") from error
    # Many datasets give every clip the same file name, or number each split anew.
    if len({entry.id for entry in entries if entry.id}) < sum(bool(entry.id) for entry in entries):
        for index, entry in enumerate(entries):
            entry.id = f"{entry.id}#{index}"
    return records_of(entries, source)


def _open(source: Path, config: str | None) -> dict[str, Any]:
    from datasets import load_dataset, load_from_disk

    if is_hub_id(source):
        return load_dataset(source.as_posix(), config)
    if not source.exists():
        raise InputError(f"{source} is no file, no folder and no Hub id.")
    if (source / "dataset_dict.json").is_file():
        return load_from_disk(str(source))
    if (source / "state.json").is_file():
        return {"train": load_from_disk(str(source))}
    # Streamed, so that no copy of the audio stays in a cache.
    if source.is_file():
        return {
            source.stem: load_dataset(
                "parquet", data_files=escape(str(source)), split="train", streaming=True
            )
        }
    return load_dataset(str(source), config, streaming=True)


def _among(columns: Mapping[str, Any], names: tuple[str, ...]) -> list[str]:
    return [column for column in columns if column.lower() in names]


def _column(role: str, given: str | None, likely: list[str], columns: Mapping[str, Any], source: Path) -> str:
    if given in columns or (given is None and len(likely) == 1):
        return given or likely[0]
    absent = ", or `none`" if role == "text" else ""
    raise InputError(f"{source}: name the --{role}-column, as one of {', '.join(columns)}{absent}.")


def _rows(part: Any, left_out: list[str]) -> Iterator[dict[str, Any]]:
    for table in part.with_format("arrow").iter(_ROWS_AT_ONCE):
        yield from table.drop_columns(left_out).to_pylist()


def _as_file(cell: Any, path: Path, source: Path) -> Path:
    """A cell is a file's bytes or path, or a mapping that holds one of those or samples."""
    if not isinstance(cell, dict):
        cell = (
            {"bytes": cell} if isinstance(cell, bytes) else {"path": cell if isinstance(cell, str) else None}
        )
    suffix = Path(cell.get("path") or "").suffix.lower()
    if cell.get("bytes") is not None:
        (path := path.with_suffix(suffix if suffix in SUFFIXES else ".wav")).write_bytes(cell["bytes"])
    elif cell.get("array") is not None and cell.get("sampling_rate"):
        soundfile.write(path := path.with_suffix(".wav"), cell["array"], cell["sampling_rate"], "FLOAT")
    elif cell.get("path"):
        return located(cell["path"], source.absolute() / "dataset")
    return path


CORPUS = corpus_of(read, unpacks=True)
