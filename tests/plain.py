"""The plain way to score a group: transformers' own forward pass, on audio repeated for every text."""

import torch


def plain_log_probs(policy, clips, completions):
    is_whisper = policy.model.config.model_type == "whisper"
    logits, banned = (_whisper if is_whisper else _audio_language_model)(policy, clips, completions.tokens)
    if completions.temperature is not None:
        logits = logits.masked_fill(banned, -torch.inf) / completions.temperature
    chosen = logits.log_softmax(-1).gather(-1, completions.tokens[..., None])[..., 0]
    return torch.where(completions.mask, chosen, 0)


def _whisper(policy, clips, tokens):
    model, flat = policy.model, tokens.flatten(0, 1)
    features = policy.processor.feature_extractor(
        clips, sampling_rate=16_000, return_tensors="pt"
    ).input_features
    control = ["<|startoftranscript|>", "<|en|>", "<|transcribe|>", "<|notimestamps|>"]
    prefix = torch.tensor(policy.tokenizer.convert_tokens_to_ids(control)).expand(len(flat), -1)
    logits = model(
        input_features=features.repeat_interleave(tokens.shape[1], dim=0),
        decoder_input_ids=torch.cat([prefix, flat[:, :-1]], dim=1),
    ).logits[:, len(control) - 1 :]
    banned = torch.zeros(logits.shape[1:], dtype=torch.bool)
    banned[:, model.generation_config.suppress_tokens] = True
    banned[0, model.generation_config.begin_suppress_tokens] = True
    return logits.unflatten(0, tokens.shape[:2]), banned


def _audio_language_model(policy, clips, tokens):
    logits = []
    for clip, group in zip(clips, tokens, strict=True):
        with torch.autocast("cpu", enabled=False):
            own = policy.inputs([clip]).to(policy.device, policy.model.dtype)
        inputs = {name: value.expand(len(group), *value.shape[1:]) for name, value in own.items()}
        ids = torch.cat([inputs["input_ids"], group[:, :-1]], dim=1)
        outputs = policy.model(**inputs | {"input_ids": ids, "attention_mask": torch.ones_like(ids)})
        logits.append(outputs.logits[:, -group.shape[1] :])
    # The stand-ins' tokens are 256 bytes, control tokens and padding. Only Voxtral's bytes do not come first.
    first = len(policy.tokenizer) - 256 if policy.model.config.model_type == "voxtral" else 0
    ids = torch.arange(logits[0].shape[-1])
    is_text = (first <= ids) & (ids < first + 256)
    return torch.stack(logits).float(), ~is_text & (ids != policy.tokenizer.eos_token_id)
