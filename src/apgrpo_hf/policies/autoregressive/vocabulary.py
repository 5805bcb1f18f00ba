"""Gives a tokenizer's rarest tokens new meanings: the placeholder, or sounds.

An added token would need new rows in the model, and Whisper's `generate` takes any id past its own for a
timestamp: two in a row end the transcript. An ordinary token under a new name passes through everything.
"""

import json
from collections import Counter, defaultdict
from collections.abc import Container, Sequence
from typing import Any

from tokenizers import Tokenizer

from apgrpo_hf.errors import InputError
from apgrpo_hf.text.placeholder import PLACEHOLDER


def placeholder_piece(tokenizer: Any) -> str:
    """SentencePiece writes a leading space as ▁, and byte-level BPE as Ġ."""
    backend = tokenizer.backend_tokenizer
    is_byte_level = backend.token_to_id("Ġ") is not None and not getattr(
        backend.model, "byte_fallback", False
    )
    return ("Ġ" if is_byte_level else "▁") + PLACEHOLDER


def placeholder_token(tokenizer: Any) -> int | None:
    return tokenizer.backend_tokenizer.token_to_id(placeholder_piece(tokenizer))


def rename_rarest_tokens(tokenizer: Any, names: Sequence[str], banned: Container[int] = ()) -> list[int]:
    """BPE numbers its tokens from common to rare. What those taken used to spell can still be spelt."""
    state = json.loads(tokenizer.backend_tokenizer.to_str())
    model = state["model"]
    if model["type"] != "BPE":
        raise InputError(f"{tokenizer.name_or_path}: only a BPE tokenizer has tokens to spare.")
    vocabulary = model["vocab"]
    made_from: dict[str, list[str]] = defaultdict(list)
    for pair in model["merges"]:
        made_from["".join(pair)] += pair
    uses = Counter(piece for pair in model["merges"] for piece in pair)
    uses.update(each["content"] for each in state["added_tokens"])
    taken: list[str] = []
    for piece in sorted(vocabulary, key=vocabulary.get, reverse=True):
        can_be_spelt = piece in made_from or (len(piece) == 1 and model["byte_fallback"])
        if can_be_spelt and not (uses[piece] or vocabulary[piece] in banned):
            taken.append(piece)
            uses.subtract(made_from[piece])
        if len(taken) == len(names):
            break
    else:
        raise InputError(
            f"{tokenizer.name_or_path} has {len(taken)} tokens to spare, of {len(names)} needed."
        )
    for name, piece in zip(names, taken, strict=True):
        vocabulary[name] = vocabulary.pop(piece)
    model["merges"] = [pair for pair in model["merges"] if "".join(pair) in vocabulary]
    tokenizer.backend_tokenizer.model = Tokenizer.from_str(json.dumps(state)).model
    return [vocabulary[name] for name in names]
