"""Tiny random models of the real classes, and made-up recordings and evidence."""

import json
from string import ascii_uppercase

import numpy as np
import soundfile
import torch
from tokenizers.pre_tokenizers import ByteLevel
from transformers import (
    GenerationConfig,
    Wav2Vec2Config,
    Wav2Vec2CTCTokenizer,
    Wav2Vec2FeatureExtractor,
    Wav2Vec2ForCTC,
    Wav2Vec2PhonemeCTCTokenizer,
    WhisperConfig,
    WhisperFeatureExtractor,
    WhisperForConditionalGeneration,
    WhisperProcessor,
    WhisperTokenizer,
)

LETTERS = ["<pad>", "<s>", "</s>", "<unk>", "|", "'", *ascii_uppercase]
PHONES = [
    *("<pad>", "<s>", "</s>", "<unk>"),
    *"pbmwfvθðtdnszlɹɾʃʒjkɡŋhɪɛæəɚɐʌᵻʊiɔ",
    *("tʃ", "dʒ", "iː", "uː", "ɑː", "ɔː", "ɜː", "aɪ", "aʊ", "eɪ", "oʊ", "ɔɪ", "ɑːɹ", "əl"),
    *"ʁxɲøyʂ",
]
WORDS = ["the", "kettle", "is", "boiling", "please", "bring", "water", "garden", "window", "open", "red"]
CONTROL = ["<|startoftranscript|>", "<|en|>", "<|de|>", "<|translate|>", "<|transcribe|>", "<|notimestamps|>"]


def make_whisper(folder, seed=0, window=4, merges=()):
    pieces = [*sorted(ByteLevel.alphabet()), *map("".join, merges)]
    vocab = {symbol: index for index, symbol in enumerate(pieces)}
    vocab["<|endoftext|>"] = end = len(vocab)
    tokenizer = WhisperTokenizer(vocab=vocab, merges=list(merges))
    tokenizer.add_special_tokens({"additional_special_tokens": CONTROL})
    start, english, german, translate, transcribe, no_timestamps = tokenizer.convert_tokens_to_ids(CONTROL)
    ids = {"bos_token_id": end, "eos_token_id": end, "pad_token_id": end, "decoder_start_token_id": start}
    sizes = {"layers": 2, "attention_heads": 2, "ffn_dim": 32}
    config = WhisperConfig(
        vocab_size=len(tokenizer),
        d_model=16,
        max_source_positions=50 * window,
        max_target_positions=64,
        init_std=0.3,
        begin_suppress_tokens=None,
        **ids,
        **{f"{side}_{name}": size for side in ("encoder", "decoder") for name, size in sizes.items()},
    )
    torch.manual_seed(seed)
    model = WhisperForConditionalGeneration(config)
    # The padding row starts at zero. A long one makes the model end its texts at differing lengths.
    torch.nn.init.normal_(model.get_output_embeddings().weight.data[end], std=0.8)
    common = set("abcdefghijklmnopqrstuvwxyzĠ") | set(pieces[256:])
    model.generation_config = GenerationConfig(
        is_multilingual=True,
        lang_to_id={"<|en|>": english, "<|de|>": german},
        task_to_id={"transcribe": transcribe, "translate": translate},
        no_timestamps_token_id=no_timestamps,
        suppress_tokens=[
            i for symbol, i in tokenizer.get_vocab().items() if symbol not in common and i != end
        ],
        begin_suppress_tokens=[end],
        **ids,
    )
    model.save_pretrained(folder)
    WhisperProcessor(WhisperFeatureExtractor(chunk_length=window), tokenizer).save_pretrained(folder)
    return str(folder)


def make_ctc(folder, units=LETTERS, norm="group", seed=0):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "vocab.json").write_text(json.dumps({unit: index for index, unit in enumerate(units)}))
    if "ə" in units:
        tokenizer = Wav2Vec2PhonemeCTCTokenizer(str(folder / "vocab.json"), do_phonemize=False)
    else:
        tokenizer = Wav2Vec2CTCTokenizer(str(folder / "vocab.json"))
    config = Wav2Vec2Config(
        vocab_size=len(units),
        hidden_size=16,
        num_hidden_layers=1,
        num_attention_heads=2,
        intermediate_size=16,
        conv_dim=(8,) * 7,
        num_conv_pos_embeddings=16,
        num_conv_pos_embedding_groups=2,
        feat_extract_norm=norm,
        do_stable_layer_norm=norm == "layer",
        initializer_range=0.3,
    )
    torch.manual_seed(seed)
    Wav2Vec2ForCTC(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    Wav2Vec2FeatureExtractor(return_attention_mask=norm == "layer").save_pretrained(folder)
    return str(folder)


def sound(seed, seconds=1.0, rate=16_000):
    generator = np.random.default_rng(seed)
    time = np.arange(int(seconds * rate)) / rate
    tone = np.sin(2 * np.pi * generator.uniform(150, 2000) * time) * np.sin(generator.uniform(3, 20) * time)
    return (0.3 * tone + 0.01 * generator.normal(size=len(time))).astype(np.float32)


def sentence(seed, words=3):
    return " ".join(np.random.default_rng(seed).choice(WORDS, words))


def make_folder(folder, clips, transcribed=0):
    folder.mkdir(parents=True, exist_ok=True)
    for index in range(clips):
        soundfile.write(folder / f"clip{index:02}.wav", sound(index, 0.8 + 0.1 * (index % 7)), 16_000)
        if index < transcribed:
            (folder / f"clip{index:02}.txt").write_text(sentence(index))
    return folder


def clear_ppg(alphabet, words):
    """What a sure CTC model would give for `words`: one frame a unit, with blanks between."""
    path = [alphabet.blank] * 3
    plain = {index: pair[0] for index, pair in enumerate(alphabet.alternatives, alphabet.unknown + 1)}
    for label in alphabet.labels(words):
        path += [plain.get(label, label), alphabet.blank, alphabet.blank]
    probabilities = np.full((len(path), len(alphabet.units)), 0.02 / (len(alphabet.units) - 1))
    probabilities[np.arange(len(path)), path] = 0.98
    return np.log(probabilities).astype(np.float32)
