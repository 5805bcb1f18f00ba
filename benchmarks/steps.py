"""One GRPO step, our way and the plain way, for speed.py. Both sample, score, and take a gradient."""

import pickle
import resource
import statistics
import sys
import time

import torch
from peft import LoraConfig
from transformers.modeling_outputs import BaseModelOutput

from apgrpo_hf import load_policy
from apgrpo_hf.dataset.reading import PreparedDataset, waveform
from apgrpo_hf.hardware.devices import best_device
from apgrpo_hf.policies.audio_lm.qwen_omni import QwenOmniPolicy
from apgrpo_hf.policies.base import Usage

DEVICE, TEMPERATURE = best_device(), 0.8


def keep_real_lengths():
    """The stand-in writes one byte a token. A real model has about 35 tokens of prompt besides the audio, and
    32 for ten seconds of speech. Being random, the stand-in's samples share no prefix.
    """
    turns = [{"role": "system", "content": []}, {"role": "user", "content": [{"type": "audio"}]}]
    QwenOmniPolicy.conversation = lambda self: turns
    QwenOmniPolicy.token_limit = lambda self, seconds: 32


def plain_inputs(policy, clips):
    with torch.autocast("cpu", enabled=False):
        return dict(policy.inputs(clips).to(DEVICE, policy.model.dtype))


def ours(policy, clips, group):
    completions = policy.sample(clips, group, TEMPERATURE, range(len(clips)), scored_next=True)
    return completions, policy(clips, completions).log_probs


def plain(policy, clips, completions):
    """`generate` samples as usual, but is steered to our tokens, so that both sides do the same work.

    Whisper encodes each clip once, for the sampler and the scorer.
    """
    model, tokens, mask = policy.model, completions.tokens.flatten(0, 1), completions.mask.flatten(0, 1)
    repeated = [clip for clip in clips for _ in range(completions.tokens.shape[1])]
    if model.config.model_type == "whisper":
        features = policy.processor.feature_extractor(clips, sampling_rate=16_000, return_tensors="pt")
        encoded = model.get_encoder()(features.input_features.to(DEVICE)).last_hidden_state
        inputs = {"encoder_outputs": BaseModelOutput(encoded.repeat_interleave(len(tokens) // len(clips), 0))}
        prompt = tokens.new_tensor(policy._prefix).expand(len(tokens), -1)
        options = {"language": "en", "force_unique_generate_call": True}
    else:
        inputs = plain_inputs(policy, repeated)
        prompt, options = (
            inputs["input_ids"],
            {"do_sample": True, "eos_token_id": policy.end_token, "pad_token_id": policy.end_token},
        )

    def steer(written, scores):
        return torch.full_like(scores, -torch.inf).scatter(
            1, tokens[:, [written.shape[1] - prompt.shape[1]]], 0
        )

    with torch.no_grad():
        written = model.generate(
            **inputs,
            **options,
            temperature=TEMPERATURE,
            max_new_tokens=tokens.shape[1],
            logits_processor=[steer],
        )
    assert torch.equal(written[:, prompt.shape[1] :][mask], tokens[mask])
    ids = written[:, :-1]
    inputs |= (
        {"input_ids": ids, "attention_mask": torch.ones_like(ids)}
        if "input_ids" in inputs
        else {"decoder_input_ids": ids}
    )
    logits = model(**inputs, use_cache=False).logits[:, prompt.shape[1] - 1 :] / TEMPERATURE + policy._bans
    logits[:, 0, policy._opening_bans] = -torch.inf
    chosen = logits.log_softmax(dim=-1).gather(-1, tokens[..., None])[..., 0]
    return completions, torch.where(mask, chosen, 0).view_as(completions.mask)


def peak_gib():
    if DEVICE.type == "cuda":
        return torch.cuda.max_memory_allocated() / 2**30
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**30 if sys.platform == "darwin" else 2**20)


def measure(dataset, completions=None, padding_stride=1, size=2, group=8, repeats=3):
    """The plain way if given `completions` to follow. The first step warms up, and is not timed."""
    completions = completions and pickle.loads(completions)
    clips = list(map(waveform, PreparedDataset.open(dataset).split("train").shuffle(0).take(size)))
    policy = load_policy("openai/whisper-tiny", device=DEVICE)
    policy.usage = Usage(padding_stride=padding_stride)
    torch.manual_seed(0)
    policy.add_adapter(LoraConfig(r=16, lora_alpha=32, target_modules="encoder"))
    advantages, times = torch.randn(size, group, 1).to(DEVICE), []
    for repeat in range(repeats + 1):
        policy.zero_grad()
        start = time.perf_counter()
        count = size if repeat or completions else 1
        sampled, log_probs = (
            plain(policy, clips, completions) if completions else ours(policy, clips[:count], group)
        )
        (-(log_probs * advantages[:count]).sum() / sampled.mask.sum()).backward()
        gradient = torch.cat(
            [weight.grad.flatten() for weight in policy.parameters() if weight.requires_grad]
        ).cpu()
        times.append(time.perf_counter() - start)
    # As a value: a tensor would be shared with this process, which is about to end.
    kept = pickle.dumps(sampled)
    return {
        "seconds": statistics.median(times[1:]),
        "peak_gib": peak_gib(),
        "gradient": gradient.numpy(),
        "completions": kept,
    }
