"""Tiny random Qwen2.5-Omni and Audio Flamingo 3, stored as the real checkpoints are.

The facts come from transformers' source: the two configuration modules, Qwen's processor test and
Flamingo's conversion script. Both use ChatML with a default system turn, and end a turn with <|im_end|>.
"""

import json

import torch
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
    torch.manual_seed(0)
    model = Qwen2_5OmniThinkerForConditionalGeneration(config.thinker_config)
    favour_the_end(model, tokenizer)

    # The released checkpoint holds the whole model, with the Thinker's weights under `thinker.`.
    weights = {"talker.codec_head.weight": torch.zeros(2, 2)}
    for name, weight in model.state_dict().items():
        weights["thinker." + name.removeprefix("model.").replace("language_model.", "model.")] = weight
    config.save_pretrained(folder)
    save_file(weights, folder / "model.safetensors", {"format": "pt"})
    tokenizer.save_pretrained(folder)
    WhisperFeatureExtractor(feature_size=128, chunk_length=300, return_attention_mask=True).save_pretrained(
        folder
    )
    content = (
        "{% for part in turn.content %}"
        "{{ '<|audio_bos|><|AUDIO|><|audio_eos|>' if part.type == 'audio' else part.text }}{% endfor %}"
    )
    (folder / "chat_template.json").write_text(json.dumps({"chat_template": chat_template(content)}))
    return str(folder)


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
