"""Keeps each finished clip on disk while a dataset is being prepared, so that a kill loses one batch."""

import hashlib
import json
import sqlite3
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from apgrpo_hf.dataset.columns import HeardWord

Evidence = tuple[list[HeardWord], np.ndarray]


def audio_key(flac: bytes) -> str:
    return hashlib.sha256(flac).hexdigest()


class Journal:
    """Evidence is filed under the audio's content and the models' identity, never under a file name."""

    def __init__(self, path: Path) -> None:
        self._db = sqlite3.connect(path)
        self._db.executescript(
            """
            CREATE TABLE IF NOT EXISTS audio (key TEXT PRIMARY KEY, flac BLOB);
            CREATE TABLE IF NOT EXISTS evidence (
                source TEXT, key TEXT, anchors TEXT, frames INTEGER, ppg BLOB, PRIMARY KEY (source, key)
            );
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

    def add_evidence(self, source_id: str, clips: Iterable[tuple[str, Evidence]]) -> None:
        with self._db:
            self._db.executemany(
                "INSERT OR REPLACE INTO evidence VALUES (?, ?, ?, ?, ?)",
                (
                    (source_id, key, json.dumps(anchors), len(ppg), ppg.astype(np.float16).tobytes())
                    for key, (anchors, ppg) in clips
                ),
            )

    def finished(self, source_id: str) -> set[str]:
        return {key for (key,) in self._db.execute("SELECT key FROM evidence WHERE source = ?", (source_id,))}

    def evidence(self, source_id: str, key: str) -> Evidence:
        anchors, frames, ppg = self._db.execute(
            "SELECT anchors, frames, ppg FROM evidence WHERE source = ? AND key = ?", (source_id, key)
        ).fetchone()
        return json.loads(anchors), np.frombuffer(ppg, np.float16).reshape(frames, -1)
