"""`adapt` on a synthetic speaker, sized for ten minutes on two cores."""

from pathlib import Path

from apgrpo_hf.demo.speaker import make_recordings
from apgrpo_hf.evidence.source import LETTER_MODEL
from apgrpo_hf.workflows.adapt import AdaptOptions, adapt, claim

_LABEL = (
    "This is synthetic speech: a Piper voice, slowed and slurred. The test sentences are new to the model, "
    "but built from the same phrases as the training ones. It says nothing of how real speech will fare."
)
# Its sentences share their phrases, which the decoder can learn. In free speech that would be overfitting.
_RECIPE = {"max_steps": 36, "learning_rate": 1e-3, "lora_target_modules": "all"}


def run_demo(output: Path, *, overwrite: bool = False) -> list[str]:
    claim(output, overwrite=overwrite)
    make_recordings(output / "recordings")
    options = AdaptOptions(
        "openai/whisper-tiny", "openai/whisper-base", LETTER_MODEL, recipe_overrides=_RECIPE, overwrite=True
    )
    return adapt(output / "recordings", output, options, notes=[_LABEL])
