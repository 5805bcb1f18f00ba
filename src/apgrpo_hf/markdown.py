"""Puts users' text into Markdown."""

import re


def as_text(value: object) -> str:
    """One line in which nothing is markup: no tag, link, emphasis, table cell or template."""
    return re.sub(r"[!-/:-@\[-`{-~]", lambda mark: f"\\{mark[0]}", " ".join(str(value).split()))
