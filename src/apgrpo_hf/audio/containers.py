"""Damage to a WAV, CAF or Ogg file that FFmpeg reads past without a word."""

import os
import re
from typing import BinaryIO, Literal

# Recorders that stream a WAV cannot know its size, and write a value from here up.
_UNKNOWN_WAV_SIZE = 0x7FFF0000
_LONGEST_OGG_PAGE = 65_307
_CHUNK_NAME = re.compile(rb"[\w ]{4}")
Damage = Literal["cut short", "longer than stated"] | None


def find_damage(file: BinaryIO) -> Damage:
    head, size = file.read(12), file.seek(0, os.SEEK_END)
    if head.startswith(b"RIFF") and head.endswith(b"WAVE"):
        return _wav_damage(file, size)
    if head.startswith(b"caff"):
        return _caf_damage(file, size)
    return "cut short" if head.startswith(b"OggS") and not _ends_its_stream(file, size) else None


def _wav_damage(file: BinaryIO, size: int) -> Damage:
    """A crashed recorder leaves the size that it last wrote, so that samples follow where a chunk should."""
    place, is_after_data = 12, False
    while place + 8 <= size:
        file.seek(place)
        name, length = file.read(4), int.from_bytes(file.read(4), "little")
        if is_after_data:
            is_tag = name[:3] in (b"TAG", b"ID3") or (_CHUNK_NAME.fullmatch(name) and place + length <= size)
            return None if is_tag else "longer than stated"
        if is_after_data := name == b"data":
            if length >= _UNKNOWN_WAV_SIZE:
                return None
            if place + 8 + length > size:
                return "cut short"
        place += 8 + length + length % 2
    return None


def _caf_damage(file: BinaryIO, size: int) -> Damage:
    place, length = 8, 0
    while place + 12 <= size and length >= 0:
        file.seek(place + 4)
        length = int.from_bytes(file.read(8), "big", signed=True)
        place += 12 + length
    return "cut short" if place > size else None


def _ends_its_stream(file: BinaryIO, size: int) -> bool:
    file.seek(max(0, size - _LONGEST_OGG_PAGE))
    tail = file.read()
    page = tail[tail.rfind(b"OggS\0") :]
    if len(page) < 27:
        return False
    segments = page[27 : 27 + page[26]]
    return bool(page[5] & 4) and len(page) >= 27 + page[26] + sum(segments)
