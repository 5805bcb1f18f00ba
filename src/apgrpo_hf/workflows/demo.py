"""`adapt` on a synthetic speaker, sized for ten minutes on two cores."""

from pathlib import Path

from apgrpo_hf.demo.speaker import make_recordings
from apgrpo_hf.files.outputs import Contents, OutputFolder
from apgrpo_hf.workflows.adapt import adapt, adapting

_LABEL = (
    "This is synthetic speech: a Piper voice, slowed and slurred. The test sentences are new to the model, "
    "but built from the same phrases as the training ones. It says nothing of how real speech will fare."
)
_RECORDINGS = Contents(
    "demo",
    ("recordings",),
    lambda folder: ["recordings"] if (folder / "recordings/synthetic-000.wav").is_file() else [],
)


def run_demo(output: Path, *, overwrite: bool = False) -> list[str]:
    recordings = OutputFolder(output, _RECORDINGS)
    with adapting(output / "recordings", output, overwrite=overwrite), recordings.claimed(may_be_used=True):
        make_recordings(recordings.file("recordings"))
        result = adapt(output / "recordings", output, overwrite=True, notes=[_LABEL])
    return result.findings
