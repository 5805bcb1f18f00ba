"""How commands speak: results on standard output, everything else on standard error."""

import gc
import io
import logging
import os
import sys
from collections.abc import Callable

from apgrpo_hf.errors import InputError

LIBRARY_SETTINGS = {
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_DATASETS_DISABLE_PROGRESS_BARS": "1",
    # torch maps each large CPU tensor afresh. In small pages, that makes a big batch a third slower.
    "THP_MEM_ALLOC_ENABLE": "1",
}


def run_command(command: Callable[[], None]) -> int:
    for name, value in LIBRARY_SETTINGS.items():
        os.environ.setdefault(name, value)
    # Our libraries make millions of objects as they are imported, and would have them swept again and again.
    gc.set_threshold(100_000)
    # Piped or on Windows, the default encoding may lack a transcript's letters.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    logger, handler = logging.getLogger("apgrpo_hf"), logging.StreamHandler()
    logger.setLevel(logging.INFO if os.environ.get("RANK", "0") == "0" else logging.ERROR)
    logger.addHandler(handler)
    try:
        command()
    except InputError as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    except OSError as error:
        if error.strerror is None or isinstance(error, BrokenPipeError):
            raise
        print(f"error: {error.filename or 'A file'}: {error.strerror}", file=sys.stderr)
        return 2
    except FloatingPointError as error:
        print(
            f"error: {error} Training stopped before it reached the weights: try a lower learning rate.",
            file=sys.stderr,
        )
        return 1
    except KeyboardInterrupt:
        print("Stopped. Preparation and training go on if you run the same command again.", file=sys.stderr)
        return 130
    finally:
        logger.removeHandler(handler)
    return 0
