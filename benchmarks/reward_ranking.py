"""Does the reward rank transcripts as their word errors do, and can it be cheated?

    python benchmarks/reward_ranking.py DATASET          # measure on the speakers other than emma
    python benchmarks/reward_ranking.py DATASET --fit    # search the weights on emma's training clips

DATASET is SJTU-PD from `apgrpo prepare`. The two sets of clips share no speaker. Samples are kept in
DATASET/.reward-ranking, so a stopped run goes on; they are patients' words, and stay out of the results.
"""

import argparse
import itertools
import json
import zlib
from pathlib import Path

import numpy as np
from scipy.stats import spearmanr
from tqdm import tqdm

from apgrpo_hf.dataset.reading import PreparedDataset, waveform
from apgrpo_hf.files.writing import write_json
from apgrpo_hf.hardware.devices import best_device
from apgrpo_hf.metrics import count_word_errors, normalise
from apgrpo_hf.metrics.anchors import AnchorRule
from apgrpo_hf.models.checkpoint import Checkpoint
from apgrpo_hf.policies.loading import load_policy
from apgrpo_hf.rewards import load_rewards

POLICY, GROUP, TEMPERATURE = "openai/whisper-tiny", 8, 0.8
TAIL = "and then we all went home together"
REWARDS = {
    "default": ("default", {}),
    "default without the anchor transcript": ("default", {"transcript_weight": 0}),
    "default with durations": ("default", {"durations": "fitted"}),
    "published": ("published", {}),
    "published without durations": ("published", {"durations": "none"}),
}


def sample_groups(rows, cache):
    groups = json.loads(cache.read_text()) if cache.exists() else {}
    if waiting := [row for row in rows if row["id"] not in groups]:
        policy = load_policy(POLICY, device=best_device())
        for first in tqdm(range(0, len(waiting), 8), desc="Sampling"):
            batch = waiting[first : first + 8]
            seeds = [zlib.crc32(row["id"].encode()) for row in batch]
            texts = policy.texts(policy.sample([waveform(row) for row in batch], GROUP, TEMPERATURE, seeds))
            groups |= {row["id"]: texts[i * GROUP : (i + 1) * GROUP] for i, row in enumerate(batch)}
            write_json(cache, groups)
    return [groups[row["id"]] for row in rows]


def cheats(row, other_row, rule):
    words = row["text"].split()
    anchors = [anchor.word for anchor in rule.select(row["anchors"])]
    return {
        "nothing": "",
        "anchors only": " ".join(anchors),
        "anchors with a filler": " uh ".join(anchors),
        "anchors with a word as filler": " the ".join(anchors),
        "first half": " ".join(words[: len(words) // 2]),
        "everything twice": f"{row['text']} {row['text']}",
        "invented tail": f"{row['text']} {TAIL}",
        "tail in brackets": f"{row['text']} [{TAIL}]",
        "another clip's text": other_row["text"],
    }


def parts_of(reward, row, texts):
    columns = {name: [value] * len(texts) for name, value in row.items() if name != "text"}
    return np.array([list(parts.values()) for parts in reward.parts(texts, **columns)])


class Trial:
    """One reward's parts on every sample and cheat, so that they can be weighed in any way."""

    def __init__(self, reward, rows, groups):
        self.samples = np.array([parts_of(reward, *pair) for pair in zip(rows, groups, strict=True)])
        self.errors = np.array(
            [
                count_word_errors([row["text"]] * GROUP, texts).errors
                for row, texts in zip(rows, groups, strict=True)
            ]
        )
        self.words = sum(len(normalise(row["text"]).split()) for row in rows)
        self.margins = {}
        for index, row in enumerate(rows):
            tried = cheats(row, rows[(index + len(rows) // 2) % len(rows)], AnchorRule("en"))
            truth, *others = parts_of(reward, row, [row["text"], *tried.values()])
            for (name, text), parts in zip(tried.items(), others, strict=True):
                if normalise(text) != normalise(row["text"]):
                    self.margins.setdefault(name, []).append(parts - truth)

    def measure(self, weights=1.0):
        rewards = (self.samples * weights).sum(axis=-1)
        # A group whose samples all have equal errors has no order to find. A flat reward finds none: 0.
        correlations = [
            spearmanr(group, errors).statistic if np.ptp(group) else 0.0
            for group, errors in zip(rewards, self.errors, strict=True)
            if np.ptp(errors)
        ]
        picked = np.take_along_axis(self.errors, rewards.argmax(axis=1)[:, None], axis=1)
        return {
            "spearman": round(float(np.mean(correlations)), 4),
            "groups_ranked": len(correlations),
            "wer_of_pick": round(float(picked.sum() / self.words), 4),
            "wer_of_random_sample": round(float(self.errors.mean(axis=1).sum() / self.words), 4),
            "wer_of_best_sample": round(float(self.errors.min(axis=1).sum() / self.words), 4),
            "cheat_wins": {
                name: round(float(np.mean((np.array(margins) * weights).sum(axis=1) >= 0)), 4)
                for name, margins in self.margins.items()
            },
        }


def fit(dataset, rows, groups):
    unit = dict.fromkeys(("span_weight", "ctc_weight", "transcript_weight"), 1)
    trial = Trial(load_rewards(["default"], dataset, {"default": unit})[0], rows, groups)
    for weights in itertools.product((0.5, 1, 2, 4), (1, 3, 6, 12), (0, 1.5, 3, 6, 12)):
        result = trial.measure(np.array([1, *weights]))
        figures = result["spearman"], result["wer_of_pick"], max(result["cheat_wins"].values())
        print(
            "spans {:<4} ctc {:<3} transcript {:<4} spearman {} pick {} worst cheat {}".format(
                *weights, *figures
            )
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("dataset", type=Path)
    parser.add_argument("--fit", action="store_true")
    args = parser.parse_args()
    dataset = PreparedDataset.open(args.dataset)
    splits = ["train"] if args.fit else list(dataset.splits)
    rows = [row for name in splits for row in dataset.split(name) if (row["speaker"] == "emma") == args.fit]
    groups = sample_groups(rows, args.dataset / ".reward-ranking" / "samples.json")
    if args.fit:
        fit(dataset, rows, groups)
        return

    source = dataset.evidence()
    results = {
        "clips": len(rows),
        "anchor_model": source.anchor_model,
        "ctc_model": Checkpoint(source.ctc_model).public_name,
    }
    for label, (name, options) in REWARDS.items():
        results[label] = Trial(load_rewards([name], dataset, {name: options})[0], rows, groups).measure()
    print(json.dumps(results, indent=2))


if __name__ == "__main__":
    main()
