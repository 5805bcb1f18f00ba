"""Our commands beside their peers, and at ten times the work: whole processes, with equal threads.

    python benchmarks/commands.py SJTU TORGO LIBRISPEECH WORK [--only KEY...] [--results new.json]

It needs the `dev` extra, this repository's history, and for the first release xlrd. If stopped, it goes on.
"""

import json
import shutil
import subprocess
import sys
import time
from functools import partial
from itertools import cycle, islice
from pathlib import Path

import numpy as np
import psutil
from adapting import PARAKEET, SMALL, TURBO, sjtu_clips, torgo_clips
from processes import APGRPO, PEERS, as_files, exported, timed
from runs import BFLOAT16, arguments

from apgrpo_hf import metrics
from apgrpo_hf.corpora.splits import shuffled
from apgrpo_hf.evidence.source import LETTER_MODEL
from apgrpo_hf.files.writing import write_json, write_json_lines
from apgrpo_hf.metrics.intervals import paired_interval

FIRST_RELEASE = "38a14e6"


def sentences(args, count, split="test"):
    clips = {
        row["id"]: (row["text"], clip) for own, row, clip in sjtu_clips(args) if own == split and row["text"]
    }
    return list(islice(cycle(map(clips.get, shuffled(clips, 0))), count))


def ten_minutes(args):
    """With half a second between sentences."""
    clips = [
        (row["text"], np.pad(clip, (0, 8000))) for split, row, clip in sjtu_clips(args) if split == "test"
    ]
    count = np.searchsorted(np.cumsum([len(clip) for _, clip in clips]), 600 * 16_000)
    return [
        (" ".join(text for text, _ in clips[:count]), np.concatenate([clip for _, clip in clips[:count]]))
    ]


def peer_of(model, args):
    """With the setting that is fastest on validation clips. Whisper's is found with whisper-small."""
    runtime, settings = "faster_whisper", ["1,int8", "8,int8", "16,int8"]
    if model == PARAKEET:
        runtime, settings = "pipeline", ["8,float32", "4,bfloat16", "8,bfloat16", "16,bfloat16"]

    def form(name):
        folder = args.work / "commands" / name
        return name if name == PARAKEET else exported(name, folder, "ctranslate2", "--int8")

    if not (kept := args.work / f"commands/{runtime}.json").exists():
        _, paths = as_files(
            sentences(args, 32 if model == PARAKEET else 16, "validation"), args.work / "commands/trial"
        )
        tried = form(PARAKEET if model == PARAKEET else SMALL)
        timed(*PEERS, runtime, tried, settings[0], paths[0])
        write_json(kept, {each: timed(*PEERS, runtime, tried, each, *paths).seconds for each in settings})
    seconds = json.loads(kept.read_text())
    return runtime, form(model), min(seconds, key=seconds.get)


def beside_its_peer(model, clips_of, args):
    texts, paths = as_files(clips_of(args), args.work / "commands/clips")
    peer = peer_of(model, args)
    # So that neither side waits for the disk.
    timed(*APGRPO, "transcribe", model, as_files(sentences(args, 1), args.work / "commands/one")[1][0])
    ours, theirs = timed(*APGRPO, "transcribe", model, *paths), timed(*PEERS, *peer, *paths)
    return {
        "ours": ours.figures(texts),
        f"{peer[0]}, {peer[2]}": theirs.figures(texts),
        "times_as_fast": round(theirs.seconds / ours.seconds, 2),
    }


def beside_exact(model, args):
    """Do the approximations hold WER on severe speech?"""
    clips = [(row["text"], clip) for split, row, clip in torgo_clips(args) if split == "test"]
    texts, paths = as_files(clips, args.work / "commands/torgo")
    exact, default = (timed(*APGRPO, "transcribe", model, *paths, *flags) for flags in (["--exact"], []))
    before, after = exact.errors(texts), default.errors(texts)
    interval = paired_interval(before.capped_errors, after.capped_errors, after.words, paths)
    return {
        "clips": len(paths),
        "default": default.figures(texts),
        "exact": exact.figures(texts),
        "interval": [round(end, 4) for end in interval],
    }


def recordings(args, count):
    shutil.rmtree(folder := args.work / f"commands/recordings-{count}", ignore_errors=True)
    for text, path in zip(*as_files(sentences(args, count), folder), strict=True):
        path.with_suffix(".txt").write_text(text)
    return folder


def preparing(args):
    """With the models that both take by default on a CPU."""
    old, folder, seconds = args.work / "commands" / FIRST_RELEASE, recordings(args, 100), {}
    old.mkdir(exist_ok=True)
    archive = subprocess.check_output(["git", "archive", FIRST_RELEASE], cwd=Path(__file__).parents[1])
    subprocess.run(["tar", "x", "-C", old], input=archive, check=True)
    for name, environment in (("ours", {}), (FIRST_RELEASE, {"PYTHONPATH": str(old / "src")})):
        shutil.rmtree(output := args.work / f"commands/prepared-{name}", ignore_errors=True)
        models = ["--anchor-model", SMALL, "--ctc-model", LETTER_MODEL]
        seconds[name] = timed(
            *APGRPO, "prepare", "folder", folder, output / "dataset", *models, **environment
        )
    ratio = seconds[FIRST_RELEASE].seconds / seconds["ours"].seconds
    return {name: each.figures() for name, each in seconds.items()} | {"times_as_fast": round(ratio, 2)}


