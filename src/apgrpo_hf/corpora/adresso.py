"""ADReSSo 2021: interviews of people with Alzheimer's dementia, and controls (Luz et al., 2021)."""

import re
from dataclasses import replace
from pathlib import Path

from apgrpo_hf.corpora.chat_format import Transcript
from apgrpo_hf.corpora.diagnoses import Diagnoses
from apgrpo_hf.corpora.files import Namesakes, enclosing, list_files, recordings
from apgrpo_hf.corpora.records import Corpus, Problems, Record, Span
from apgrpo_hf.corpora.splits import BY_PARTICIPANT
from apgrpo_hf.errors import InputError
from apgrpo_hf.files.reading import read_text
from apgrpo_hf.files.tables import Columns, NoHeader, number, read_table
from apgrpo_hf.files.transcripts import UNEDITED_DRAFT, Drafts, read_transcript

_SEGMENTATION = Columns({name: name for name in ("speaker", "begin", "end")}, required=["begin", "end"])
_LABELS = r"(.*mmse.*|task[12].*|.*labels?.*)\.csv"


def read(source: Path, problems: Problems, *, transcripts: Path | None = None) -> list[Record]:
    half = enclosing(source, "audio|segmentation")
    files = list_files(half.parent if half else source)
    audio = recordings([path for path in files if re.match("adrs", path.name.lower())], problems)
    if half and half.name.lower() == "audio":
        audio = [path for path in audio if path.is_relative_to(source)]
    if not audio:
        raise InputError(
            f"{source} holds no ADReSSo recording, such as diagnosis/train/audio/ad/adrso024.wav."
        )
    audio = _one_task(audio, problems)
    segmentations = Namesakes(path for path in files if path.suffix.lower() == ".csv").pair(audio)
    offered = list_files(transcripts) if transcripts else files
    chats, texts = (
        Namesakes(path for path in offered if path.suffix.lower() == suffix).pair(audio)
        for suffix in (".cha", ".txt")
    )
    if transcripts and not any([*chats.values(), *texts.values()]):
        raise InputError(
            f"{transcripts} holds no .cha or .txt file named as a recording is, such as adrso024.cha."
        )
    diagnoses = Diagnoses(path for path in files if re.fullmatch(_LABELS, path.name.lower()))

    records, drafts = [], Drafts()
    for path in audio:
        whole = Record(path.stem, path.stem, path.stem, path)
        whole.split = "test" if any(part.lower() == "test-dist" for part in path.parts[-4:]) else None
        transcript = Transcript(chat) if (chat := chats[path]) else None
        diagnoses.describe(whole, path.parts[-2:-1], transcript.group if transcript else None)
        if transcript:
            whole.text, whole.companions = transcript.text, (*whole.companions, transcript.path)
        elif (text := texts[path]) and text in drafts:
            problems.keep_untranscribed(path, UNEDITED_DRAFT)
        elif text:
            whole.text, whole.companions = read_transcript(text), (*whole.companions, text)

        if transcript and transcript.is_timed:
            records += transcript.records(whole, problems)
        elif (table := segmentations[path]) is None:
            problems.skip(path, "no segmentation, so the interviewer cannot be cut out")
        elif turns := _participant_turns(table):
            records.append(replace(whole, spans=tuple(turns), companions=(*whole.companions, table)))
        else:
            problems.skip(path, "the segmentation has no turn of the participant")
    return records


def _one_task(audio: list[Path], problems: Problems) -> list[Path]:
    """The two tasks may share people under other names, who would then be trained and tested on."""
    progression = {path for path in audio if "progression" in map(str.lower, path.parts[-5:])}
    if len(progression) == len(audio):
        return audio
    for path in sorted(progression):
        problems.skip(path, "the progression task, which is read when SOURCE is its folder")
    return [path for path in audio if path not in progression]


def _participant_turns(table: Path) -> list[Span]:
    """In seconds, without overlaps, and without the moments when someone else speaks too."""
    try:
        header, rows = read_table(table, _SEGMENTATION)
    except NoHeader:
        if read_text(table).strip(' \n",;'):
            raise
        return []
    if "speaker" not in map(_SEGMENTATION.name, header):
        raise InputError(f"{table}: no `speaker` column.")
    own: list[Span] = []
    others: list[Span] = []
    for place, row in rows:
        begin, end = (number(row, column, place) / 1000 for column in ("begin", "end"))
        if end < begin:
            raise InputError(f"{place}: `end` lies before `begin`.")
        is_participant = re.fullmatch(r"PAR\d*", row.get("speaker", "").upper())
        (own if is_participant else others).append((begin, end))
    if 0 < max((end for _, end in own), default=0) < 0.5:
        raise InputError(f"{table}: every turn ends before 500. The times must be in milliseconds.")

    others.sort()
    turns, reached = [], 0.0
    for begin, end in sorted(own):
        begin = max(begin, reached)
        for other_begin, other_end in others:
            if other_begin < end and other_end > max(begin, other_begin):
                turns.append((begin, other_begin))
                begin = other_end
        turns.append((begin, end))
        reached = max(reached, end)
    return [(begin, end) for begin, end in turns if begin < end]


CORPUS = Corpus(read, BY_PARTICIPANT)
