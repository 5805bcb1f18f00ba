"""Recordings with CHAT transcripts, such as ADReSS 2020 and the Pitt corpus."""

import re
from pathlib import Path

from apgrpo_hf.corpora.chat_format import Transcript
from apgrpo_hf.corpora.diagnoses import Diagnoses
from apgrpo_hf.corpora.files import Namesakes, enclosing, list_files, recordings
from apgrpo_hf.corpora.records import Corpus, Problems, Record
from apgrpo_hf.corpora.splits import BY_PARTICIPANT
from apgrpo_hf.errors import InputError

_HALVES = "full_wave_enhanced_audio|transcription"


def read(source: Path, problems: Problems, *, transcripts: Path | None = None) -> list[Record]:
    half = enclosing(source, _HALVES)
    root = half.parent if half else source
    files = list_files(root)
    chats = [
        path for path in (list_files(transcripts) if transcripts else files) if path.suffix.lower() == ".cha"
    ]
    if not chats:
        raise InputError(f"{transcripts or source} holds no .cha file. Name their folder with --transcripts.")
    audio = recordings(files, problems)
    diagnoses = Diagnoses(path for path in files if re.search(r"meta_?data.*\.(txt|csv)$", path.name.lower()))

    records, paired = [], set()
    for chat, path in Namesakes(audio).pair(chats).items():
        if path is None:
            problems.skip(chat, "transcript without a recording")
            continue
        paired.add(path)
        if not (path.is_relative_to(source) or chat.is_relative_to(source)):
            continue
        transcript = Transcript(chat)
        if not transcript.is_timed:
            problems.skip(path, "the transcript has no timed utterance of the participant")
            continue
        folders = [
            part for part in path.relative_to(root).parts[:-1] if not re.fullmatch(_HALVES, part.lower())
        ]
        name = "/".join([*folders, path.stem])
        # Pitt names a file for its participant and their visit.
        speaker = visit[1] if (visit := re.fullmatch(r"(\d+)-\d+\w?", path.stem)) else path.stem
        whole = Record(name, name, speaker, path, companions=(chat,))
        whole.split = (
            "test" if "test" in map(str.lower, path.parts[-4:] if half else [root.name, *folders]) else None
        )
        diagnoses.describe(whole, [*path.parts[-3:-1], *chat.parts[-3:-1]], transcript.group)
        records += transcript.records(whole, problems)
    for path in audio:
        if path not in paired and path.is_relative_to(source):
            problems.skip(path, "recording without a CHAT transcript of its own")
    return records


CORPUS = Corpus(read, BY_PARTICIPANT)
