"""The errors that users can put right."""


class InputError(ValueError):
    """Bad input or settings. The command line prints the message without a traceback."""