def evaluating(scale, args):
    output = args.work / "commands/evaluation"
    return timed(*APGRPO, "evaluate", PARAKEET, recordings(args, 20 * scale), output, "--overwrite").figures()


def scoring(scale, args):
    """After `prepare`, whose dataset it uses."""
    texts = [text for text, _ in sentences(args, 100)]
    rows = (
        {"id": f"{index % 100:04}", "text": texts[(index + index // 100) % 100]}
        for index in range(400 * scale)
    )
    write_json_lines(candidates := args.work / "commands/candidates.jsonl", rows)
    return timed(*APGRPO, "score", args.work / "commands/prepared-ours/dataset", candidates).figures()


def exporting(scale, args):
    """Turbo has 11 times the weights of whisper-base."""
    shutil.rmtree(output := args.work / "commands/export", ignore_errors=True)
    model = TURBO if scale > 1 else "openai/whisper-base"
    return timed(*APGRPO, "export", model, output, "--format=ctranslate2", "--int8").figures()


def first_clip(scale, args):
    """From the command's start until a browser shows the first draft."""
    from playwright.sync_api import sync_playwright

    shutil.rmtree(folder := args.work / "commands/untyped", ignore_errors=True)
    as_files(sentences(args, 200 * scale), folder)
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        began = time.monotonic()
        with psutil.Popen([*APGRPO, "review", folder], stdout=subprocess.PIPE, text=True) as server:
            page.goto(server.stdout.readline().split()[1])
            page.locator("#clip audio").wait_for(timeout=300_000)
            seconds, memory = time.monotonic() - began, server.memory_info().rss
            server.kill()
    return {"seconds": round(seconds, 1), "gb": round(memory / 1e9, 2)}


def recognising(scale, args):
    """An array of one minute, or of ten."""
    ((_, samples),) = ten_minutes(args)
    _, (path,) = as_files([("", samples[: len(samples) * scale // 10])], args.work / "commands/array")
    program = (
        f"import apgrpo_hf, soundfile; apgrpo_hf.Recogniser({PARAKEET!r})(soundfile.read({str(path)!r})[0])"
    )
    return timed(sys.executable, "-c", program).figures()


def measuring(name, scale, args):
    """Each text is another, so that no cache helps."""
    texts = [text for text, _ in sentences(args, 200)]
    count = scale * (20 if name == "meaning_preservation" else 2000)
    references = [f"{texts[index % 200]} {texts[index // 200]}" for index in range(count)]
    given = {"predictions": [" ".join(each.split()[1:]) for each in references], "references": references}
    if name == "anchor_coverage":
        sure = {"asr_confidence": 0.9, "ctc_confidence": 0.9}
        given["references"] = [
            [{"word": word, "start": at, "end": at + 0.4, **sure} for at, word in enumerate(text.split())]
            for text in references
        ]
    elif name == "sap_wer":
        given["references"] = [[text, text] for text in references]
    write_json(path := args.work / "commands/texts.json", given)
    program = f"import evaluate, json; given = json.load(open({str(path)!r})); "
    program += f"evaluate.load({metrics.path(name)!r}).compute(**given)"
    return timed(sys.executable, "-c", program).figures()


def growth(work, args):
    return {"usual": work(1, args), "ten times": work(10, args)}


GROWING = {
    "evaluate": evaluating,
    "score": scoring,
    "export": exporting,
    "review": first_clip,
    "Recogniser": recognising,
}
GROWING |= {name: partial(measuring, name) for name in metrics.NAMES}
PARTS = {
    **{
        f"sentences/{model}": partial(beside_its_peer, model, partial(sentences, count=100))
        for model in (SMALL, TURBO, PARAKEET)
    },
    **{f"ten minutes/{model}": partial(beside_its_peer, model, ten_minutes) for model in (SMALL, TURBO)},
    "prepare": preparing,
    **{f"exact/{model}": partial(beside_exact, model) for model in (SMALL, TURBO, PARAKEET, LETTER_MODEL)},
    **{f"growth/{name}": partial(growth, work) for name, work in GROWING.items()},
}


def main():
    args, results = arguments(__doc__, "commands", "sjtu", "torgo", "librispeech", can_validate=False)
    for key in (key for part in args.only for key in PARTS if part in key):
        if key not in results:
            results[key] = PARTS[key](args) | {"bfloat16": BFLOAT16}
            write_json(args.results, results)
        print(key, results[key], flush=True)


if __name__ == "__main__":
    main()
