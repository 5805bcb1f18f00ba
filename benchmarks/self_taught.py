"""Can Parakeet teach itself a voice, with no transcript and no better model?

    python benchmarks/self_taught.py SJTU TORGO WORK [--validation] [--only KEY...] [--results new.json]

SJTU is the corpus, or where to download it. TORGO is your copy of that corpus, or a part of it. A tenth of
its prompts validate and three tenths test, so that no prompt is in two splits. No run reads a transcript.
If stopped, it goes on.
"""

import soundfile
import torch
from degrading import degraded
from runs import BFLOAT16, arguments, prepared, trained

from apgrpo_hf import prepare
from apgrpo_hf.audio import SAMPLE_RATE
from apgrpo_hf.audio.perturbation import seed_of
from apgrpo_hf.dataset.manifest import MANIFEST
from apgrpo_hf.dataset.reading import PreparedDataset, waveform
from apgrpo_hf.evaluation.measuring import EvaluateOptions
from apgrpo_hf.files.reading import read_json
from apgrpo_hf.files.writing import write_json, write_json_lines
from apgrpo_hf.metrics import normalise
from apgrpo_hf.workflows.evaluate import evaluate

MODEL = "nvidia/parakeet-ctc-0.6b"
SEVERE = ("F01", "M01", "M02", "M04", "M05")
SYSTEMS = {
    "self-taught": (["parakeet/self-taught"], {}),
    "frozen evidence": (["parakeet/self-taught"], {"listen_again": False}),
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


def datasets(speech, args):
    """One to train on, and one to test on, which needs no evidence."""
    root = args.work / f"{speech}-speech"
    if not (root / "training" / MANIFEST).exists():
        tables = {"training": [], "test": []}
        for index, (split, row, clip) in enumerate(SPEECH[speech](args)):
            part = "test" if split == "test" else "training"
            (root / f"{part}-clips").mkdir(parents=True, exist_ok=True)
            soundfile.write(root / f"{part}-clips/{index}.wav", clip, SAMPLE_RATE)
            tables[part].append({"file_name": f"{index}.wav", "split": split})
            tables[part][-1] |= {key: row[key] for key in ("text", "speaker")}
        for part in ("test", "training"):
            write_json_lines(root / f"{part}-clips/metadata.jsonl", tables[part])
            options = {"anchor_model": MODEL, "ctc_model": MODEL, "evidence": part == "training"}
            with torch.autocast("cpu", enabled=BFLOAT16):
                prepare("folder", root / f"{part}-clips", root / part, overwrite=True, **options)
    return PreparedDataset.open(root / "training"), root / "test"


def measure(speech, system, args):
    (training, test), (recipes, keys) = datasets(speech, args), SYSTEMS[system]
    run, split = args.work / "runs" / speech / system, "validation" if args.validation else "test"
    result = trained(recipes, MODEL, training, run, **keys)
    output, options = args.work / split / speech / system, EvaluateOptions(split=split, baseline=MODEL)
    with torch.autocast("cpu", enabled=BFLOAT16):
        evaluate(str(run), training.folder if args.validation else test, output, options, overwrite=True)
    metrics = read_json(output / "metrics.json")
    return result | {
        "training_minutes_of_audio": round(sum(training.split("train")["duration"]) / 60, 1),
        **{key: metrics[key] for key in ("clips", "reference_words", "capped_wer")},
        "untrained": metrics["baseline"]["capped_wer"],
        "interval": metrics["change"]["capped_wer"]["interval"],
    }


def main():
    args, results = arguments(__doc__, "self_taught", "sjtu", "torgo")
    for speech, system in ((speech, system) for system in SYSTEMS for speech in SPEECH):
        key = f"{speech}/{system}"
        if key not in results and any(part in key for part in args.only):
            results[key] = measure(speech, system, args)
            write_json(args.results, results)
    for key, own in results.items():
        print(
            "{}: {untrained:.3f} to {capped_wer:.3f} ({:+.3f} to {:+.3f})".format(
                key, *own["interval"], **own
            )
        )


if __name__ == "__main__":
    main()
