"""Does learning without transcripts pay? whisper-tiny on SJTU-PD, beside its controls.

    python benchmarks/without_transcripts.py SOURCE WORK [--results FILE] [--only TEXT...]

SOURCE is SJTU-PD, and is downloaded if it is not there. WORK takes the datasets and the runs. Each system's
errors go into FILE as soon as they are known, and a system that is there is not run again, so give a new FILE
to measure anew. It ends by printing the tables.
"""

import os
import time
from dataclasses import dataclass, field

from apgrpo_hf.cli.console import LIBRARY_SETTINGS

# Before torch is imported.
os.environ.update(LIBRARY_SETTINGS)

import numpy as np
import soundfile
import torch
from degrading import degraded
from runs import BFLOAT16, arguments, trained

from apgrpo_hf import prepare
from apgrpo_hf.audio import SAMPLE_RATE
from apgrpo_hf.dataset.columns import anchor_transcript
from apgrpo_hf.dataset.manifest import MANIFEST
from apgrpo_hf.dataset.reading import PreparedDataset, waveform
from apgrpo_hf.evaluation.measuring import EvaluateOptions
from apgrpo_hf.files.reading import read_json_lines
from apgrpo_hf.files.writing import write_json, write_json_lines
from apgrpo_hf.metrics import count_word_errors, paired_interval
from apgrpo_hf.workflows.evaluate import evaluate

POLICY, TEACHER, CTC = "openai/whisper-tiny", "openai/whisper-small", "facebook/wav2vec2-base-960h"
DEFAULT, SELF_TRAINING = "whisper-tiny/apgrpo", "whisper-tiny/self-training"


@dataclass(frozen=True)
class System:
    condition: str
    name: str
    recipes: list[str] = field(default_factory=list)
    seed: int = 0
    start: str = POLICY
    """A model, or the key of an earlier system."""
    overrides: dict = field(default_factory=dict)
    rerank: bool = False

    @property
    def key(self):
        return f"{self.condition}/{self.name}/{self.seed}"


SYSTEMS = [
    System("real", "zero-shot"),
    System("real", "anchor model", start=TEACHER),
    *(System("real", "self-training", [SELF_TRAINING], seed) for seed in range(3)),
    *(System("real", "default", [DEFAULT], seed) for seed in range(3)),
    System("real", "published", [DEFAULT, "ablations/published"]),
    System("real", "SFT", ["whisper-tiny/sft"]),
    System("real", "SFT, then default", [DEFAULT], start="real/SFT/0"),
    System("real", "zero-shot, reranked", rerank=True),
    System("real", "anchor model, reranked", start=TEACHER, rerank=True),
    System("harder", "zero-shot"),
    System("harder", "self-training", [SELF_TRAINING]),
    System("harder", "default", [DEFAULT]),
    # Undistorted, a model's own transcripts have nothing to teach it.
    System("own", "self-training", [SELF_TRAINING], overrides={"augment": True}),
    System("own", "default", [DEFAULT]),
]


def prepare_condition(condition, source, work):
    """The folders of the dataset to train on, and of the one to test on."""
    name, teacher = ("own", POLICY) if condition == "own" else ("real", TEACHER)
    if not (work / "datasets" / name / MANIFEST).exists():
        options = {"anchor_model": teacher, "ctc_model": CTC, "download": not source.exists()}
        prepare("sjtu-pd", source, work / "datasets" / name, **options)
    if condition == "harder":
        prepare_harder(work)
    return work / "datasets" / condition, work / "datasets" / condition.replace("harder", "harder-test")


