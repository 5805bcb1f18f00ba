"""Does `prepare` keep its memory flat and its time linear, and survive a kill?

    python benchmarks/prepare_scaling.py DATASET

DATASET is SJTU-PD from `apgrpo prepare`. Its clips are written to a temporary folder once, ten times (each
copy at another volume), and joined into one hour. The models are tiny and random, so that only our own
bookkeeping can grow. The speech is real, and the evidence is noise.
"""

import argparse
import json
import os
import sqlite3
import subprocess
import sys
import tempfile
import time
from contextlib import closing, suppress
from pathlib import Path

import pyarrow.parquet as pq
import soundfile

from apgrpo_hf.dataset.reading import PreparedDataset, waveform

sys.path.append(str(Path(__file__).parents[1] / "tests"))
import tiny


def start(source, output, models):
    command = [sys.executable, "-m", "apgrpo_hf", "prepare", "folder", source, output, *models]
    return subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)


def measure(*arguments):
    began = time.perf_counter()
    _, status, usage = os.wait4(start(*arguments).pid, 0)
    assert status == 0
    clips = sum(json.loads((arguments[1] / "apgrpo.json").read_text())["clips"].values())
    return {
        "clips": clips,
        "seconds": round(time.perf_counter() - began, 1),
        "peak_mib": usage.ru_maxrss // 1024,
    }


def results_so_far(output):
    with (
        suppress(sqlite3.Error),
        closing(sqlite3.connect(f"file:{output}/.unfinished/journal.sqlite?mode=ro", uri=True)) as journal,
    ):
        return journal.execute("SELECT count(*) FROM results").fetchone()[0]
    return 0


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("dataset")
    dataset = PreparedDataset.open(parser.parse_args().dataset)
    rows = [row for name in dataset.splits for row in dataset.split(name).select_columns(["audio", "text"])]
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch)
        models = [
            "--anchor-model",
            tiny.make_whisper(root / "whisper", window=30),
            "--ctc-model",
            tiny.make_ctc(root / "ctc"),
        ]
        for name, copies in (("once", 1), ("ten times", 10)):
            (root / name).mkdir()
            for index, row in enumerate(rows * copies):
                soundfile.write(
                    root / name / f"{index}.wav", waveform(row) * (1 - index // len(rows) / 20), 16_000
                )
        for name, seconds in (("six minutes", 360), ("one hour", 3600)):
            (root / name).mkdir()
            with (
                soundfile.SoundFile(root / name / "talk.wav", "w", 16_000, 1) as file,
                (root / name / "talk.txt").open("w") as text,
            ):
                for index, row in enumerate(rows * 2):
                    if file.frames < seconds * 16_000:
                        file.write(waveform(row) * (1 - index // len(rows) / 20))
                        print(row["text"], file=text)
        # Each in a folder of its own, since datasets side by side share their evidence.
        results = {
            name: measure(root / name, root / "out" / name / "data", models)
            for name in ("once", "ten times", "six minutes", "one hour")
        }

        killed = root / "out/killed/data"
        process = start(root / "once", killed, models)
        while results_so_far(killed) < 1.5 * len(rows):
            assert process.poll() is None
            time.sleep(0.2)
        process.kill()
        process.wait()
        results["rerun after a kill"] = measure(root / "once", killed, models)
        tables = [
            [pq.read_table(shard) for shard in sorted(folder.glob("data/*"))]
            for folder in (killed, root / "out/once/data")
        ]
        results["rerun after a kill"]["is_the_same_dataset"] = tables[0] == tables[1]
    print(json.dumps(results, indent=2))


if __name__ == "__main__":
    main()
