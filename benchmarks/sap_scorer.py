"""Does `sap_wer` agree with the Speech Accessibility Project challenge's own scorer?

    python benchmarks/sap_scorer.py CHECKOUT

CHECKOUT is a clone of github.com/xiuwenz2/SAPC-template. Its scorer needs torchmetrics, and SCTK's `sclite`
on the PATH. The cases are generated, and use all of the corpus's markup.
"""

import random
import sys
import tempfile
from pathlib import Path

from apgrpo_hf.corpora.sap import references
from apgrpo_hf.files.writing import write_json
from apgrpo_hf.metrics.sap import sap_wer

CASES = 2000
WORDS = [
    "please",
    "open",
    "the",
    "kitchen",
    "window",
    "and",
    "call",
    "my",
    "daughter",
    "turn",
    "light",
    "off",
    "play",
    "music",
    "now",
]
MARKUP = (
    *("[{} {}]", "({})", "({} {})", "({}-)", "(cs: {} {})", "(ss:{})", "{{g:{}}}", "{{{}}}"),
    *("{{w:1}}", "{{w:2}}", "{{w:}}", "{{u:{}}}", "{{ }}"),
)


def case(seed):
    """A transcript, and what a recogniser that errs now and then might write for it."""
    draw = random.Random(seed)
    parts = draw.choices(WORDS, k=draw.randint(1, 8))
    for markup in (MARKUP[seed % len(MARKUP)], *draw.choices(MARKUP, k=draw.randint(0, 2))):
        parts.insert(draw.randint(0, len(parts)), markup.format(*draw.choices(WORDS, k=2)))
    transcript = draw.choice(["", "", "", "say this] "]) + " ".join(parts).capitalize() + draw.choice(".?!")
    written = []
    for word in draw.choice(references(transcript)).split():
        other = draw.choice(WORDS)
        word = other if "<" in word else word
        written += draw.choices([[word], [], [other], [word, other]], [7, 1, 1, 1])[0]
    return transcript, " ".join(written) + " again" * draw.choices([0, 12], [19, 1])[0]


def their_wer(transcript, hypothesis, folder):
    from compute_metrics import compute_from_sgml
    from evaluate import run_sclite
    from normalizer.text_normalizer_hf import EnglishTextNormalizer

    normaliser, alignments = EnglishTextNormalizer(), []
    (folder / "hyp.trn").write_text(f"{normaliser.norm(hypothesis, apply_markup=False)} (utt000001)\n")
    for is_fluent in (False, True):
        reference = normaliser.norm(transcript, apply_markup=True, remove_parentheses=is_fluent)
        (folder / "ref.trn").write_text(f"{reference} (utt000001)\n")
        alignments.append(str(folder / f"{is_fluent}.sgml"))
        assert run_sclite(str(folder / "ref.trn"), str(folder / "hyp.trn"), alignments[-1])
    return compute_from_sgml(*alignments)["wer"]


def main(checkout):
    sys.path.insert(0, str(Path(checkout, "utils")))
    differing = []
    with tempfile.TemporaryDirectory() as folder:
        for transcript, hypothesis in map(case, range(CASES)):
            ours = sap_wer([hypothesis], [references(transcript)])["sap_wer"]
            if abs(ours - (theirs := their_wer(transcript, hypothesis, Path(folder)))) > 1e-6:
                differing.append(
                    {"transcript": transcript, "hypothesis": hypothesis, "ours": ours, "theirs": theirs}
                )
    write_json(Path(__file__).parent / "results/sap_scorer.json", {"cases": CASES, "differing": differing})
    print(*differing, f"{CASES - len(differing)} of {CASES} agree.", sep="\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
