"""Our GRPO step, Soft-DTW and start-up beside the alternatives, with equal threads.

    python benchmarks/speed.py DATASET [whisper qwen soft_dtw rewards help scaling]

DATASET is SJTU-PD from `apgrpo prepare`. It needs the `dev` extra. Each step runs in a process of its own,
so that peak memory is its own. Where there is a CUDA GPU, the steps and the reward's kernel use it.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import steps
import torch
from peft import LoraConfig

from apgrpo_hf import SpeechGRPOTrainer, load_policy, load_rewards
from apgrpo_hf.cli.console import LIBRARY_SETTINGS
from apgrpo_hf.dataset.reading import PreparedDataset
from apgrpo_hf.kernels import soft_dtw
from apgrpo_hf.planning.recipe import load_recipe
from apgrpo_hf.training.batches import collate
from apgrpo_hf.training.scoring import RewardSet


def apart(function, *arguments):
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        return process.submit(function, *arguments).result()


def median_seconds(function, repeats=5):
    function()
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def beside_the_plain_loop(family, dataset):
    ours = apart(steps.measure, family, dataset)
    plain = apart(steps.measure, family, dataset, ours["completions"])
    gap = np.linalg.norm(ours["gradient"] - plain["gradient"]) / np.linalg.norm(plain["gradient"])
    assert gap < 1e-3, f"The gradients differ by {gap}."
    return {
        **{
            name: {key: round(side[key], 2) for key in ("seconds", "peak_gib")}
            for name, side in (("ours", ours), ("plain", plain))
        },
        "times_as_fast": round(plain["seconds"] / ours["seconds"], 1),
        "share_of_memory": round(ours["peak_gib"] / plain["peak_gib"], 2),
        "relative_gradient_gap": float(f"{gap:.1e}"),
    }


def scaling(dataset):
    """With the allocator set as our commands set it. The comparisons leave it alone, on both sides."""
    os.environ.update(LIBRARY_SETTINGS)
    results = {}
    for family, usual in (("whisper", 8), ("qwen", 2)):
        sizes = [(usual, 8), (usual, 24), (usual, 80), (3 * usual, 8), (10 * usual, 8)]
        for clips, group in sizes:
            run = apart(steps.measure, family, dataset, None, clips, group, "decoder", 1)
            results[f"{family}, {clips} clips x {group}"] = {
                key: round(run[key], 2) for key in ("seconds", "peak_gib")
            }
    return results


def soft_dtw_beside_others(dataset):
    from pysdtw.sdtw_cpu import compute_softdtw
    from tslearn.metrics import SoftDTW

    generator = np.random.default_rng(0)
    shapes = generator.integers(20, 301, (512, 2))
    costs = [generator.uniform(0, 4, shape).astype(np.float32) for shape in shapes]
    doubles = [cost.astype(np.float64) for cost in costs]
    # Sorted into batches of like size, so that padding costs pysdtw little.
    batches = np.split(np.lexsort((shapes[:, 1], shapes[:, 0] // 32)), 16)
    padded = [
        np.stack(
            [np.pad(doubles[i], [(0, room) for room in shapes[batch].max(axis=0) - shapes[i]]) for i in batch]
        )
        for batch in batches
    ]

    def pysdtw():
        values = np.empty(len(costs))
        for batch, matrices in zip(batches, padded, strict=True):
            table = compute_softdtw(matrices, shapes[batch], 0.1, 0.0)
            values[batch] = table[np.arange(len(batch)), shapes[batch, 0], shapes[batch, 1]]
        return values

    def tslearn():
        with ThreadPoolExecutor(torch.get_num_threads()) as pool:
            return np.array(list(pool.map(lambda cost: SoftDTW(cost, 0.1).compute(), doubles)))

    sides = {"ours": lambda: soft_dtw(costs, 0.1, str(steps.DEVICE)), "pysdtw": pysdtw, "tslearn": tslearn}
    gap = max(np.abs(sides["ours"]() / other() - 1).max() for other in (pysdtw, tslearn))
    assert gap < 1e-4, f"The values differ by {gap}."
    seconds = {name: median_seconds(side) for name, side in sides.items()}
    return {
        "milliseconds": {name: round(1000 * value, 1) for name, value in seconds.items()},
        "times_as_fast": round(min(seconds["pysdtw"], seconds["tslearn"]) / seconds["ours"], 1),
        "largest_relative_gap": float(f"{gap:.1e}"),
    }


def reward_share(dataset):
    """In the shipped recipe, whose steps are shortest once the encodings are cached."""
    spent = {"rewards": 0.0, "steps": 0.0}

    def timed(owner, method, account):
        original = getattr(owner, method)

        def run(*arguments, **options):
            start = time.perf_counter()
            result = original(*arguments, **options)
            spent[account] += time.perf_counter() - start
            return result

        setattr(owner, method, run)

    for method in ("rewards", "coverage"):
        timed(RewardSet, method, "rewards")
    for method in ("_make_inputs", "training_step"):
        timed(SpeechGRPOTrainer, method, "steps")
    with tempfile.TemporaryDirectory() as output:
        recipe = load_recipe("whisper-tiny/apgrpo", {"dataset_name": dataset, "output_dir": output})
        data = PreparedDataset.open(dataset)
        clips = data.split("train").shuffle(0).take(32)
        trainer = SpeechGRPOTrainer(
            load_policy(recipe.run.model_name_or_path),
            load_rewards(recipe.run.reward_funcs, data, device=str(steps.DEVICE)),
            recipe.training,
            clips,
            clips,
            LoraConfig(r=16, lora_alpha=32, target_modules=recipe.run.lora_target_modules[0]),
        )
        trainer.policy.padding_stride = recipe.training.padding_stride
        batches = [collate(list(clips.select(range(first, first + 8)))) for first in range(0, 32, 8)]
        trainer.current_gradient_accumulation_steps = len(batches)
        shares = {}
        trainer.rewards.rewards(["load the kernels"], batches[0].rows[:1], lambda name, value: None)
        for epoch in ("first epoch", "later epochs"):
            spent.update(rewards=0.0, steps=0.0)
            inputs, tokens = trainer.get_batch_samples(iter(batches), len(batches), steps.DEVICE)
            for each in inputs:
                trainer.training_step(trainer.policy, each, tokens)
            shares[epoch] = {
                "seconds_a_clip": round(spent["steps"] / 32, 3),
                "share": round(spent["rewards"] / spent["steps"], 4),
            }
            trainer.state.global_step += 1
    return shares


def start_up(dataset):
    commands = {
        "help": [Path(sys.executable).with_name("apgrpo"), "--help"],
        "import_torch": [sys.executable, "-c", "import torch"],
    }
    seconds = {
        name: median_seconds(partial(subprocess.run, command, check=True, stdout=subprocess.DEVNULL))
        for name, command in commands.items()
    }
    return {
        "seconds": {name: round(value, 3) for name, value in seconds.items()},
        "share": round(seconds["help"] / seconds["import_torch"], 3),
    }


PARTS = {
    "whisper": partial(beside_the_plain_loop, "whisper"),
    "qwen": partial(beside_the_plain_loop, "qwen"),
    "soft_dtw": soft_dtw_beside_others,
    "rewards": partial(apart, reward_share),
    "help": start_up,
    "scaling": scaling,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("dataset")
    parser.add_argument("parts", nargs="*", default=list(PARTS))
    args = parser.parse_args()
    results = {"device": steps.DEVICE.type, "threads": torch.get_num_threads()}
    for name in args.parts:
        results[name] = PARTS[name](args.dataset)
        print(name, results[name], file=sys.stderr)
    print(json.dumps(results, indent=2))


if __name__ == "__main__":
    main()
