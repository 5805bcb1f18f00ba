"""Does `adapt` end better than any model that could have been downloaded?

    python benchmarks/adapting.py SJTU TORGO WORK [--only KEY...] [--results new.json]

SJTU is the corpus, or where to download it. TORGO is your copy of that corpus, or a part of it. `adapt` gets
a folder of training clips alone. What it hands back is scored on validation clips, by which settings are
chosen, and on test clips. TORGO's prompts are each in one split. If stopped, it goes on.
"""

import json
import os
import subprocess
import sys
import time
from typing import NamedTuple

import soundfile
from degrading import degraded
from runs import BFLOAT16, arguments, prepared

from apgrpo_hf import prepare
from apgrpo_hf.audio import SAMPLE_RATE
from apgrpo_hf.audio.perturbation import seed_of
from apgrpo_hf.corpora.splits import shuffled
from apgrpo_hf.dataset.manifest import MANIFEST
from apgrpo_hf.dataset.reading import PreparedDataset, waveform
from apgrpo_hf.files.reading import read_json
from apgrpo_hf.files.writing import write_json, write_json_lines
from apgrpo_hf.inference.batches import Transcribe, transcribe_clips
from apgrpo_hf.metrics import count_word_errors, normalise
from apgrpo_hf.metrics.intervals import paired_interval

PARAKEET, TURBO, SMALL = "nvidia/parakeet-ctc-0.6b", "openai/whisper-large-v3-turbo", "openai/whisper-small"
SEVERE = ("F01", "M01", "M02", "M04", "M05")
ALL = sys.maxsize


class Run(NamedTuple):
    speech: str
    transcripts: int
    options: dict
    """Of `adapt`."""
    splits: tuple = ("validation", "test")


def variant(speech, **options):
    """A setting that is being chosen, and so never sees a test clip."""
    return Run(speech, 0, options, ("validation",))


def reward(**weights):
    return {"model": PARAKEET, "recipe": "parakeet/self-taught", "reward_settings": {"default": weights}}


RUNS = {
    "torgo/default": Run("torgo", 0, {}),
    "torgo/all transcripts": Run("torgo", ALL, {}),
    **{f"degraded/default, seed {seed}": Run("degraded", 0, {"seed": seed}) for seed in range(3)},
    "degraded/20 transcripts": Run("degraded", 20, {}),
    "sjtu/default": Run("sjtu", 0, {}),
    "sjtu/all transcripts": Run("sjtu", ALL, {}),
    "degraded/whisper-small": Run("degraded", 0, {"model": SMALL, "anchor_model": SMALL}),
    "degraded/parakeet, AP-GRPO": Run("degraded", 0, reward()),
    "degraded/parakeet, self-training": Run(
        "degraded", 0, {"model": PARAKEET, "recipe": "parakeet/self-labelled"}
    ),
    "degraded/parakeet, 20 transcripts": Run("degraded", 20, {"model": PARAKEET}),
}


def sjtu_clips(args):
    dataset = prepared("sjtu-pd", args.sjtu, args.work / "sjtu")
    return ((split, row, waveform(row)) for split in dataset.splits for row in dataset.split(split))


def degraded_clips(args):
    return ((split, row, degraded(clip)) for split, row, clip in sjtu_clips(args) if row["speaker"] == "emma")


def torgo_clips(args):
    dataset = prepared("torgo", args.torgo, args.work / "torgo")
    for row in (row for split in dataset.splits for row in dataset.split(split)):
        if row["speaker"] in SEVERE and row["text"]:
            tenth = seed_of(normalise(row["text"])) % 10
            yield "test" if tenth < 3 else "validation" if tenth == 3 else "train", row, waveform(row)


SPEECH = {"degraded": degraded_clips, "torgo": torgo_clips, "sjtu": sjtu_clips}


def held_out(speech, args):
    """The validation and test clips. The training clips are written beside them."""
    root = args.work / f"{speech}-speech"
    if not (root / "dataset" / MANIFEST).exists():
        tables = {"training": [], "held-out": []}
        for index, (split, row, clip) in enumerate(SPEECH[speech](args)):
            part = "training" if split == "train" else "held-out"
            (root / part).mkdir(parents=True, exist_ok=True)
            soundfile.write(root / part / f"{index}.wav", clip, SAMPLE_RATE)
            tables[part].append({"file_name": f"{index}.wav", "split": split, "text": row["text"]})
        write_json(root / "transcripts.json", {row["file_name"]: row["text"] for row in tables["training"]})
        write_json_lines(root / "held-out/metadata.jsonl", tables["held-out"])
        prepare("folder", root / "held-out", root / "dataset", evidence=False, overwrite=True)
    return PreparedDataset.open(root / "dataset")


