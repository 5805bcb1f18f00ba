"""`adapt` on a synthetic speaker, sized for ten minutes on two cores."""

from pathlib import Path
from typing import Any

from apgrpo_hf.demo.speaker import make_recordings
from apgrpo_hf.evidence.source import LETTER_MODEL
from apgrpo_hf.files.outputs import Contents, OutputFolder
from apgrpo_hf.workflows.adapt import adapt, adapting

_LABEL = (
    "This is synthetic speech: a Piper voice, slowed and slurred. The test sentences are new to the model, "
    "but built from the same phrases as the training ones. It says nothing of how real speech will fare."
)
# Its sentences share their phrases, which the decoder can learn. In free speech that would be overfitting.
_RECIPE: dict[str, Any] = {"max_steps": 36, "learning_rate": 1e-3, "lora_target_modules": "all"}
_MODELS: dict[str, Any] = {
    "model": "openai/whisper-tiny",
    "anchor_model": "openai/whisper-base",
    "ctc_model": LETTER_MODEL,
}
_RECORDINGS = Contents(
    "demo",
    ("recordings",),
    lambda folder: ["recordings"] if (folder / "recordings/synthetic-000.wav").is_file() else [],
)


def run_demo(output: Path, *, overwrite: bool = False) -> list[str]:
    recordings = OutputFolder(output, _RECORDINGS)
    with adapting(output / "recordings", output, overwrite=overwrite), recordings.claimed(may_be_used=True):
        make_recordings(recordings.file("recordings"))
        result = adapt(output / "recordings", output, overwrite=True, notes=[_LABEL], **_MODELS, **_RECIPE)
    return result.findings
