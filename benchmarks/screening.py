"""Does the speech gate keep every clip with words, and are twins told from other takes?

    python benchmarks/screening.py SJTU TORGO > results.json

SJTU holds `original-speech-dataset` and `denoised-speech-dataset`, which are twins clip for clip. TORGO is
any part of that corpus. Its speakers repeat their prompts, and one microphone's clips hold no twins.
"""

import argparse
import json
from contextlib import suppress
from pathlib import Path

import numpy as np

from apgrpo_hf.audio import SAMPLE_RATE, decoding
from apgrpo_hf.audio.speech import holds_speech
from apgrpo_hf.corpora import twins


def listen(paths):
    for path in sorted(paths):
        with suppress(decoding.BadAudio):
            samples = np.concatenate(list(decoding.stream(path)))
            yield path, holds_speech(samples), twins.sketch(samples), len(samples) / SAMPLE_RATE


def measure(paths):
    paths, kept, sketches, seconds = zip(*listen(paths), strict=True)
    pairs = [(paths[first], paths[second]) for first, second in twins.find_twins(sketches, seconds)]
    return {
        "clips": len(paths),
        "no_speech": [
            "/".join(path.parts[-4:]) for path, holds in zip(paths, kept, strict=True) if not holds
        ],
        "twins_of_one_name": sum(first.name == second.name for first, second in pairs),
        "other_twins": sum(first.name != second.name for first, second in pairs),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("sjtu", type=Path)
    parser.add_argument("torgo", type=Path)
    args = parser.parse_args()
    sjtu = [path for folder in args.sjtu.glob("*-speech-dataset") for path in folder.rglob("*.wav")]
    print(
        json.dumps(
            {"sjtu-pd": measure(sjtu), "torgo": measure(args.torgo.rglob("wav_headMic/*.wav"))}, indent=2
        )
    )


if __name__ == "__main__":
    main()
