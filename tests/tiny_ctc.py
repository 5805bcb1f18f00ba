"""Tiny CTC models of the real classes, and a made-up language of tones that they can learn in seconds."""

import json
from string import ascii_lowercase

import numpy as np
import soundfile
import tiny
import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import AutoConfig, AutoModelForCTC, ParakeetFeatureExtractor, ParakeetTokenizer

PITCHES = {"red": 300, "water": 1100, "open": 3500}
WORD_SECONDS, GAP_SECONDS = 0.24, 0.24
_SIZES = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 32}
_CONVOLUTIONS = {"conv_dim": (8,) * 7, "num_conv_pos_embeddings": 16, "num_conv_pos_embedding_groups": 2}
_EXTRACTORS = {
    "parakeet_ctc": "ParakeetFeatureExtractor",
    "lasr_ctc": "LasrFeatureExtractor",
    "granite_speech5_ctc": "GraniteSpeech5FeatureExtractor",
    "omniasr_ctc": "OmniASRFeatureExtractor",
    "wav2vec2-bert": "SeamlessM4TFeatureExtractor",
}


def make_tokenizer(more=()):
    """As Parakeet's: lower-case BPE with the blank last. Each of `PITCHES` is one unit."""
    backend = Tokenizer(models.BPE(unk_token="<unk>", fuse_unk=True))
    backend.pre_tokenizer, backend.decoder = pre_tokenizers.Metaspace(), decoders.Metaspace()
    options = {
        "special_tokens": ["<unk>"],
        "initial_alphabet": [*ascii_lowercase, "'"],
        "show_progress": False,
    }
    backend.train_from_iterator([*PITCHES, "the", "kettle", *more], trainers.BpeTrainer(**options))
    return ParakeetTokenizer(tokenizer_object=backend, unk_token="<unk>", pad_token="<pad>")


def make_model(folder, kind="parakeet_ctc", seed=0, tokenizer=None):
    """With random weights, and every kind of dropout that the architecture has by default."""
    if kind in _EXTRACTORS and kind != "wav2vec2-bert":
        tokenizer = tokenizer or make_tokenizer()
    else:
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "vocab.json").write_text(json.dumps({unit: i for i, unit in enumerate(tiny.LETTERS)}))
        tokenizer = transformers.Wav2Vec2CTCTokenizer(str(folder / "vocab.json"))
    sizes = {
        "parakeet_ctc": {"encoder_config": _SIZES | {"subsampling_conv_channels": 8}},
        "lasr_ctc": {"encoder_config": _SIZES | {"subsampling_conv_channels": 8}},
        "granite_speech5_ctc": {
            "encoder_config": _SIZES
            | {"vocab_size": len(tokenizer), "num_hidden_layers": 2, "num_key_value_heads": 2, "head_dim": 16}
        },
        "omniasr_ctc": {"audio_config": _SIZES | _CONVOLUTIONS, "blank_token_id": 0},
        "sew": _SIZES | _CONVOLUTIONS | {"conv_dim": (8,) * 13},
        "sew-d": _SIZES | _CONVOLUTIONS | {"conv_dim": (8,) * 13},
    }.get(kind, _SIZES | _CONVOLUTIONS)
    config = AutoConfig.for_model(
        kind, vocab_size=len(tokenizer), pad_token_id=tokenizer.pad_token_id, **sizes
    )
    torch.manual_seed(seed)
    model = AutoModelForCTC.from_config(config)
    for name, weight in model.named_parameters():
        if weight.ndim > 1 and "embed" not in name:
            torch.nn.init.normal_(weight, std=weight[0].numel() ** -0.5)
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    getattr(transformers, _EXTRACTORS.get(kind, "Wav2Vec2FeatureExtractor"))().save_pretrained(folder)
    return str(folder)


def utterance(seed, words=None):
    """A clip and its text. Word i sounds from `GAP_SECONDS + i * (WORD_SECONDS + GAP_SECONDS)`."""
    generator = np.random.default_rng(seed)
    words = words or list(generator.choice(list(PITCHES), generator.integers(2, 4)))
    time, gap = np.arange(int(WORD_SECONDS * 16_000)) / 16_000, np.zeros(int(GAP_SECONDS * 16_000))
    tones = (
        np.hanning(len(time)) * np.sin(2 * np.pi * PITCHES[w] * generator.uniform(0.95, 1.05) * time)
        for w in words
    )
    clip = np.concatenate([gap, *(part for tone in tones for part in (0.3 * tone, gap))])
    return (clip + 0.003 * generator.normal(size=len(clip))).astype(np.float32), " ".join(words)


def make_listener(folder, says_red=0.0):
    """A Parakeet that knows the tones, taught frame by frame, which is quicker than by CTC.

    It was told that this share of all words are "red", so above a half it hears them and still says "red".
    """
    model, tokenizer = AutoModelForCTC.from_pretrained(make_model(folder)), make_tokenizer()
    clips, texts = zip(*(utterance(1000 + seed) for seed in range(96)), strict=True)
    inputs = ParakeetFeatureExtractor()(list(clips), sampling_rate=16_000, return_tensors="pt")
    targets = torch.zeros(len(clips), len(model(**inputs).logits[0]), len(tokenizer))
    for row, text in enumerate(texts):
        for index, label in enumerate(tokenizer.encode(text)):
            # The frame in the middle of the word.
            targets[row, 4 + 6 * index, label] += 1 - says_red
            targets[row, 4 + 6 * index, tokenizer.encode("red")] += says_red
    targets[..., tokenizer.pad_token_id] = 1 - targets.sum(dim=-1)
    optimizer = torch.optim.Adam(model.parameters(), 1e-2)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0.1, 240)
    for rows in torch.arange(240 * 12).view(240, 12) % len(clips):
        logits = model(**{name: value[rows] for name, value in inputs.items()}).logits
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(logits.mT, targets[rows].mT).backward()
        optimizer.step()
        schedule.step()
    model.save_pretrained(folder)
    return str(folder)


def make_folder(folder, transcribed=("train", "validation", "test")):
    for seed, split in enumerate(["train"] * 16 + ["validation"] * 6 + ["test"] * 8):
        (folder / split).mkdir(parents=True, exist_ok=True)
        clip, text = utterance(seed)
        # Two clips of the same tones and the same length would be taken for one recording.
        clip = np.concatenate([clip, np.tile(clip[:3200], ("train", "validation", "test").index(split))])
        soundfile.write(folder / split / f"{seed}.wav", clip, 16_000)
        if split in transcribed:
            (folder / split / f"{seed}.txt").write_text(text.capitalize() + ".")
    return folder
