"""How many words of a long recording's transcript end up with the right piece?

    python benchmarks/long_recordings.py DATASET > results.json

DATASET is SJTU-PD from `apgrpo prepare`. Each speaker's clips stand for the pieces of one recording, and
their transcripts are joined and divided again. The next speaker's text stands for a wrong transcript.
"""

import argparse
import json
from collections import defaultdict

from apgrpo_hf.dataset.reading import PreparedDataset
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
    recordings, said, given = list(by_speaker.values()), [], []
    results = {"recordings": len(recordings), "right_transcripts_refused": 0, "wrong_transcripts_accepted": 0}
    for rows, others in zip(recordings, recordings[1:] + recordings[:1], strict=True):
        texts, ppgs = [row["text"] for row in rows], [row["ppg"] for row in rows]
        if divided := divide_transcript(" ".join(texts), ppgs.copy, speller):
            said, given = said + texts, given + divided
        results["right_transcripts_refused"] += divided is None
        wrong = " ".join(row["text"] for row in others[: len(rows)])
        results["wrong_transcripts_accepted"] += divide_transcript(wrong, ppgs.copy, speller) is not None
    errors = count_word_errors(said, given)
    results |= {
        "pieces": len(said),
        "pieces_exactly_right": int((errors.errors == 0).sum()),
        "wer": round(errors.wer, 4),
    }
    print(json.dumps(results, indent=2))


if __name__ == "__main__":
    main()
