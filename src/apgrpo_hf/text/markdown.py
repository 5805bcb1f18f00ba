"""Puts users' text into Markdown."""

import re

# A colon, dot or at-sign matters only where it makes a bare address into a link.
_MARKUP = re.compile(r"[\\`*_{}\[\]<>|~&$!#]|:(?=//)|(?<=www)\.|@", re.IGNORECASE)


def as_text(value: object) -> str:
    """For a cell or the middle of a line: no tag, link, emphasis, table cell or template."""
    return _MARKUP.sub(r"\\\g<0>", " ".join(str(value).split()))
