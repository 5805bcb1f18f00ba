"""Tiny random language models and a judge, of the real classes."""

from itertools import product

import tiny
import torch
from tokenizers.pre_tokenizers import ByteLevel
from transformers import (
    AutoConfig,
    AutoModelForCausalLM,
    BertConfig,
    BertForSequenceClassification,
    BertTokenizer,
    GemmaTokenizer,
    GPT2Tokenizer,
)

SOUNDS = 8
# Tied or not, with a bias, capped logits, a sliding window, absolute places and dropout among them.
DESIGNS = {
    "llama": {"tie_word_embeddings": True, "num_key_value_heads": 1, "attention_dropout": 0.5},
    "gemma": {"head_dim": 8, "num_key_value_heads": 1},
    "gemma2": {"head_dim": 8, "num_key_value_heads": 1, "sliding_window": 20, "final_logit_softcapping": 3.0},
    "gpt2": {},
    "phi": {},
}
# The last is made of two others, which are therefore needed until it has gone.
MERGES = [*product("qxz", "jkvw"), ("qj", "zw")]


def make_tokenizer(design):
    merged = list(map("".join, MERGES))
    if design.startswith("gemma"):
        special = ["<pad>", "<eos>", "<bos>", "<unk>", "<mask>"]
        pieces = [*special, *(f"<0x{byte:02X}>" for byte in range(256)), "▁", *"qxzjkvw", *merged, "é", "Ġ"]
        return GemmaTokenizer(vocab={piece: i for i, piece in enumerate(pieces)}, merges=MERGES)
    pieces = [*sorted(ByteLevel.alphabet()), *merged, "<|endoftext|>"]
    return GPT2Tokenizer(vocab={piece: i for i, piece in enumerate(pieces)}, merges=MERGES)


def make_language_model(folder, design="llama"):
    tokenizer = make_tokenizer(design)
    sizes = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 32}
    ids = {"eos_token_id": tokenizer.eos_token_id, "bos_token_id": tokenizer.bos_token_id}
    config = AutoConfig.for_model(
        design, vocab_size=len(tokenizer) + 3, initializer_range=0.3, **sizes, **ids, **DESIGNS[design]
    )
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_config(config)
    # A long row makes the model end its texts at differing lengths.
    torch.nn.init.normal_(model.get_output_embeddings().weight.data[tokenizer.eos_token_id], std=0.9)
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)


def make_judge(folder):
    vocabulary = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "not", *tiny.WORDS]
    BertTokenizer(vocab={word: index for index, word in enumerate(vocabulary)}).save_pretrained(folder)
    sizes = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 16}
    labels = dict(enumerate(["contradiction", "neutral", "ENTAILMENT"]))
    config = BertConfig(vocab_size=len(vocabulary), id2label=labels, initializer_range=0.3, **sizes)
    torch.manual_seed(0)
    BertForSequenceClassification(config).save_pretrained(folder)
    return str(folder)


def make_pairs(path, count=80):
    """Only the word `not` changes the meaning, and WER cannot tell it from another."""
    lines = ["reference,transcript,kept"]
    for seed in range(count):
        said = tiny.sentence(seed)
        lines += [f"{said},{said} not,no", f"{said},{said} the,yes"]
    path.write_text("\n".join(lines) + "\n")
    return path
