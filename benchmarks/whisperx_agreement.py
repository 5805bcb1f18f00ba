"""Our anchors' times beside WhisperX's, for the same words and the same CTC model, and both speeds.

    python benchmarks/whisperx_agreement.py DATASET [--split test]

DATASET has letter evidence, and `apgrpo install-whisperx` has been run.
"""

import argparse
import json
import time
from contextlib import closing

import numpy as np
from tqdm import tqdm

from apgrpo_hf.dataset.reading import PreparedDataset, waveform
from apgrpo_hf.evidence.alignment import align_words
from apgrpo_hf.evidence.ppg import PosteriorModel
from apgrpo_hf.evidence.whisperx import VERSION, WhisperXAligner
from apgrpo_hf.hardware.devices import best_device
from apgrpo_hf.metrics.anchors import AnchorRule

TOLERANCE = 0.06


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("dataset")
    parser.add_argument("--split", default="test")
    args = parser.parse_args()
    dataset = PreparedDataset.open(args.dataset)
    source, rows = dataset.evidence(), dataset.split(args.split)
    posteriors, speller, rule = (
        PosteriorModel(source, best_device()),
        source.speller(),
        AnchorRule("en"),
    )

    def ours(words, samples):
        return align_words(words, posteriors([samples])[0], len(samples) / 16_000, speller)

    seconds, gaps, is_anchor = {"ours": 0.0, "whisperx": 0.0}, [], []
    with closing(WhisperXAligner(source.ctc_model, source.language)) as whisperx:
        aligners = {"ours": ours, "whisperx": whisperx}
        for align in aligners.values():
            align([("warm", 1.0)], waveform(rows[0]))
        for row in tqdm(rows):
            words, heard = [(word["word"], word["asr_confidence"]) for word in row["anchors"]], []
            samples = waveform(row)
            for name, align in aligners.items():
                start = time.perf_counter()
                heard.append(align(words, samples))
                seconds[name] += time.perf_counter() - start
            for own, other in zip(*heard, strict=True):
                if own["start"] is not None:
                    # A word that WhisperX gave no time counts as a miss.
                    gaps.append(
                        [
                            np.inf if other[edge] is None else abs(own[edge] - other[edge])
                            for edge in ("start", "end")
                        ]
                    )
                    is_anchor.append(bool(rule.select([own])))
    is_close = np.array(gaps) <= TOLERANCE
    results = {
        "whisperx": VERSION,
        "clips": len(rows),
        "audio_seconds": round(sum(rows["duration"])),
        "anchors": sum(is_anchor),
        "anchor_boundaries_within_60_ms": round(float(is_close[is_anchor].mean()), 4),
        "anchor_starts_and_ends": is_close[is_anchor].mean(axis=0).round(4).tolist(),
        "all_word_boundaries_within_60_ms": round(float(is_close.mean()), 4),
        "seconds": {name: round(value, 1) for name, value in seconds.items()},
    }
    print(json.dumps(results, indent=2))


if __name__ == "__main__":
    main()
