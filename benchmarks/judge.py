"""Do judges tell errors that keep the meaning from those that lose it?

    python benchmarks/judge.py LIBRISPEECH WORK [--results FILE] [--judges MODEL...] [--split SPLIT] [--list]

labelled_errors.csv holds whisper-tiny's errors on clips of LibriSpeech's test-other (Panayotov et al., CC BY
4.0) in white noise. They are model-labelled: a language model that had seen no judge's score marked each as
kept if a reader would learn the same facts from it as from the reference. Speakers are in one split each.
With --list, it prints the errors anew, without labels.
"""

import argparse
import csv
import json
import sys
from pathlib import Path

import numpy as np
from runs import prepared

from apgrpo_hf.files.writing import write_json
from apgrpo_hf.inference.batches import Transcribe, transcribe_clips
from apgrpo_hf.metrics import normalise
from apgrpo_hf.metrics.labelled_pairs import LabelledPair, auc, wer_scores
from apgrpo_hf.metrics.meaning import DEFAULT_JUDGE, Judge

HERE = Path(__file__).parent
SNRS, VALIDATION_SPEAKERS = (30, 20, 10), ("367", "533")


def errors(clips):
    """Each wrong transcript once."""
    seen = set(zip(clips["id"], map(normalise, clips["text"]), strict=True))
    for snr in SNRS:
        heard = transcribe_clips(Transcribe("openai/whisper-tiny", "en", snr), clips)
        for clip_id, prediction in zip(clips["id"], heard, strict=True):
            if (key := (clip_id, normalise(prediction.text))) not in seen:
                seen.add(key)
                yield clip_id, snr, prediction.text


def with_interval(pairs, scores, clip_ids):
    """Resampling clips, since one clip's errors are alike."""
    groups = [np.flatnonzero(clip_ids == name) for name in np.unique(clip_ids)]
    draws = np.random.default_rng(0).integers(len(groups), size=(1000, len(groups)))
    samples = (np.concatenate([groups[index] for index in draw]) for draw in draws)
    spread = [auc([pairs[index] for index in sample], scores[sample]) for sample in samples]
    return {"auc": auc(pairs, scores), "interval": np.nanquantile(spread, [0.025, 0.975]).tolist()}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    for name in ("librispeech", "work"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--results", type=Path, default=HERE / "results/judge.json")
    parser.add_argument("--judges", nargs="+", default=[DEFAULT_JUDGE])
    parser.add_argument("--split", choices=("validation", "test"), default="test")
    parser.add_argument("--list", action="store_true")
    args = parser.parse_args()
    clips = prepared("librispeech", args.librispeech, args.work / "datasets/librispeech").split("test")
    if args.list:
        csv.writer(sys.stdout).writerows([("id", "snr", "transcript"), *sorted(errors(clips))])
        return
    with (HERE / "labelled_errors.csv").open(encoding="utf-8") as file:
        rows = [
            row
            for row in csv.DictReader(file)
            if (row["id"].split("-")[0] in VALIDATION_SPEAKERS) == (args.split == "validation")
        ]
    said = dict(zip(clips["id"], clips["text"], strict=True))
    pairs = [LabelledPair(said[row["id"]], row["transcript"], row["kept"] == "1") for row in rows]
    references, transcripts, kept = zip(*pairs, strict=True)
    results = json.loads(args.results.read_text()) if args.results.exists() else {}
    own = results[args.split] = results.get(args.split, {}) | {"errors": len(pairs), "kept": sum(kept)}
    for name in ("WER", *args.judges):
        scores = wer_scores(pairs, "en") if name == "WER" else Judge(name)(references, transcripts)
        own[name] = with_interval(pairs, scores, np.array([row["id"] for row in rows]))
        write_json(args.results, results)
    print(json.dumps(own, indent=2))


if __name__ == "__main__":
    main()
