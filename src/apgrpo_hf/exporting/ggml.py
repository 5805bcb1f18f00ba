"""Whisper for whisper.cpp, whose own converter is in no package.

The file holds the model's sizes, its mel filters, its tokens' bytes, and its weights under OpenAI's names.
"""

import re
import struct
from pathlib import Path

import numpy as np
from transformers.convert_slow_tokenizer import bytes_to_unicode

from apgrpo_hf.models.checkpoint import Checkpoint
from apgrpo_hf.policies.base import Policy

FILE = "ggml-model.bin"
_MAGIC, _FLOAT16 = b"lmgg", 1
_SIZES = (
    *("vocab_size", "max_source_positions", "d_model", "encoder_attention_heads", "encoder_layers"),
    *("max_target_positions", "d_model", "decoder_attention_heads", "decoder_layers", "num_mel_bins"),
)
_RENAMED = {
    r"^encoder\.layer_norm": "encoder.ln_post",
    r"^decoder\.layer_norm": "decoder.ln",
    r"embed_positions\.weight": "positional_embedding",
    "embed_tokens": "token_embedding",
    "layers": "blocks",
    "self_attn": "attn",
    "encoder_attn": "cross_attn",
    "final_layer_norm": "mlp_ln",
    "_layer_norm": "_ln",
    "q_proj": "query",
    "k_proj": "key",
    "v_proj": "value",
    "out_proj": "out",
    "fc1": "mlp.0",
    "fc2": "mlp.2",
}


def write(policy: Policy, base: Checkpoint, folder: Path) -> None:
    filters, tokenizer = policy.processor.feature_extractor.mel_filters.T, policy.tokenizer
    byte_of = {symbol: byte for byte, symbol in bytes_to_unicode().items()}
    # whisper.cpp names the control tokens itself.
    pieces = tokenizer.convert_ids_to_tokens(list(range(tokenizer.eos_token_id)))
    with (folder / FILE).open("wb") as file:
        file.write(_MAGIC + _integers(*(getattr(policy.model.config, size) for size in _SIZES), _FLOAT16))
        file.write(_integers(*filters.shape) + filters.astype("<f4").tobytes() + _integers(len(pieces)))
        for piece in pieces:
            file.write(_integers(len(piece)) + bytes(map(byte_of.__getitem__, piece)))
        for name, weight in policy.model.model.state_dict().items():
            file.write(_tensor(name, weight.numpy()))


def _tensor(name: str, weight: np.ndarray) -> bytes:
    is_half = weight.ndim > 1 and "embed_positions" not in name
    if re.search(r"conv\d\.bias", name):
        weight = weight[:, None]
    for pattern, replacement in _RENAMED.items():
        name = re.sub(pattern, replacement, name)
    header = _integers(weight.ndim, len(name), is_half, *reversed(weight.shape))
    return header + name.encode() + weight.astype("<f2" if is_half else "<f4").tobytes()


def _integers(*values: int) -> bytes:
    return struct.pack(f"<{len(values)}i", *values)
