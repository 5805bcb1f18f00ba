"""`apgrpo review`."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from huggingface_hub import constants

from apgrpo_hf.corpora import folder as folders
from apgrpo_hf.corpora.records import Problems
from apgrpo_hf.errors import needs_extra
from apgrpo_hf.hardware.defaults import defaults
from apgrpo_hf.inference.recogniser import Recogniser
from apgrpo_hf.models.checkpoint import Checkpoint, is_at_hand
from apgrpo_hf.models.run import Lineage
from apgrpo_hf.review.studio import Studio
from apgrpo_hf.review.worklist import Worklist
from apgrpo_hf.spelling.phrases import chosen_phrases


def review(
    folder: Path, model: str | None, language: str | None, port: int, announce: Callable[[str], None]
) -> None:
    """Serve the page until it is interrupted. `announce` gets its address."""
    with needs_extra("review"):
        from apgrpo_hf.review import page, serving
    with serving.listen(port) as listener, suppress(KeyboardInterrupt):
        # Of the downloads, Parakeet drafts soonest.
        model = model or defaults().downloads(language or "en")[-1]
        if is_at_hand(model):
            # Or the libraries would ask the Hub for a newer one.
            constants.HF_HUB_OFFLINE = True
        lineage = Lineage.of(Checkpoint(model))
        language, phrases = language or lineage.language, chosen_phrases(None, folder)
        is_adapted = Checkpoint(model).is_adapter or (lineage.origin != model and is_at_hand(lineage.origin))
        names = {"Before": lineage.origin, "Adapted": model} if is_adapted else {"The model": model}
        favoured = phrases or chosen_phrases(None, Path(model))
        models = {heading: Recogniser(name, language, phrases=favoured) for heading, name in names.items()}
        folder.mkdir(0o700, exist_ok=True)
        folder = folder.resolve()
        records = folders.read(folder, Problems())
        drafter = list(models.values())[-1]
        worklist = Worklist(folder, records, language, lambda clip: drafter.predict([clip])[0])
        shown = page.Page(worklist, Studio(folder, records, phrases, language), models)
        with shown.hearing_ahead():
            serving.serve(shown.blocks, listener, announce)
