"""How many words of a long recording's transcript end up with the right piece?

    python benchmarks/long_recordings.py DATASET > results.json

DATASET is SJTU-PD from `apgrpo prepare`. Each speaker's clips stand for the pieces of one recording, and
their transcripts are joined and divided again. So are two faulty ones: the next speaker's text, and
their own without every other clip's.
"""

import argparse
import json
from collections import Counter, defaultdict

from apgrpo_hf.dataset.reading import PreparedDataset
from apgrpo_hf.evidence.agreement import matches_its_sound
from apgrpo_hf.evidence.dividing import divide_transcript
from apgrpo_hf.metrics import count_word_errors


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("dataset")
    dataset = PreparedDataset.open(parser.parse_args().dataset)
    speller, by_speaker = dataset.evidence().speller(), defaultdict(list)
    for name in dataset.splits:
        for row in dataset.split(name).select_columns(["speaker", "text", "ppg"]):
            by_speaker[row["speaker"]].append(row)
    recordings = list(by_speaker.values())
    results = {kind: Counter() for kind in ("right", "another speaker's", "every other sentence")}
    for rows, others in zip(recordings, recordings[1:] + recordings[:1], strict=True):
        texts, ppgs = [row["text"] for row in rows], [row["ppg"] for row in rows]
        offered = texts, [row["text"] for row in others[: len(rows)]], texts[::2]
        for counts, parts in zip(results.values(), offered, strict=True):
            shares = divide_transcript(" ".join(parts), ppgs.copy, speller) or [""] * len(rows)
            kept = [i for i, text in enumerate(shares) if text and matches_its_sound(text, ppgs[i], speller)]
            errors = count_word_errors([texts[i] for i in kept], [shares[i] for i in kept])
            counts.update(pieces=len(rows), kept=len(kept), exactly_right=int((errors.errors == 0).sum()))
            counts.update(words=int(errors.words.sum()), errors=int(errors.errors.sum()))
    print(json.dumps(results, indent=2))


if __name__ == "__main__":
    main()
