"""How near is Whisper with its padding pooled to the real model, and how much faster?

    python benchmarks/pooled_padding.py DATASET > results.json

DATASET is SJTU-PD from `apgrpo prepare`. Each model scores its own greedy transcripts of every ninth
validation clip, both ways. The time is for a forward and backward pass with encoder adapters.
"""

import argparse
import json
import time

import torch
from peft import LoraConfig

from apgrpo_hf import load_policy
from apgrpo_hf.dataset.reading import PreparedDataset, waveform

STRIDE = 12


def seconds_a_pass(policy, clips, completions):
    began = time.perf_counter()
    policy(clips, completions).log_probs.sum().backward()
    return round(time.perf_counter() - began, 2)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("dataset")
    rows = PreparedDataset.open(parser.parse_args().dataset).split("validation")
    clips, results = [waveform(rows[index]) for index in range(0, len(rows), 9)], {}
    for size in ("tiny", "base", "small"):
        policy = load_policy(f"openai/whisper-{size}")
        whole = policy.greedy(clips)
        with policy.using(padding_stride=STRIDE), torch.no_grad():
            shift = (policy(clips, whole).log_probs - whole.log_probs)[whole.mask].abs().mean()
        results[size] = {"mean_shift_of_a_log_probability": round(shift.item(), 3)}
        if size == "tiny":
            policy.add_adapter(LoraConfig(r=16, lora_alpha=32, target_modules="encoder"))
            for stride in (STRIDE, STRIDE, 1):
                with policy.using(padding_stride=stride):
                    results[size][f"seconds_at_stride_{stride}"] = seconds_a_pass(policy, clips, whole)
    print(json.dumps(results, indent=2))


if __name__ == "__main__":
    main()
