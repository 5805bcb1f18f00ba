"""The page's pieces of HTML. Whatever a person or a model wrote stays text in them."""

import html
from base64 import b64encode

from apgrpo_hf.inference.predicting import Prediction

_DOUBTFUL = 0.8
_GOALS = (20, 50, 100, 200, 500)
# Gradio reads its HTML as a template.
_TEMPLATE_MARKS = {ord(mark): f"&#{ord(mark)};" for mark in "{}$`\\@"}


def _text(text: str) -> str:
    return html.escape(text).translate(_TEMPLATE_MARKS)


def message(text: str) -> str:
    return f'<p class="message" role="status">{_text(text)}</p>'


def words(text: str, heading: str = "") -> str:
    return f'<p>{_text(heading)}</p><p class="words">{_text(text)}</p>'


def draft(heard: Prediction) -> str:
    marked = (
        f"<mark>{_text(word.text)}</mark>" if word.probability < _DOUBTFUL else _text(word.text)
        for word in heard.words
    )
    text = " ".join(marked) or "Nothing"
    return f'<p>The model heard this, and doubts the marked words:</p><p class="words">{text}</p>'


def player(flac: bytes, name: str = "", *, plays: bool = False) -> str:
    """The sound is in the page itself, so the server has no file to give out."""
    source = f"data:audio/flac;base64,{b64encode(flac).decode()}"
    return f'<p>{_text(name)}</p><audio controls tabindex="-1" {"autoplay" * plays} src="{source}"></audio>'


def progress(transcripts: int) -> str:
    goal = next((goal for goal in _GOALS if goal > transcripts), transcripts)
    advice = (
        "They teach the model, and measure it."
        if goal == _GOALS[0]
        else "Enough to adapt with; more still help."
    )
    return (
        f"<h1>{transcripts} of {goal} transcripts</h1>"
        f'<progress aria-label="Transcripts" value="{transcripts}" max="{goal}"></progress><p>{advice}</p>'
    )
