"""Datasets and training runs for benchmarks. What is finished is not made again."""

import json
import time

from apgrpo_hf.checkpoints import RUN_SUMMARY, run_summary
from apgrpo_hf.dataset.manifest import MANIFEST
from apgrpo_hf.dataset.reading import PreparedDataset
from apgrpo_hf.outputs import write_json
from apgrpo_hf.workflows import hardware
from apgrpo_hf.workflows.prepare import PrepareOptions, prepare
from apgrpo_hf.workflows.recipe import load_recipe
from apgrpo_hf.workflows.train import train

BFLOAT16 = hardware.has_fast_bfloat16_cpu()


def prepared(corpus, source, output):
    """Without evidence."""
    if not (output / MANIFEST).exists():
        prepare(corpus, source, output, PrepareOptions(evidence=False, download=not source.exists()))
    return PreparedDataset.open(output)


def trained(recipes, model, dataset, run, **overrides):
    """What there is to record of the run. Its time counts from the last resumption."""
    timing = run / "timing.json"
    if not (run / RUN_SUMMARY).exists():
        keys = {"model_name_or_path": str(model), "dataset_name": str(dataset.folder), "output_dir": str(run)}
        keys |= {"dtype": "bfloat16", "bf16": True} if BFLOAT16 else {}
        began = time.monotonic()
        train(load_recipe(recipes, keys | overrides), print_logs=False)
        write_json(timing, {"training_seconds": round(time.monotonic() - began), "bfloat16": BFLOAT16})
    stage = run_summary(str(run))["stages"][-1]
    record = json.loads(timing.read_text()) if timing.exists() else {}
    return record | {key: stage[key] for key in ("settings", "verdict")}
