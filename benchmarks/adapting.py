"""Does `adapt` end better than any model that could have been downloaded?

    python benchmarks/adapting.py SJTU TORGO LIBRISPEECH WORK [--only KEY...] [--results new.json]

SJTU is the corpus, or where to download it. TORGO is your copy of that corpus, or a part of it. `adapt` gets
a folder of training clips alone. What it hands back is scored on validation clips, by which settings are
chosen, and on test clips. TORGO's prompts are each in one split. The validation clips are few, so trials are
also scored on the training clips whose transcripts they never had. Some runs are scored on LibriSpeech's test
clips, for what they lose on typical speech. If stopped, it goes on.
"""

import json
import os
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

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
from apgrpo_hf.hardware import EXACT_SETTING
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
    splits: tuple = ("test", "validation")
    varies: str | None = None
    """The key of a run that it is also set against, if that one is in WORK."""


def grpo(**weights):
    return {"model": PARAKEET, "recipe": "parakeet/self-taught", "reward_settings": {"default": weights}}


SELF_TRAINING = {"model": PARAKEET, "recipe": "parakeet/self-labelled"}
WITH_TYPICAL = ("validation", "test", "typical")
WITHOUT_TEST = ("validation", "train")
ABLATIONS = {
    "whole reward": grpo(),
    "likelihood alone": grpo(gate_weight=0, span_weight=0),
    "no gate": grpo(gate_weight=0),
    "no spans": grpo(span_weight=0),
    "mu": grpo() | {"mu": 1, "mu_learning_rate": 0.1},
    "anchors that turbo agrees on": grpo(transcript_weight=0) | {"anchor_model": [PARAKEET, TURBO]},
    "turbo's text in the group": grpo() | {"anchor_model": [TURBO, PARAKEET]},
    "groups of 32": grpo(gate_weight=0, span_weight=0) | {"num_generations": 32},
    "self-training": SELF_TRAINING,
}
RUNS = {
    "torgo/default": Run("torgo", 0, {}),
    "torgo/all transcripts": Run("torgo", ALL, {}),
    "degraded/default, seed 0": Run("degraded", 0, {"seed": 0}, WITH_TYPICAL),
    **{f"degraded/default, seed {seed}": Run("degraded", 0, {"seed": seed}) for seed in (1, 2)},
    "degraded/20 transcripts": Run("degraded", 20, {}),
    "sjtu/default": Run("sjtu", 0, {}),
    # Only its first and last steps are validated. With the usual six validations it keeps the last too.
    "sjtu/all transcripts": Run("sjtu", ALL, {"eval_steps": 210}),
    "degraded/whisper-small": Run("degraded", 0, {"model": SMALL, "anchor_model": SMALL}),
    "degraded/parakeet, AP-GRPO": Run("degraded", 0, grpo(), WITH_TYPICAL),
    "degraded/parakeet, self-training": Run("degraded", 0, SELF_TRAINING),
    "degraded/parakeet, 20 transcripts": Run("degraded", 20, {"model": PARAKEET}),
    # They choose the default, and so see no test clip.
    **{
        f"{speech}/ablation, {name}": Run(
            speech, 0, {"num_train_epochs": 3} | options, WITHOUT_TEST, f"{speech}/ablation, whole reward"
        )
        for speech in ("degraded", "torgo")
        for name, options in ABLATIONS.items()
    },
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


def for_scoring(speech, args):
    """All clips, with their transcripts. The training clips are also written beside them, for `adapt`."""
    root = args.work / f"{speech}-speech"
    if not (root / "dataset" / MANIFEST).exists():
        rows = []
        for index, (split, row, clip) in enumerate(SPEECH[speech](args)):
            for part in ("all", "training") if split == "train" else ("all",):
                (root / part).mkdir(parents=True, exist_ok=True)
                soundfile.write(root / part / f"{index}.wav", clip, SAMPLE_RATE)
            rows.append({"file_name": f"{index}.wav", "split": split, "text": row["text"]})
        training = {row["file_name"]: row["text"] for row in rows if row["split"] == "train"}
        write_json(root / "transcripts.json", training)
        write_json_lines(root / "all/metadata.jsonl", rows)
        prepare("folder", root / "all", root / "dataset", evidence=False, overwrite=True)
    return PreparedDataset.open(root / "dataset")


def typed_texts(run, args):
    """By file name, for every training clip. None where `adapt` gets no transcript."""
    texts = read_json(args.work / f"{run.speech}-speech/transcripts.json")
    typed = set(shuffled(texts, 0)[: run.transcripts])
    return {name: text if name in typed else None for name, text in texts.items()}


def lend_evidence(output):
    """A trial is not timed, and `adapt` takes over the evidence of any dataset that lies beside its own."""
    if not output.exists():
        output.mkdir()
        for index, dataset in enumerate(output.parent.glob("*/dataset")):
            (output / f"evidence-{index}").symlink_to(dataset.resolve())


def adapted(run, output, args):
    """In a process of its own, whose time and memory are then known. A resumed run counts from there."""
    root, record = args.work / f"{run.speech}-speech", output.with_name(f"{output.name}.json")
    if not record.exists():
        rows = [{"file_name": name, "text": text} for name, text in typed_texts(run, args).items()]
        write_json_lines(root / "training/metadata.jsonl", rows)
        options = run.options | {"folder": str(root / "training"), "output": str(output), "overwrite": True}
        program = (
            "import json, logging, sys, apgrpo_hf; logging.basicConfig(); "
            "logging.getLogger('apgrpo_hf').setLevel('INFO'); "
            "print(*apgrpo_hf.adapt(**json.loads(sys.argv[1])).findings, sep='\\n')"
        )
        if "test" not in run.splits:
            lend_evidence(output)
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
                "processor_minutes": round((usage.ru_utime + usage.ru_stime) / 60, 1),
                "peak_gb": round(usage.ru_maxrss / 1e6, 1),
                "bfloat16": BFLOAT16,
            },
        )
    return read_json(record) | described(output)


