"""Does PPO on γ · MP + ln(1 − WER) pay? SmolLM2-135M on synthetic speech, and whisper-tiny on SJTU-PD.

    python benchmarks/meaning.py SOURCE WORK [--results FILE | --validation] [--only TEXT...]

SOURCE is SJTU-PD, and is downloaded if it is not there. WORK takes the datasets and the runs. Figures go into
FILE as soon as they are known, and those that are there are not measured again.
"""

import os
import random
from itertools import product

from apgrpo_hf.cli.console import LIBRARY_SETTINGS

# Before torch is imported.
os.environ.update(LIBRARY_SETTINGS)

import numpy as np
import soundfile
from runs import arguments, prepared, trained

from apgrpo_hf.audio import SAMPLE_RATE
from apgrpo_hf.demo.speaker import Speaker, slur
from apgrpo_hf.files.writing import write_json, write_json_lines
from apgrpo_hf.inference.batches import Transcribe, transcribe_clips
from apgrpo_hf.metrics import count_word_errors, paired_interval
from apgrpo_hf.metrics.meaning import Judge
from apgrpo_hf.models.checkpoint import CODEBOOK_SETTINGS
from apgrpo_hf.planning.recipe import read_recipe
from apgrpo_hf.rewards.meaning import log_accuracy
from apgrpo_hf.workflows.fit_codebook import fit_codebook
from apgrpo_hf.workflows.tokenize import tokenize

SLOTS = (
    ("please", "never", "now"),
    ("bring", "wash", "move", "find", "keep", "sell"),
    ("two", "five", "six", "ten"),
    ("red", "blue", "green", "small", "old"),
    ("cups", "books", "chairs", "towels", "lamps", "shirts"),
)
CLIPS = {"test": 100, "validation": 40, "train": 320}
SLURRED_TRAINING_CLIPS, BLUR_SECONDS = 160, 0.055
ENCODER, LAYER, TOKENS = "facebook/wav2vec2-base-960h", 10, 64
TEXT_MODEL, WHISPER = "HuggingFaceTB/SmolLM2-135M-Instruct", "openai/whisper-tiny"
PPO = read_recipe("smollm2-135m/ppo")
PPOS_STEPS_AND_RATE = {
    "num_train_epochs": PPO["num_train_epochs"] * PPO["num_ppo_epochs"],
    "learning_rate": PPO["learning_rate"],
}
# Under its dataset and name: a system's start, its recipe if it is trained, and overrides.
SYSTEMS = {
    "clear/SFT": (TEXT_MODEL, "smollm2-135m/sft", {}),
    "slurred/SFT on clear speech": ("clear/SFT", None, {}),
    "slurred/PPO": ("clear/SFT", "smollm2-135m/ppo", {}),
    "slurred/continued SFT": ("clear/SFT", "smollm2-135m/sft", PPOS_STEPS_AND_RATE),
    "real/untrained": (WHISPER, None, {}),
    "real/gamma 0": (WHISPER, "whisper-tiny/ppo", {"reward_settings": {"meaning": {"gamma": 0}}}),
    "real/gamma 1": (WHISPER, "whisper-tiny/ppo", {}),
}
COMPARED = (
    ("slurred/SFT on clear speech", "slurred/PPO"),
    ("slurred/SFT on clear speech", "slurred/continued SFT"),
    ("slurred/continued SFT", "slurred/PPO"),
    ("real/untrained", "real/gamma 0"),
    ("real/untrained", "real/gamma 1"),
    ("real/gamma 0", "real/gamma 1"),
)


def synthesise(folder, is_slurred):
    """A Piper voice. No sentence is in two splits, and each is in the same split of both versions."""
    splits = [split for split, count in CLIPS.items() for _ in range(count)]
    sentences = random.Random(0).sample(list(map(" ".join, product(*SLOTS))), len(splits))
    count = len(splits) - is_slurred * (CLIPS["train"] - SLURRED_TRAINING_CLIPS)
    speaker, rows = Speaker(slowing=1.0), []
    folder.mkdir(parents=True, exist_ok=True)
    for index in range(count):
        samples = speaker.say(sentences[index])
        soundfile.write(
            folder / f"{index:03}.wav", slur(samples, BLUR_SECONDS) if is_slurred else samples, SAMPLE_RATE
        )
        rows.append({"file_name": f"{index:03}.wav", "text": sentences[index], "split": splits[index]})
    write_json_lines(folder / "metadata.jsonl", rows)


def dataset(name, args):
    if name == "real":
        return prepared("sjtu-pd", args.source, args.work / "datasets/sjtu-pd")
    recordings, folder, codebook = (
        args.work / part for part in (f"recordings/{name}", f"datasets/{name}", "codebook")
    )
    if not (recordings / "metadata.jsonl").exists():
        synthesise(recordings, name == "slurred")
    prepared("folder", recordings, folder)
    if not (codebook / CODEBOOK_SETTINGS).exists():
        fit_codebook(folder, codebook, ENCODER, LAYER, TOKENS, most_clips=100)
    tokenize(str(codebook), folder)
    return prepared("folder", recordings, folder)


def model(key, args):
    """Its name, and the record of its training."""
    if key not in SYSTEMS:
        return key, {}
    start, recipe, overrides = SYSTEMS[key]
    name, _ = model(start, args)
    if recipe is None:
        return name, {}
    overrides = overrides | ({"codebook": str(args.work / "codebook")} if start == TEXT_MODEL else {})
    run = args.work / "runs" / key
    return str(run), trained(recipe, name, dataset(key.split("/")[0], args), run, **overrides)


def measure(key, args):
    name, record = model(key, args)
    clips = dataset(key.split("/")[0], args).split("validation" if args.validation else "test")
    texts = [each.text for each in transcribe_clips(Transcribe(name, "en"), clips)]
    counts = count_word_errors(list(clips["text"]), texts)
    by_clip = {"errors": counts.errors, "words": counts.words, "meaning": Judge()(list(clips["text"]), texts)}
    return record | {name: " ".join(f"{x:.3g}" for x in values) for name, values in by_clip.items()}


def tables(results):
    def figures(key):
        """WER, meaning preservation and the reward at γ = 1, each as its clips' parts and their sizes."""
        errors, words, kept = (
            np.array(results[key][n].split(), float) for n in ("errors", "words", "meaning")
        )
        ones = np.ones(len(words))
        return (errors, words), (kept, ones), (kept + list(map(log_accuracy, errors / words)), ones)

    def cell(before, after, sizes, sign=""):
        low, high = paired_interval(before, after, sizes, list(map(str, range(len(sizes)))))
        return f"{(after - before).sum() / sizes.sum():{sign}.3f} ({low:{sign}.3f} to {high:{sign}.3f})"

    yield "| | WER | Meaning preservation | Reward |\n|---|---|---|---|"
    for key in filter(results.get, SYSTEMS):
        yield f"| {key} | {' | '.join(cell(0, *figure) for figure in figures(key))} |"
    for before, after in COMPARED:
        if before in results and after in results:
            pairs = zip(figures(before), figures(after), strict=True)
            yield f"| {after} less {before} | {' | '.join(cell(old[0], *new, '+') for old, new in pairs)} |"


def main():
    args, results = arguments(__doc__, "meaning", "source")
    for text, key in product(args.only, SYSTEMS):
        if text in key and key not in results:
            results[key] = measure(key, args)
            write_json(args.results, results)
    print(*tables(results), sep="\n")


if __name__ == "__main__":
    main()
