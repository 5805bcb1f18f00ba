"""TORGO: eight people with cerebral palsy or ALS, and seven controls (Rudzicz et al., 2012)."""

import re
from collections.abc import Sequence
from pathlib import Path

from apgrpo_hf.corpora.files import chosen_microphones, enclosing, list_files, recordings
from apgrpo_hf.corpora.records import CONTROL, SENTENCE, WORD, Corpus, Problems, Record
from apgrpo_hf.corpora.splits import shuffled, tested_speaker, validate_on_takes
from apgrpo_hf.errors import InputError
from apgrpo_hf.files.reading import read_text
from apgrpo_hf.metrics import normalise

_SESSION = r"/(?P<speaker>[FM]C?\d\d)/session(?P<session>[^/]+)"
_RECORDING = re.compile(rf"{_SESSION}/wav_(?P<microphone>array|head)mic/[^/]+$", re.IGNORECASE)
_PROMPT = re.compile(rf"{_SESSION}/prompts/[^/]+\.txt$", re.IGNORECASE)
_SEVERITY = {
    **dict.fromkeys(("F01", "M01", "M02", "M04"), "severe"),
    "M05": "moderate to severe",
    **dict.fromkeys(("F03", "F04", "M03"), "mild"),
}
_VALIDATION_SPEAKERS = ("F03", "F04")


def read(source: Path, problems: Problems, *, microphones: Sequence[str] = ("all",)) -> list[Record]:
    wanted = chosen_microphones(microphones, ("array", "head"))
    session = enclosing(source, r"wav_(array|head)mic|prompts")
    files = list_files(session.parent if session else source)
    prompts = {_take(found, path): path for path in files if (found := _PROMPT.search(path.as_posix()))}
    if session and session.name.lower() != "prompts":
        files = [path for path in files if path.is_relative_to(source)]

    records, spoken = [], set()
    for path in recordings(files, problems):
        if not (found := _RECORDING.search(path.as_posix())):
            continue
        take, speaker, microphone = _take(found, path), found["speaker"].upper(), found["microphone"].lower()
        spoken.add(take)
        if microphone not in wanted:
            problems.skip(path, "another microphone")
            continue
        record = Record(f"{take}-{microphone}", take, speaker, path, microphone=microphone)
        record.condition = CONTROL if speaker[1] == "C" else "dysarthria"
        record.severity = _SEVERITY.get(speaker)
        if _add_prompt(record, prompts.get(take), problems):
            records.append(record)
    if not spoken:
        raise InputError(f"{source} holds no TORGO recording, such as F01/Session1/wav_headMic/0001.wav.")
    for take in sorted(prompts.keys() - spoken):
        problems.skip(prompts[take], "prompt without a recording")
    return records


def _take(found: re.Match[str], path: Path) -> str:
    return f"{found['speaker'].upper()}/Session{found['session']}/{path.stem}"


def _add_prompt(record: Record, prompt: Path | None, problems: Problems) -> bool:
    """False if the recording holds no words."""
    if prompt is None:
        problems.keep_untranscribed(record.path, "no prompt")
        return True
    record.companions = (prompt,)
    written = re.sub(r"\x1b\[[0-9;]*[A-Za-z~]", "", read_text(prompt)).strip()
    words = re.sub(r"\[[^\]]*(\]|$)|[\x00-\x1f]", " ", written).split()
    if re.search(r"\.jpe?g\b", written, re.IGNORECASE):
        problems.keep_untranscribed(record.path, "describes a picture")
    elif [word.lower() for word in words] == ["xxx"]:
        problems.skip(record.path, "marked as noise")
        return False
    elif "[" in written and not re.search(r"\w", "".join(words)):
        problems.skip(record.path, "the prompt is an instruction, not words")
        return False
    else:
        record.text = " ".join(words)
        record.kind = None if not words else WORD if len(words) == 1 else SENTENCE
    return True


def _leave_one_speaker_out(records: list[Record], fold: str | None, seed: int) -> None:
    tested, speakers = tested_speaker(records, fold), {record.speaker for record in records}
    validated = next((name for name in _VALIDATION_SPEAKERS if name in speakers - {tested}), None)
    for record in records:
        record.split = {tested: "test", validated: "validation"}.get(record.speaker, "train")
    if validated is None:
        validate_on_takes(records, seed)


def _prompt_disjoint(records: list[Record], fold: str | None, seed: int) -> None:
    """The same folds, but every prompt belongs to one split: 30% to test and 10% to validation."""
    _leave_one_speaker_out(records, fold, seed)
    prompts = shuffled((normalise(record.text) for record in records if record.text), seed)
    turns = ("test", "train", "validation", "train", "test", "train", "train", "test", "train", "train")
    split_of = {prompt: turns[index % len(turns)] for index, prompt in enumerate(prompts)}
    for record in records:
        if record.text and split_of[normalise(record.text)] != record.split:
            record.split = None


CORPUS = Corpus(
    read,
    {"leave-one-speaker-out": _leave_one_speaker_out, "prompt-disjoint": _prompt_disjoint},
    names_its_takes=True,
)
