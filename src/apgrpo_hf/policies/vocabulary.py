"""Gives a tokenizer's rarest token to the placeholder.

An added token would need new rows in the model, and Whisper's `generate` takes any id past its own for a
timestamp: two in a row end the transcript. An ordinary token under a new name passes through everything.
"""

import json
from collections.abc import Container
from typing import Any

from tokenizers import Tokenizer

from apgrpo_hf.errors import InputError
from apgrpo_hf.placeholder import PLACEHOLDER

# Byte-level BPE writes a leading space as Ġ.
_PIECE = f"Ġ{PLACEHOLDER}"


def placeholder_token(tokenizer: Any) -> int | None:
    return tokenizer.backend_tokenizer.token_to_id(_PIECE)


def rename_rarest_token(tokenizer: Any, banned: Container[int]) -> int:
    """What the token used to spell can still be spelt, in the two pieces that it was merged from."""
    state = json.loads(tokenizer.backend_tokenizer.to_str())
    vocabulary, merges = state["model"]["vocab"], state["model"].get("merges", [])
    needed = {piece for pair in merges for piece in pair} | {
        each["content"] for each in state["added_tokens"]
    }
    spare = [p for p, token in vocabulary.items() if len(p) != 1 and p not in needed and token not in banned]
    if not spare or "Ġ" not in vocabulary:
        raise InputError(f"{tokenizer.name_or_path}: the placeholder needs a byte-level BPE token to spare.")
    rarest = max(spare, key=vocabulary.get)
    vocabulary[_PIECE] = vocabulary.pop(rarest)
    state["model"]["merges"] = [pair for pair in merges if "".join(pair) != rarest]
    tokenizer.backend_tokenizer.model = Tokenizer.from_str(json.dumps(state)).model
    return vocabulary[_PIECE]
