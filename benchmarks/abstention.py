"""Does abstaining pay? whisper-tiny in white noise, trained on SJTU-PD, beside its controls.

    python benchmarks/abstention.py SOURCE LIBRISPEECH WORK [--results FILE | --validation] [--only TEXT...]

SOURCE is SJTU-PD, and is downloaded if it is not there. LIBRISPEECH holds test clips in that corpus's layout.
WORK takes the datasets and the runs. Figures go into FILE as soon as they are known, and those that are there
are not measured again. It ends by printing the tables, and drawing them beside FILE.
"""

import os
from functools import cache
from itertools import product

from apgrpo_hf.cli.console import LIBRARY_SETTINGS

# Before torch is imported.
os.environ.update(LIBRARY_SETTINGS)

import numpy as np
from matplotlib.figure import Figure
from runs import arguments, prepared, trained

from apgrpo_hf.audio.perturbation import parse_snr
from apgrpo_hf.files.writing import write_json
from apgrpo_hf.inference.batches import Transcribe, transcribe_clips
from apgrpo_hf.metrics import paired_interval
from apgrpo_hf.metrics.abstaining import below_threshold, best_threshold, where_wrong
from apgrpo_hf.metrics.ras import ALPHA, count_ras

BASE = "openai/whisper-tiny"
SNRS = ("clean", "20", "10", "5", "0")
CORPORA = {"sjtu-pd": "SJTU-PD", "librispeech": "LibriSpeech"}
# Each model's recipe, and the model that it starts from.
STAGES = {
    "SFT": ("ras/small-sft", "base"),
    "placeholders": ("ras/small-placeholders", "base"),
    "two stages": ("ras/small-grpo", "placeholders"),
}
SYSTEMS = (
    "base",
    "base, threshold",
    "SFT",
    "SFT, threshold",
    "placeholders",
    "two stages",
    "reference-guided",
)


class Bench:
    def __init__(self, args, results):
        self.args, self.results = args, results
        self.data = {
            corpus: prepared(corpus, source, args.work / "datasets" / corpus)
            for corpus, source in zip(CORPORA, (args.source, args.librispeech), strict=True)
        }
        self.heard = cache(self._transcribe)

    def model(self, name):
        if name == "base":
            return BASE
        recipe, start = STAGES[name]
        run = self.args.work / "runs" / name
        self.results[f"training/{name}"] = trained(recipe, self.model(start), self.data["sjtu-pd"], run)
        return str(run)

    def _transcribe(self, name, corpus, split, snr):
        job = Transcribe(self.model(name), "en", parse_snr(snr))
        return transcribe_clips(job, self.data[corpus].split(split))

    def measure(self, name, corpus, snr):
        """One pass of a model gives its own figures, and those of the rules that are applied to its text."""
        split = "validation" if self.args.validation else "test"
        references = list(self.data[corpus].split(split)["text"])
        heard = self.heard(name, corpus, split, snr)

        def record(system, texts, **details):
            counts = count_ras(references, texts)
            by_clip = {key: " ".join(f"{x:.4g}" for x in getattr(counts, key)) for key in ("gains", "words")}
            self.results[f"{corpus}/{snr}/{system}"] = counts.pooled() | details | by_clip

        if name in ("base", "SFT"):
            # Tuned for this very level of noise, which the trained models are never told.
            words = [each.scored_words for each in self.heard(name, "sjtu-pd", "validation", snr)]
            threshold = best_threshold(words, list(self.data["sjtu-pd"].split("validation")["text"]), "en")
            texts = [below_threshold(each.scored_words, threshold) for each in heard]
            record(f"{name}, threshold", texts, threshold=threshold)
        if name == "base":
            pairs = zip(heard, references, strict=True)
            record("reference-guided", [where_wrong(each.text, said, "en") for each, said in pairs])
        record(name, [each.text for each in heard])
        write_json(self.args.results, self.results)


def tables(results):
    for corpus, title in CORPORA.items():
        yield f"\n| {title} | {' | '.join(snr if snr == 'clean' else f'{snr} dB' for snr in SNRS)} |"
        yield "|---" * (1 + len(SNRS)) + "|"
        for system in SYSTEMS:
            found = (results.get(f"{corpus}/{snr}/{system}") for snr in SNRS)
            cells = ("{ras:.3f} ({usefulness:.2f} − {cost:.2f})".format(**it) if it else "" for it in found)
            yield f"| {system} | {' | '.join(cells)} |"
    for corpus, snr, other in product(CORPORA, ("clean", "0"), SYSTEMS[:5]):
        if all(pair := [results.get(f"{corpus}/{snr}/{system}") for system in (other, "two stages")]):
            before, after = (np.array(each["gains"].split(), float) for each in pair)
            words = np.array(pair[0]["words"].split(), float)
            low, high = paired_interval(before, after, words, list(map(str, range(len(words)))))
            change = pair[1]["ras"] - pair[0]["ras"]
            yield f"{corpus}, {snr}: two stages less {other} is {change:+.3f} ({low:+.3f} to {high:+.3f})."


def draw(results, path):
    figure = Figure(figsize=(10, 4), layout="constrained")
    for axes, (corpus, title) in zip(figure.subplots(1, 2, sharey=True), CORPORA.items(), strict=True):
        for system, style in zip(
            SYSTEMS, ("C7o-", "C7o--", "C0s-", "C0s--", "C1^-", "C3D-", "k:"), strict=True
        ):
            scores = [results.get(f"{corpus}/{snr}/{system}", {}).get("ras", np.nan) for snr in SNRS]
            axes.plot(SNRS, scores, style, label=system, markersize=4)
        axes.axhline(-ALPHA, color="k", linewidth=0.5, label="always abstaining")
        axes.set(title=title, xlabel="White noise: SNR in dB", ylabel="RAS")
        axes.label_outer()
    figure.legend(*axes.get_legend_handles_labels(), loc="outside right center", frameon=False)
    figure.savefig(path, dpi=90)


def main():
    args, results = arguments(__doc__, "abstention", "source", "librispeech")
    bench = Bench(args, results)
    corpora = ["sjtu-pd"] if args.validation else CORPORA
    for text, name, corpus, snr in product(args.only, ("base", *STAGES), corpora, SNRS):
        if text in (key := f"{corpus}/{snr}/{name}") and key not in bench.results:
            bench.measure(name, corpus, snr)
    print(*tables(bench.results), sep="\n")
    draw(bench.results, args.results.with_suffix(".png"))


if __name__ == "__main__":
    main()
