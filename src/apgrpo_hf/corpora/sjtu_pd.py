"""SJTU-PD: ten people with Parkinson's disease (Yu, Ma and Li, 2021)."""

import logging
import re
import shutil
import tempfile
import urllib.request
import zipfile
from collections import defaultdict
from pathlib import Path

from apgrpo_hf.corpora.files import clip_id, list_files, recordings, transcripts_beside
from apgrpo_hf.corpora.records import Corpus, Problems, Record
from apgrpo_hf.corpora.splits import held_out_speakers, refuse_fold
from apgrpo_hf.errors import InputError
from apgrpo_hf.files.outputs import Contents, OutputFolder
from apgrpo_hf.files.transcripts import UNEDITED_DRAFT, Drafts, read_transcript

ARCHIVE_URL = (
    "https://github.com/SJTU-YONGFU-RESEARCH-GRP/Parkinson-Patient-Speech-Dataset"
    "/archive/d011d30a8a832522218b1cfa5054977fa32a1b4a.zip"
)
_ORIGINAL, _DENOISED = "original-speech-dataset", "denoised-speech-dataset"
_TEST_FROM, _VALIDATION_SHARE = 0.6, 0.2
logger = logging.getLogger(__name__)


def read(source: Path, problems: Problems) -> list[Record]:
    """Read one version of the audio: the original, unless `source` lies inside the denoised one."""
    source = source.resolve()
    root = next((path for path in (source, *source.parents) if path.name in (_ORIGINAL, _DENOISED)), None)
    if root is None:
        copies = sorted(source.rglob(_ORIGINAL))
        if not copies:
            raise InputError(f"{source} holds no {_ORIGINAL} folder. Pass --download to fetch SJTU-PD there.")
        if len(copies) > 1:
            raise InputError(f"{source} holds SJTU-PD twice: {copies[0]} and {copies[1]}. Name one.")
        root = source = copies[0]

    files = list_files(source)
    audio = recordings(files, problems)
    texts = transcripts_beside(audio, files, problems)
    records, drafts = [], Drafts()
    for path in audio:
        folders = path.relative_to(root).parts
        speaker = folders[1].split("_")[0] if folders[0] == "Faces" else folders[0]
        record = Record(clip_id(path, root), f"{speaker}/{path.stem}", speaker, path, condition="parkinsons")
        if path in texts and texts[path] in drafts:
            problems.keep_untranscribed(path, UNEDITED_DRAFT)
        elif path in texts:
            record.text, record.companions = read_transcript(texts[path]), (texts[path],)
        else:
            problems.keep_untranscribed(path, "no text file")
        records.append(record)
    return records


def _position(record: Record) -> int:
    numbers = re.findall(r"\d+", record.path.stem)
    return int(numbers[-1]) if numbers else 0


def _seen_speakers(records: list[Record], fold: str | None, seed: int) -> None:
    """Each folder is one video cut in order: train on its start, validate on the middle, test on its end."""
    refuse_fold(fold)
    folders = defaultdict(list)
    for record in sorted(records, key=_position):
        folders[record.path.parent].append(record)
    for clips in folders.values():
        order = {whole: index for index, whole in enumerate(dict.fromkeys(record.whole for record in clips))}
        test_from = int(_TEST_FROM * len(order))
        validation_from = test_from - round(_VALIDATION_SHARE * test_from)
        for record in clips:
            index = order[record.whole]
            record.split = (
                "test" if index >= test_from else "validation" if index >= validation_from else "train"
            )


def download(target: Path) -> None:
    if (target / _ORIGINAL).is_dir():
        return
    OutputFolder(target, Contents("download")).require_unused("leave out --download")
    logger.info("Downloading SJTU-PD. It has no licence: cite Yu, Ma and Li (2021), and do not pass it on.")
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=target.parent) as scratch:
        try:
            with (
                urllib.request.urlopen(ARCHIVE_URL, timeout=60) as reply,
                Path(scratch, "zip").open("wb") as file,
            ):
                shutil.copyfileobj(reply, file)
            with zipfile.ZipFile(Path(scratch, "zip")) as archive:
                archive.extractall(scratch, [name for name in archive.namelist() if f"/{_ORIGINAL}/" in name])
        except (OSError, zipfile.BadZipFile) as error:
            raise InputError(f"Could not download {ARCHIVE_URL}: {error}") from error
        target.mkdir(exist_ok=True)
        shutil.move(next(Path(scratch).glob(f"*/{_ORIGINAL}")), target / _ORIGINAL)


CORPUS = Corpus(
    read,
    {"seen-speakers": _seen_speakers, "held-out-speakers": held_out_speakers},
    download,
    names_its_takes=True,
)