def adapted(run, output, args):
    """In a process of its own, whose time and memory are then known. A resumed run counts from there."""
    root, record = args.work / f"{run.speech}-speech", output.with_name(f"{output.name}.json")
    if not record.exists():
        texts = read_json(root / "transcripts.json")
        typed = set(shuffled(texts, 0)[: run.transcripts])
        rows = [{"file_name": name, "text": text if name in typed else None} for name, text in texts.items()]
        write_json_lines(root / "training/metadata.jsonl", rows)
        options = run.options | {"folder": str(root / "training"), "output": str(output), "overwrite": True}
        program = (
            "import json, logging, sys, apgrpo_hf; logging.basicConfig(); "
            "logging.getLogger('apgrpo_hf').setLevel('INFO'); "
            "print(*apgrpo_hf.adapt(**json.loads(sys.argv[1])).findings, sep='\\n')"
        )
        was_begun, began = output.exists(), time.monotonic()
        process = subprocess.Popen(
            [sys.executable, "-c", program, json.dumps(options)],
            env=os.environ | {"THP_MEM_ALLOC_ENABLE": "1"},
        )
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            sys.exit(f"adapt failed in {output}.")
        splits = PreparedDataset.open(output / "dataset").splits.values()
        write_json(
            record,
            {
                "minutes_of_audio": round(sum(sum(split["duration"]) for split in splits) / 60, 1),
                "minutes": None if was_begun else round((time.monotonic() - began) / 60, 1),
                "peak_gb": round(usage.ru_maxrss / 1e6, 1),
                "bfloat16": BFLOAT16,
            },
        )
    stages = read_json(output / "run.json")["stages"]
    return read_json(record) | {
        "start": read_json(output / "adapter_config.json")["base_model_name_or_path"],
        "stages": [{"method": stage["method"], **stage["settings"]} for stage in stages],
    }


def errors(model, clips, kept):
    if not kept.exists():
        kept.parent.mkdir(parents=True, exist_ok=True)
        write_json(kept, [each.text for each in transcribe_clips(Transcribe(str(model), "en"), clips)])
    return count_word_errors(list(clips["text"]), json.loads(kept.read_text()), "en")


def scores(model, downloads, clips, folder):
    """Capped WERs, and the interval of the change from the best download."""
    own = errors(model, clips, folder / f"{model.name}.json")
    rivals = {name: errors(name, clips, folder / f"{name.split('/')[1]}.json") for name in downloads}
    best = min(rivals.values(), key=lambda each: each.capped_wer)
    interval = paired_interval(best.capped_errors, own.capped_errors, own.words, list(clips["take"]))
    return {
        "clips": len(clips),
        "words": int(own.words.sum()),
        "capped_wer": round(own.capped_wer, 4),
        "downloads": {name: round(each.capped_wer, 4) for name, each in rivals.items()},
        "interval": [round(end, 4) for end in interval],
    }


def measure(key, args):
    run, output = RUNS[key], args.work / "runs" / key
    dataset = held_out(run.speech, args)
    output.parent.mkdir(parents=True, exist_ok=True)
    result, downloads = (
        adapted(run, output, args),
        [run.options["model"]] if "model" in run.options else [TURBO, PARAKEET],
    )
    return result | {
        split: scores(output, downloads, dataset.split(split), args.work / "texts" / run.speech / split)
        for split in run.splits
    }


def main():
    args, results = arguments(__doc__, "adapting", "sjtu", "torgo", can_validate=False)
    for key in (key for part in args.only for key in RUNS if part in key):
        if key not in results:
            results[key] = measure(key, args)
            write_json(args.results, results)
        for split in RUNS[key].splits:
            own = results[key][split]
            print(
                f"{key}, {split}: {own['capped_wer']} {own['interval']}, against {own['downloads']}",
                flush=True,
            )


if __name__ == "__main__":
    main()
