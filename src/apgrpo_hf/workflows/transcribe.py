"""`apgrpo transcribe`."""

import json
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from pathlib import Path

from apgrpo_hf.audio.decoding import BadAudio
from apgrpo_hf.errors import InputError
from apgrpo_hf.files.outputs import DRAFTS, OutputFolder
from apgrpo_hf.inference.drafts import draft_names
from apgrpo_hf.inference.recogniser import Recogniser
from apgrpo_hf.inference.subtitles import FORMATS


def transcribe_files(
    recogniser: Recogniser,
    paths: Sequence[Path],
    form: str = "text",
    folder: Path | None = None,
    *,
    overwrite: bool = False,
) -> Iterator[str]:
    """Yield each file's transcript, or where it was written. Bad files are named at the end."""
    if folder is None and len(paths) > 1 and form in ("srt", "vtt"):
        raise InputError("Subtitles for several recordings need an --output-dir.")
    failures = []
    with OutputFolder(folder, DRAFTS).claimed(may_be_used=True) if folder else nullcontext() as output:
        names = draft_names(paths, output, form, overwrite=overwrite) if output else {}
        for path, segments in zip(paths, recogniser.segments_of_each(paths), strict=True):
            if isinstance(segments, BadAudio):
                failures.append(str(segments))
                continue
            text = FORMATS[form](segments)
            if form == "json":
                text = json.dumps({"file": str(path)} | json.loads(text), ensure_ascii=False)
            if output:
                output.write_editable(names[path], text + "\n")
                yield f"Wrote {output.path / names[path]}"
            else:
                yield f"{path}\t{text}" if len(paths) > 1 and form == "text" else text
    if failures:
        raise InputError("\n  ".join([f"{len(failures)} of {len(paths)} not transcribed:", *failures]))