def described(output):
    stages = read_json(output / "run.json")["stages"]
    return {
        "start": read_json(output / "adapter_config.json")["base_model_name_or_path"],
        "stages": [{"method": stage["method"], **stage["settings"]} for stage in stages],
    }


def errors(model, clips, folder, exact=False):
    """`model` is a download's name, or a run's folder. The two may be called the same."""
    name = f"run {model.name}" if isinstance(model, Path) else Path(model).name
    if not (kept := folder / f"{name}{', exact' * exact}.json").exists():
        folder.mkdir(parents=True, exist_ok=True)
        with patch.dict(os.environ, {EXACT_SETTING: str(int(exact))}):
            write_json(kept, [each.text for each in transcribe_clips(Transcribe(str(model), "en"), clips)])
    return count_word_errors(list(clips["text"]), json.loads(kept.read_text()), "en")


def change(before, after, clips):
    ends = paired_interval(before.capped_errors, after.capped_errors, after.words, list(clips["take"]))
    return [round(end, 4) for end in ends]


def scores(own, rivals, clips):
    """Capped WERs, and the interval of the change from the best download."""
    best = min(rivals.values(), key=lambda each: each.capped_wer)
    return {
        "clips": len(clips),
        "words": int(own.words.sum()),
        "capped_wer": round(own.capped_wer, 4),
        "downloads": {name: round(each.capped_wer, 4) for name, each in rivals.items()},
        "interval": change(best, own, clips),
    }


def measure(key, known, args):
    """Yields the row after each split, since one may take most of an hour."""
    run, output = RUNS[key], args.work / "runs" / key
    parts = dict(for_scoring(run.speech, args).splits)
    typed = {Path(name).stem for name, text in typed_texts(run, args).items() if text}
    parts["train"] = parts["train"].filter(lambda name: name not in typed, input_columns="id")
    parts["typical"] = prepared("librispeech", args.librispeech, args.work / "librispeech").split("test")
    output.parent.mkdir(parents=True, exist_ok=True)
    # All of a row's figures are of one run.
    result = known if known and output.exists() else adapted(run, output, args)
    downloads = [run.options["model"]] if "model" in run.options else [TURBO, PARAKEET]
    for split in run.splits:
        clips = parts[split]
        folder = args.work / "texts" / run.speech / f"{split}, {len(clips)} clips"
        names = [result["start"]] if split == "typical" else downloads
        rivals = {name: errors(name, clips, folder) for name in names}
        # On severe speech the shortcuts may cost turbo a little, and a user could do without them.
        if (run.speech, split) == ("torgo", "test") and TURBO in rivals:
            rivals[f"{TURBO}, exact"] = errors(TURBO, clips, folder, exact=True)
        result[split] = scores(own := errors(output, clips, folder), rivals, clips)
        if run.varies not in (None, key) and (other := args.work / "runs" / run.varies).exists():
            result[split]["against"] = {run.varies: change(errors(other, clips, folder), own, clips)}
        yield result


def main():
    args, results = arguments(__doc__, "adapting", "sjtu", "torgo", "librispeech", can_validate=False)
    for key in (key for part in args.only for key in RUNS if part in key):
        if set(RUNS[key].splits) - results.get(key, {}).keys():
            for row in measure(key, results.get(key), args):
                results[key] = row
                write_json(args.results, results)
        for split in RUNS[key].splits:
            own = results[key][split]
            print(
                f"{key}, {split}: {own['capped_wer']} {own['interval']}, against {own['downloads']}",
                own.get("against", ""),
                flush=True,
            )


if __name__ == "__main__":
    main()