def prepare_harder(work):
    """The test clips are a dataset of their own, since they need no evidence."""
    real = PreparedDataset.open(work / "datasets/real")
    for name, splits in (("harder", ("train", "validation")), ("harder-test", ("test",))):
        folder, output, rows = work / "recordings" / name, work / "datasets" / name, []
        if (output / MANIFEST).exists():
            continue
        for split in splits:
            for clip in real.split(split):
                path = folder / f"{clip['id']}.wav"
                path.parent.mkdir(parents=True, exist_ok=True)
                soundfile.write(path, degraded(waveform(clip)), SAMPLE_RATE)
                rows.append({"file_name": f"{clip['id']}.wav", "split": split})
                rows[-1] |= {key: clip[key] for key in ("text", "speaker")}
        write_json_lines(folder / "metadata.jsonl", rows)
        prepare("folder", folder, output, anchor_model=TEACHER, ctc_model=CTC, evidence="train" in splits)


def measure(system, source, work):
    with torch.autocast("cpu", enabled=BFLOAT16):
        training_data, test_data = prepare_condition(system.condition, source, work)
    model = system.start if system.start in (POLICY, TEACHER) else str(work / "runs" / system.start)
    result = {"bfloat16": BFLOAT16}
    if system.recipes:
        run, dataset = work / "runs" / system.key, PreparedDataset.open(training_data)
        result |= trained(system.recipes, model, dataset, run, seed=system.seed, **system.overrides)
        model = str(run)

    clips, began = PreparedDataset.open(test_data).split("test"), time.monotonic()
    if model == TEACHER and not system.rerank:
        texts = [anchor_transcript(heard) for heard in clips["anchors"]]
    else:
        output = work / "evaluations" / system.key
        with torch.autocast("cpu", enabled=BFLOAT16):
            evaluate(model, test_data, output, EvaluateOptions(rerank=system.rerank), overwrite=True)
        texts = [row["prediction"] for _, row in read_json_lines(output / "predictions.jsonl")]
        result["test_seconds"] = round(time.monotonic() - began)
    order = np.argsort(list(clips["id"]))
    counts = count_word_errors(list(clips["text"]), texts)
    return result | {name: " ".join(map(str, getattr(counts, name)[order])) for name in ("errors", "words")}


def tables(results):
    """Several seeds count by their mean errors on each clip, so an interval covers clips but not seeds."""
    seeds = {}
    for system in SYSTEMS:
        if result := results.get(system.key):
            errors, words = (np.array(result[name].split(), int) for name in ("errors", "words"))
            seeds.setdefault((system.condition, system.name), []).append((errors, np.minimum(errors, words)))
    means = {key: np.mean(runs, axis=0) for key, runs in seeds.items()}

    def change(before, after):
        low, high = paired_interval(before, after, words, list(map(str, range(len(words)))))
        return f"{(after - before).sum() / words.sum():+.3f} ({low:+.3f} to {high:+.3f})"

    yield "| Condition | System | WER | Change | Capped WER | Change | Relative | Each seed |"
    yield "|---" * 8 + "|"
    for (condition, name), (pooled, capped) in means.items():
        old_pooled, old_capped = means[condition.replace("own", "real"), "zero-shot"]
        runs = seeds[condition, name]
        cells = [
            *(condition, name, f"{pooled.sum() / words.sum():.3f}", change(old_pooled, pooled)),
            *(f"{capped.sum() / words.sum():.3f}", change(old_capped, capped)),
            f"{capped.sum() / old_capped.sum() - 1:+.1%}",
            ", ".join(f"{run[1].sum() / words.sum():.3f}" for run in runs) if len(runs) > 1 else "",
        ]
        yield f"| {' | '.join(cells)} |"
    pairs = {"default": "self-training", "SFT, then default": "SFT", "anchor model, reranked": "anchor model"}
    for (condition, name), (_, capped) in means.items():
        if (other := means.get((condition, pairs.get(name)))) is not None:
            yield f"Capped WER, {condition}: {name} less {pairs[name]} is {change(other[1], capped)}."


def main():
    args, results = arguments(__doc__, "without_transcripts", "source", can_validate=False)
    for system in (system for text in args.only for system in SYSTEMS if text in system.key):
        if system.key not in results:
            results[system.key] = measure(system, args.source, args.work)
            write_json(args.results, results)
    print(*tables(results), sep="\n")


if __name__ == "__main__":
    main()
