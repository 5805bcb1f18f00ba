"""Keeps each finished clip on disk while a dataset is being prepared, so that a kill loses one batch."""

import hashlib
import io
import json
import sqlite3
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np


def audio_key(flac: bytes) -> str:
    return hashlib.sha256(flac).hexdigest()


class Journal:
    """Results are filed under the audio's content and their maker's identity, never under a file name."""

    def __init__(self, path: Path) -> None:
        self._db = sqlite3.connect(path)
        self._db.executescript(
            """
            CREATE TABLE IF NOT EXISTS audio (key TEXT PRIMARY KEY, flac BLOB);
            CREATE TABLE IF NOT EXISTS results (maker TEXT, key TEXT, value BLOB, PRIMARY KEY (maker, key));
            """
        )

    def close(self) -> None:
        self._db.close()

    def add_audio(self, flac: bytes) -> str:
        key = audio_key(flac)
        self._db.execute("INSERT OR IGNORE INTO audio VALUES (?, ?)", (key, flac))
        return key

    def audio(self, key: str) -> bytes:
        return self._db.execute("SELECT flac FROM audio WHERE key = ?", (key,)).fetchone()[0]

    def add(self, maker: str, results: Iterable[tuple[str, Any]]) -> None:
        """A result is an array, or anything that JSON holds."""
        with self._db:
            rows = ((maker, key, _encode(value)) for key, value in results)
            self._db.executemany("INSERT OR REPLACE INTO results VALUES (?, ?, ?)", rows)

    def finished(self, maker: str) -> set[str]:
        return {key for (key,) in self._db.execute("SELECT key FROM results WHERE maker = ?", (maker,))}

    def result(self, maker: str, key: str) -> Any:
        (value,) = self._db.execute(
            "SELECT value FROM results WHERE maker = ? AND key = ?", (maker, key)
        ).fetchone()
        return json.loads(value) if isinstance(value, str) else np.load(io.BytesIO(value))


def _encode(value: Any) -> str | bytes:
    if not isinstance(value, np.ndarray):
        return json.dumps(value)
    buffer = io.BytesIO()
    np.save(buffer, value)
    return buffer.getvalue()
