"""The plain way to score a group: transformers' own forward pass, on audio repeated for every text."""

import torch


def plain_log_probs(policy, clips, completions):
    model, group = policy.model, completions.tokens.shape[1]
    features = policy.processor.feature_extractor(
        clips, sampling_rate=16_000, return_tensors="pt"
    ).input_features
    tokens = completions.tokens.flatten(0, 1)
    control = ["<|startoftranscript|>", "<|en|>", "<|transcribe|>", "<|notimestamps|>"]
    prefix = torch.tensor(policy.tokenizer.convert_tokens_to_ids(control)).expand(len(tokens), -1)
    logits = model(
        input_features=features.repeat_interleave(group, dim=0),
        decoder_input_ids=torch.cat([prefix, tokens[:, :-1]], dim=1),
    ).logits[:, len(control) - 1 :]
    if completions.temperature is not None:
        banned = torch.zeros(logits.shape[1:], dtype=torch.bool)
        banned[:, model.generation_config.suppress_tokens] = True
        banned[0, model.generation_config.begin_suppress_tokens] = True
        logits = logits.masked_fill(banned, -torch.inf) / completions.temperature
    chosen = logits.log_softmax(-1).gather(-1, tokens[..., None])[..., 0].view(completions.mask.shape)
    return torch.where(completions.mask, chosen, 0)
