"""Tiny random audio language models, stored as the real checkpoints are.

The facts come from transformers' source: the configuration modules, Qwen's processor test and
Flamingo's conversion script. Most use ChatML, and end a turn with <|im_end|>.
"""

import base64
import json

import torch
import transformers
from safetensors.torch import save_file
from tokenizers.pre_tokenizers import ByteLevel
from transformers import (
    AudioFlamingo3Config,
    AudioFlamingo3ForConditionalGeneration,
    AudioFlamingo3Processor,
    Qwen2_5OmniConfig,
    Qwen2_5OmniThinkerForConditionalGeneration,
    Qwen2Tokenizer,
    WhisperFeatureExtractor,
)

QWEN_TOKENS = {
    "audio_token": "<|AUDIO|>",
    "audio_bos_token": "<|audio_bos|>",
    "audio_eos_token": "<|audio_eos|>",
    "vision_bos_token": "<|vision_bos|>",
    "vision_eos_token": "<|vision_eos|>",
    "image_token": "<|IMAGE|>",
    "video_token": "<|VIDEO|>",
}
TEXT = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4}
TEXT |= {"num_key_value_heads": 2, "vocab_size": 280, "initializer_range": 0.15}
TEXT |= {"rope_parameters": {"rope_type": "default", "rope_theta": 1e6}}
QWEN_AUDIO = {"d_model": 16, "encoder_layers": 1, "encoder_attention_heads": 2, "encoder_ffn_dim": 32}


def chat_template(content):
    return (
        "{% if messages[0].role != 'system' %}<|im_start|>system\nYou are a helpful assistant.<|im_end|>\n"
        "{% endif %}"
        "{% for turn in messages %}<|im_start|>{{ turn.role }}\n" + content + "<|im_end|>\n{% endfor %}"
        "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
    )


def make_tokenizer(controls, **options):
    vocab = {symbol: index for index, symbol in enumerate(sorted(ByteLevel.alphabet()))}
    tokenizer = Qwen2Tokenizer(vocab=vocab, merges=[], unk_token=None, eos_token="<|im_end|>", **options)
    tokenizer.add_tokens(["<|im_start|>", *controls], special_tokens=True)
    return tokenizer


def favour_the_end(model, tokenizer):
    """So that texts end at differing lengths."""
    model.lm_head.weight.data[tokenizer.eos_token_id] *= 4


def make_qwen(folder, text=TEXT, audio=QWEN_AUDIO):
    config, tokenizer = describe_qwen(folder, text, audio)
    torch.manual_seed(0)
    model = Qwen2_5OmniThinkerForConditionalGeneration(config.thinker_config)
    favour_the_end(model, tokenizer)
    # The released checkpoint holds the whole model, with the Thinker's weights under `thinker.`.
    weights = {"talker.codec_head.weight": torch.zeros(2, 2)}
    for name, weight in model.state_dict().items():
        weights["thinker." + name.removeprefix("model.").replace("language_model.", "model.")] = weight
    save_file(weights, folder / "model.safetensors", {"format": "pt"})
    return str(folder)


