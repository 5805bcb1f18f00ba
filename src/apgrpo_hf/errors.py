"""The errors that users can put right."""

from collections.abc import Iterator
from contextlib import contextmanager


class InputError(ValueError):
    """Bad input or settings. The command line prints the message without a traceback."""


@contextmanager
def needs_extra(name: str) -> Iterator[None]:
    """Around the import of what a plain install lacks."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise InputError(
            f"This needs the `{name}` extra: pip install '.[{name}]' in the checkout."
        ) from error
