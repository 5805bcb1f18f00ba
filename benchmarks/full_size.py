"""Steps of a random Qwen2.5-Omni at its true size, and Soft-DTW, each beside what a careful user would run.

`scripts/gpu-check` launches it under ZeRO-2. With --small, it runs on a CPU with a tiny model.
"""

import gc
import json
import statistics
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pysdtw
import steps
import torch
from accelerate import PartialState
from datasets import Dataset
from peft import LoraConfig
from transformers import Qwen2_5OmniThinkerForConditionalGeneration, TrainerCallback

from apgrpo_hf import SpeechGRPOConfig, SpeechGRPOTrainer, SpeechSFTConfig, SpeechSFTTrainer
from apgrpo_hf.audio.decoding import to_flac
from apgrpo_hf.kernels import soft_dtw
from apgrpo_hf.models.checkpoint import Checkpoint
from apgrpo_hf.planning.dry_run import estimate_memory
from apgrpo_hf.policies.audio_lm.qwen_omni import QwenOmniPolicy

sys.path.append(str(Path(__file__).parents[1] / "tests"))
import tiny_audio_lms

SMALL, DEVICE, TINY = "--small" in sys.argv, steps.DEVICE, tiny_audio_lms
TEXT = {"hidden_size": 3584, "intermediate_size": 18944, "num_hidden_layers": 28, "num_attention_heads": 28}
TEXT |= {"num_key_value_heads": 4, "vocab_size": 152064, "initializer_range": 0.02}
AUDIO = {"d_model": 1280, "encoder_layers": 32, "encoder_attention_heads": 20, "encoder_ffn_dim": 5120}
CLIPS, GROUP, SECONDS, STEPS = (2, 2, 1, 2) if SMALL else (2, 8, 10, 4)
SOUNDS = np.random.default_rng(0).normal(0, 0.1, (CLIPS * STEPS, 16_000 * SECONDS)).astype(np.float32)
TRANSCRIPT = "x" * 31


def now():
    if DEVICE.type == "cuda":
        torch.cuda.synchronize()
    return time.perf_counter()


def new_policy(folder):
    gc.collect()
    if DEVICE.type == "cuda":
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()
    config, _ = TINY.describe_qwen(folder, *((TINY.TEXT, TINY.QWEN_AUDIO) if SMALL else (TEXT, AUDIO)))
    with DEVICE:
        model = Qwen2_5OmniThinkerForConditionalGeneration._from_config(
            config.thinker_config, dtype=torch.bfloat16
        )
    model.name_or_path = str(folder)
    policy = QwenOmniPolicy(model, QwenOmniPolicy.load_processor(Checkpoint(str(folder))), "en").to(DEVICE)
    policy.add_adapter(LoraConfig(r=16, lora_alpha=32))
    return policy


def figures(ends):
    """The first step warms up."""
    return {"seconds": round(statistics.median(np.diff(ends)), 3), "peak_gib": round(steps.peak_gib(), 1)}


def plain_loop(method, folder):
    policy, ends = new_policy(folder), []
    optimizer = torch.optim.AdamW(weight for weight in policy.parameters() if weight.requires_grad)
    clips = list(SOUNDS[:CLIPS])
    with torch.autocast(DEVICE.type, torch.bfloat16):
        sampled = policy.sample(clips, GROUP, steps.TEMPERATURE, range(CLIPS))
    for _ in range(STEPS):
        with torch.autocast(DEVICE.type, torch.bfloat16):
            if method == "grpo":
                loss = steps.plain(policy, clips, sampled)[1].mean()
            else:
                inputs, text = (
                    steps.plain_inputs(policy, clips),
                    policy.completions_of([TRANSCRIPT] * CLIPS).tokens[:, 0],
                )
                ids = torch.cat([inputs["input_ids"], text], dim=1)
                labels = torch.cat([torch.full_like(inputs["input_ids"], -100), text], dim=1)
                loss = policy.model(
                    **inputs | {"input_ids": ids, "attention_mask": torch.ones_like(ids)}, labels=labels
                ).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        ends.append(now())
    return figures(ends)


def our_trainer(method, folder):
    policy, ends = new_policy(folder), []

    class Clock(TrainerCallback):
        def on_step_end(self, *arguments, **options):
            ends.append(now())

    rows = [
        {"id": str(index), "audio": {"bytes": to_flac(clip)}, "text": TRANSCRIPT, "duration": SECONDS}
        for index, clip in enumerate(SOUNDS)
    ]
    given = {
        "train_dataset": Dataset.from_list(rows),
        "eval_dataset": Dataset.from_list(rows[:1]),
        "callbacks": [Clock],
    }
    keys = {"max_steps": STEPS, "per_device_train_batch_size": CLIPS, "bf16": True, "disable_tqdm": True}
    keys |= {"output_dir": str(folder / method), "eval_strategy": "no", "save_strategy": "no"}
    if method == "grpo":
        args = SpeechGRPOConfig(num_generations=GROUP, beta=0, **keys)
        trainer = SpeechGRPOTrainer(policy, "wer", args, **given)
    else:
        trainer = SpeechSFTTrainer(policy, args := SpeechSFTConfig(**keys), **given)
    estimate = sum(estimate_memory(policy, args, 2, GROUP if method == "grpo" else 1, SECONDS).values())
    trainer.train()
    assert trainer.is_deepspeed_enabled and len(ends) == STEPS
    trainer.model_wrapped.destroy()
    return figures(ends) | {"estimated_gib": round(estimate / 2**30, 1)}


def kernels():
    """Each side starts from costs in the CPU's memory, as a reward's are."""
    size = (4, 20, 16) if SMALL else (512, 200, 160)
    costs = np.random.default_rng(0).uniform(0, 5, size).astype(np.float32)
    peer = pysdtw.SoftDTW(1.0, lambda *_: torch.from_numpy(costs).to(DEVICE), use_cuda=DEVICE.type == "cuda")
    sides = [torch.zeros(size[0], length, 1, device=DEVICE) for length in size[1:]]
    ways = {
        "pysdtw": lambda: peer(*sides).cpu().numpy(),
        "ours": lambda: soft_dtw(list(costs), 1.0, device=str(DEVICE)),
        "ours on the CPU": lambda: soft_dtw(list(costs), 1.0),
    }
    milliseconds = {}
    for name, way in ways.items():
        np.testing.assert_allclose(way(), ways["pysdtw"](), rtol=1e-3)
        began = now()
        way()
        milliseconds[name] = round(1000 * (now() - began), 1)
    return milliseconds


def main():
    steps.keep_real_lengths()
    results = {"device": torch.cuda.get_device_name() if DEVICE.type == "cuda" else "cpu", "small": SMALL}
    results["soft_dtw_ms"] = kernels()
    with tempfile.TemporaryDirectory() as folder:
        for way in (plain_loop, our_trainer):
            for method in ("sft", "grpo"):
                results[f"{method}, {way.__name__.replace('_', ' ')}"] = way(method, Path(folder))
    print(json.dumps(results))
    PartialState().destroy_process_group()


if __name__ == "__main__":
    main()