def describe_qwen(folder, text, audio):
    """Writes all but the weights."""
    tokenizer = make_tokenizer([], extra_special_tokens=QWEN_TOKENS)
    ids = {name: tokenizer.convert_tokens_to_ids(token) for name, token in QWEN_TOKENS.items()}
    half = text["hidden_size"] // text["num_attention_heads"] // 2
    sections = [half - 2 * (3 * half // 8), 3 * half // 8, 3 * half // 8]
    thinker = {
        "text_config": text
        | {"rope_parameters": {"rope_type": "default", "rope_theta": 1e6, "mrope_section": sections}},
        "audio_config": audio
        | {"output_dim": text["hidden_size"], "initializer_range": text["initializer_range"]},
        "vision_config": {
            "depth": 1,
            "hidden_size": 16,
            "intermediate_size": 16,
            "num_heads": 2,
            "out_hidden_size": 16,
        },
        **{f"{kind}_token_index": ids[f"{kind}_token"] for kind in ("audio", "image", "video")},
        "audio_start_token_id": ids["audio_bos_token"],
        "audio_end_token_id": ids["audio_eos_token"],
        "vision_start_token_id": ids["vision_bos_token"],
        "initializer_range": text["initializer_range"],
    }
    config = Qwen2_5OmniConfig(thinker_config=thinker)
    config.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    WhisperFeatureExtractor(feature_size=128, chunk_length=300, return_attention_mask=True).save_pretrained(
        folder
    )
    content = (
        "{% for part in turn.content %}"
        "{{ '<|audio_bos|><|AUDIO|><|audio_eos|>' if part.type == 'audio' else part.text }}{% endfor %}"
    )
    (folder / "chat_template.json").write_text(json.dumps({"chat_template": chat_template(content)}))
    return config, tokenizer


def make_flamingo(folder):
    tokenizer = make_tokenizer(["<sound>"])
    audio = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 32}
    config = AudioFlamingo3Config(
        audio_config=audio | {"max_source_positions": 200, "initializer_range": 0.15},
        text_config=TEXT | {"model_type": "qwen2", "use_cache": False},
        audio_token_id=tokenizer.convert_tokens_to_ids("<sound>"),
    )
    torch.manual_seed(0)
    model = AudioFlamingo3ForConditionalGeneration(config)
    for layer in (
        model.lm_head,
        model.model.multi_modal_projector.linear_1,
        model.model.multi_modal_projector.linear_2,
    ):
        torch.nn.init.normal_(layer.weight, std=0.15)
    favour_the_end(model, tokenizer)
    model.save_pretrained(folder)
    # The sound comes first in a turn, wherever the request lists it.
    content = (
        "{{ '<sound>' if turn.content | selectattr('type', 'eq', 'audio') | list else '' }}"
        "{{ turn.content | selectattr('type', 'eq', 'text') | map(attribute='text') | join }}"
    )
    extractor = WhisperFeatureExtractor(feature_size=128, chunk_length=4, return_attention_mask=True)
    AudioFlamingo3Processor(extractor, tokenizer, chat_template(content)).save_pretrained(folder)
    return str(folder)


def random_model(model_class, config, tokenizer, folder):
    torch.manual_seed(0)
    model = model_class(config)
    for name, weight in model.named_parameters():
        if weight.ndim > 1 and "embed_positions" not in name:
            torch.nn.init.normal_(weight, std=min(0.15, 2 * weight[0].numel() ** -0.5))
    favour_the_end(model, tokenizer)
    model.save_pretrained(folder)
    return str(folder)


def qwen_parts(audio):
    return (
        "{% for part in turn.content %}"
        f"{{{{ '{audio}' if part.type == 'audio' else part.text }}}}"
        "{% endfor %}"
    )


def make_qwen2_audio(folder):
    tokenizer = make_tokenizer(["<|AUDIO|>", "<|audio_bos|>", "<|audio_eos|>"])
    template = chat_template(qwen_parts("<|audio_bos|><|AUDIO|><|audio_eos|>"))
    extractor = WhisperFeatureExtractor(feature_size=128, chunk_length=4)
    transformers.Qwen2AudioProcessor(extractor, tokenizer, template).save_pretrained(folder)
    config = transformers.Qwen2AudioConfig(
        audio_config=QWEN_AUDIO | {"max_source_positions": 200},
        text_config=TEXT | {"model_type": "qwen2"},
        audio_token_index=tokenizer.convert_tokens_to_ids("<|AUDIO|>"),
    )
    return random_model(transformers.Qwen2AudioForConditionalGeneration, config, tokenizer, folder)


def make_qwen3_asr(folder):
    marks = {
        "audio_token": "<|audio_pad|>",
        "audio_bos_token": "<|audio_start|>",
        "audio_eos_token": "<|audio_end|>",
    }
    tokenizer = make_tokenizer(["<asr_text>"], extra_special_tokens=marks)
    template = chat_template(qwen_parts("<|audio_start|><|audio_pad|><|audio_end|>"))
    transformers.Qwen3ASRProcessor(
        transformers.Qwen3ASRFeatureExtractor(), tokenizer, template
    ).save_pretrained(folder)
    config = transformers.Qwen3ASRConfig(
        audio_config=QWEN_AUDIO | {"output_dim": TEXT["hidden_size"], "downsample_hidden_size": 4},
        text_config=TEXT | {"model_type": "qwen3", "head_dim": 8},
        audio_token_id=tokenizer.audio_token_id,
        eos_token_id=tokenizer.eos_token_id,
        pad_token_id=tokenizer.pad_token_id,
        tie_word_embeddings=False,
    )
    return random_model(transformers.Qwen3ASRForConditionalGeneration, config, tokenizer, folder)


def make_granite(folder):
    vocab = {symbol: index for index, symbol in enumerate(sorted(ByteLevel.alphabet()))}
    end = "<|end_of_text|>"
    tokenizer = transformers.GPT2Tokenizer(
        vocab, [], unk_token=end, bos_token=end, eos_token=end, pad_token=end
    )
    tokenizer.add_tokens(["<|audio|>"], special_tokens=True)
    tokenizer.chat_template = "USER: {{ messages[0].content }}\n ASSISTANT:"
    tokenizer.save_pretrained(folder)
    projector = {
        "hidden_size": 16,
        "encoder_hidden_size": 16,
        "intermediate_size": 32,
        "num_hidden_layers": 1,
    }
    config = transformers.GraniteSpeechConfig(
        encoder_config={"num_layers": 2, "hidden_dim": 16, "num_heads": 2, "dim_head": 8, "context_size": 50},
        projector_config=projector
        | {"model_type": "blip_2_qformer", "num_attention_heads": 2, "cross_attention_frequency": 1},
        text_config=TEXT
        | {
            "model_type": "granite",
            "logits_scaling": 0.8,
            "embedding_multiplier": 1.5,
            "attention_multiplier": 0.3,
        },
        audio_token_index=tokenizer.convert_tokens_to_ids("<|audio|>"),
        has_lora_adapter=False,
        tie_word_embeddings=False,
    )
    return random_model(transformers.GraniteSpeechForConditionalGeneration, config, tokenizer, folder)


def make_voxtral(folder, window_seconds=30):
    """Its control tokens come first, with the audio's at 24, and the bytes after them."""
    from mistral_common.tokens.tokenizers.tekken import Tekkenizer

    names = [str(each["token_str"].value) for each in Tekkenizer.DEPRECATED_SPECIAL_TOKENS]
    names += [
        *(f"<SPECIAL_{rank}>" for rank in range(len(names), 24)),
        "[AUDIO]",
        "[BEGIN_AUDIO]",
        "[TRANSCRIBE]",
    ]
    sizes = {"default_vocab_size": len(names) + 256, "default_num_special_tokens": len(names)}
    spectrum = {"num_mel_bins": 128, "hop_length": 160, "window_size": 400}
    tekken = {
        "config": sizes | {"version": "v7", "pattern": r" ?\S+|\s+"},
        "vocab": [
            {"rank": rank, "token_bytes": base64.b64encode(bytes([rank])).decode(), "token_str": None}
            for rank in range(256)
        ],
        "special_tokens": [
            {"rank": rank, "token_str": name, "is_control": True} for rank, name in enumerate(names)
        ],
        "audio": {
            "sampling_rate": 16_000,
            "frame_rate": 12.5,
            "audio_encoding_config": spectrum,
            "chunk_length_s": window_seconds,
        },
    }
    (folder / "tekken.json").write_text(json.dumps(tekken))
    WhisperFeatureExtractor(feature_size=128).save_pretrained(folder)
    config = transformers.VoxtralConfig(
        audio_config={
            "hidden_size": 8,
            "intermediate_size": 32,
            "num_hidden_layers": 1,
            "num_attention_heads": 1,
            "max_source_positions": 50 * window_seconds,
        },
        text_config=TEXT | {"model_type": "llama", "head_dim": 8, "vocab_size": 288},
        audio_token_id=24,
    )
    tokenizer = transformers.MistralCommonBackend.from_pretrained(folder)
    return random_model(transformers.VoxtralForConditionalGeneration, config, tokenizer, folder)
