"""Our GRPO steps and Soft-DTW beside the alternatives, with equal threads.

    python benchmarks/speed.py DATASET WORK [--only KEY...] [--results new.json]

DATASET is SJTU-PD from `apgrpo prepare`, with Parakeet as both evidence models. It needs the `dev` extra.
Each Whisper step runs in a process of its own, so that peak memory is its own.
"""

import statistics
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from itertools import product
from multiprocessing import get_context

import numpy as np
import steps
import torch
from peft import LoraConfig
from runs import BFLOAT16, arguments
from transformers import AutoProcessor

from apgrpo_hf import SpeechGRPOTrainer, load_policy, load_rewards
from apgrpo_hf.dataset.reading import PreparedDataset, waveform
from apgrpo_hf.files.writing import write_json
from apgrpo_hf.hardware.defaults import PARAKEET
from apgrpo_hf.kernels import soft_dtw
from apgrpo_hf.metrics import normalise
from apgrpo_hf.planning.recipe import load_recipe, read_recipe
from apgrpo_hf.training.batches import collate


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


def whisper_step(dataset):
    ours = apart(steps.measure, dataset)
    plain = apart(steps.measure, dataset, ours["completions"])
    gap = np.linalg.norm(ours["gradient"] - plain["gradient"]) / np.linalg.norm(plain["gradient"])
    assert gap < 1e-3, f"The gradients differ by {gap}."
    stride = read_recipe("whisper-tiny/apgrpo")["padding_stride"]
    sides = {
        "plain": plain,
        "exact": ours,
        "as the recipe pools": apart(steps.measure, dataset, None, stride),
    }
    return {
        name: {key: round(side[key], 2) for key in ("seconds", "peak_gib")}
        | {"times_as_fast": round(plain["seconds"] / side["seconds"], 1)}
        for name, side in sides.items()
    } | {"relative_gradient_gap": float(f"{gap:.1e}")}


def parakeet_step(dataset):
    """The trainer's step, with its rewards, and plain SFT with the same adapter, in turn on batches of 4."""
    data = PreparedDataset.open(dataset)
    clips = data.split("train").shuffle(0).take(24).sort("duration")
    batches = [collate(list(clips.select(range(first, first + 4)))) for first in range(0, 24, 4)]
    dtype = torch.bfloat16 if BFLOAT16 else torch.float32
    with tempfile.TemporaryDirectory() as output:
        keys = {"dataset_name": str(dataset), "output_dir": output, "augment": False, "bf16": BFLOAT16}
        recipe = load_recipe("parakeet/apgrpo", keys)
        policy, lora = load_policy(PARAKEET, dtype=dtype), LoraConfig(r=16, lora_alpha=32)
        trainer = SpeechGRPOTrainer(
            policy, load_rewards(["default"], data), recipe.training, clips, clips, lora
        )
        trainer.current_gradient_accumulation_steps = 1
        processor = AutoProcessor.from_pretrained(PARAKEET)

        def ours(batch):
            with torch.autocast("cpu", enabled=BFLOAT16):
                (inputs,), tokens = trainer.get_batch_samples(iter([batch]), 1, steps.DEVICE)
                trainer.training_step(policy, inputs, tokens)

        def plain(batch):
            texts = [normalise(row["text"]) for row in batch.rows]
            inputs = processor(list(map(waveform, batch.rows)), text=texts, sampling_rate=16_000)
            with torch.autocast("cpu", enabled=BFLOAT16):
                loss = policy.model(**inputs.to(dtype)).loss
            loss.backward()

        seconds = np.zeros((len(batches), 2))
        for (index, batch), (side, step) in product(enumerate(batches), enumerate((ours, plain))):
            start = time.perf_counter()
            step(batch)
            seconds[index, side] = time.perf_counter() - start
    grpo, sft = seconds[1:].mean(axis=0)
    return {
        "seconds": {"grpo": round(grpo, 2), "plain sft": round(sft, 2)},
        "share_of_its_time": round(grpo / sft, 2),
    }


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


PARTS = {"whisper": whisper_step, "parakeet": parakeet_step, "soft_dtw": soft_dtw_beside_others}


def main():
    args, results = arguments(__doc__, "speed", "dataset", can_validate=False)
    for name in (name for name in PARTS if name not in results and any(part in name for part in args.only)):
        results[name] = PARTS[name](args.dataset)
        write_json(args.results, results)


if __name__ == "__main__":
    main()
