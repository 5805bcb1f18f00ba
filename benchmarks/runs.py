"""What the long benchmarks share: arguments, datasets and runs. What is finished is not made again."""

import argparse
import json
import time
from pathlib import Path

from apgrpo_hf import prepare
from apgrpo_hf.dataset.manifest import MANIFEST
from apgrpo_hf.dataset.reading import PreparedDataset
from apgrpo_hf.files.writing import write_json
from apgrpo_hf.hardware.devices import has_fast_bfloat16_cpu
from apgrpo_hf.models.run import SUMMARY
from apgrpo_hf.planning.recipe import load_recipe
from apgrpo_hf.workflows.train import train

BFLOAT16 = has_fast_bfloat16_cpu()


def arguments(doc, name, *folders, can_validate=True):
    """The command line, and the figures that are known already."""
    parser = argparse.ArgumentParser(description=doc, formatter_class=argparse.RawTextHelpFormatter)
    for folder in (*folders, "work"):
        parser.add_argument(folder, type=Path)
    parser.add_argument("--only", nargs="+", default=[""], help="measure the keys that hold one of these")
    # Validation figures have the test figures' keys, so they must never share a file.
    output = parser.add_mutually_exclusive_group()
    output.add_argument("--results", type=Path, default=Path(__file__).parent / f"results/{name}.json")
    if can_validate:
        output.add_argument("--validation", action="store_true", help="use no test clip, and write into WORK")
    args = parser.parse_args()
    if can_validate and args.validation:
        args.results = args.work / f"{name}-validation.json"
    return args, json.loads(args.results.read_text()) if args.results.exists() else {}


def prepared(corpus, source, output):
    """Without evidence."""
    if not (output / MANIFEST).exists():
        prepare(corpus, source, output, evidence=False, download=not source.exists())
    return PreparedDataset.open(output)


def trained(recipes, model, dataset, run, **overrides):
    """What there is to record of the run. Its time counts from the last resumption."""
    timing = run / "timing.json"
    if not (run / SUMMARY).exists():
        keys = {"model_name_or_path": str(model), "dataset_name": str(dataset.folder), "output_dir": str(run)}
        keys |= {"dtype": "bfloat16", "bf16": True} if BFLOAT16 else {}
        began = time.monotonic()
        train(load_recipe(recipes, keys | overrides), print_logs=False)
        write_json(timing, {"training_seconds": round(time.monotonic() - began), "bfloat16": BFLOAT16})
    stage = json.loads((run / SUMMARY).read_text())["stages"][-1]
    record = json.loads(timing.read_text()) if timing.exists() else {}
    return record | {key: stage[key] for key in ("settings", "verdict")}
