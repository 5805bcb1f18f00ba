"""The mark that a model writes where it did not catch the words."""

import re

PLACEHOLDER = "<ph>"
GAP = "[…]"
UNKNOWN_WORD = "<unk>"
"""In a reference: one word that its transcriber could not make out."""
_EITHER = f"(?:{PLACEHOLDER}|{re.escape(GAP)})"
_RUN = re.compile(rf"{_EITHER}(?:\s*{_EITHER})*")


def between_placeholders(text: str) -> list[str]:
    """The stretches of text around each run of placeholders: one more than there are runs."""
    return _RUN.split(text)


def without_placeholders(text: str) -> str:
    return _RUN.sub(" ", text)


def with_gaps(text: str) -> str:
    """As people should read it. A run of placeholders means no more than one."""
    return _RUN.sub(GAP, text)
