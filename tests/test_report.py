import csv
from html.parser import HTMLParser

import pytest
from markdown_it import MarkdownIt
from stored import read_json

from apgrpo_hf.evaluation.comparison import Comparison
from apgrpo_hf.evaluation.figures import word_diff
from apgrpo_hf.evaluation.report import EVALUATION, write_results
from apgrpo_hf.files.outputs import OutputFolder
from apgrpo_hf.text.markdown import as_text

HOSTILE = "<script>x</script> {{ 7 * 191 }} | [a](http://b.example) **c** <img src=d> `e` &amp;"
DATA = {"corpus": "torgo", "protocol": "p", "split": "test", "language": "en", "snr": None, "alpha": 0.5}
DATA |= {"normaliser": "spoken", "held_out_speakers": False}


def written(shown, folder, *notes, **options):
    return write_results(shown, OutputFolder(folder, EVALUATION), *notes, **options)


def comparison(texts, names=("new", "old", "big"), method="SFT", data=DATA, **columns):
    """`texts` holds each clip's reference, prediction, baseline and perhaps anchor model's text."""
    keys = ("prediction", "baseline", "anchor_model")[: len(texts[0]) - 1]
    systems = {
        key: {"model": name, "base_model": names[1], "method": method if key == "prediction" else "zero-shot"}
        for key, name in zip(keys, names, strict=False)
    }
    rows = [
        {
            "id": str(i),
            "take": str(i),
            "duration": 2.0,
            **dict(zip(("reference", *keys), clip, strict=True)),
            **columns,
        }
        for i, clip in enumerate(texts)
    ]
    return Comparison(data, systems, rows)


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text, self.sources = set(), "", []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.sources += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def test_findings_follow_the_figures(tmp_path):
    texts = [("open the red door", "open the bed door", "open a bed door", "open the red door")] * 6
    summary = "\n".join(written(comparison([*texts, (None, "a", "b", "c")]), tmp_path))
    assert "6 of 7 test clips (24 words)" in summary and "It beats this model" in summary
    assert "WER went from 0.500 to 0.250: better (change -0.250, 95% interval -0.250 to -0.250)" in summary
    metrics = read_json(tmp_path / "metrics.json")
    assert (metrics["content_substitutions"], metrics["baseline"]["function_substitutions"]) == (6, 6)


def test_one_lucky_clip_is_within_chance(tmp_path):
    texts = [("red", "red", "no " * 30), *[("red", "red", "red")] * 7]
    assert "better, but within chance" in written(comparison(texts), tmp_path)[1]


def test_controls_are_never_in_the_headline():
    mixed = comparison([("red", "bed"), ("red", "red"), ("red", "red")])
    for row, condition in zip(mixed.rows, ("dementia", "control", "diagnosis not given"), strict=True):
        row["condition"] = condition
    metrics = mixed.metrics()
    assert (metrics["wer"], metrics["clips"], len(metrics["apart"])) == (1, 1, 2)


def test_the_page_shows_helped_and_harmed_clips_and_text_stays_text(tmp_path):
    anchors = [{"word": "kettle", "start": 0.5, "end": 1.0, "asr_confidence": 1, "ctc_confidence": 1}]
    texts = [(f"red {HOSTILE}", "red", "blue", HOSTILE), ("the kettle", HOSTILE, "the kettle", "kettle")]
    shown = comparison(texts, [HOSTILE] * 3, id=HOSTILE, speaker=HOSTILE, severity=HOSTILE, anchors=anchors)
    written(shown, tmp_path, [HOSTILE])
    html = (tmp_path / "report.html").read_text()
    page = Page(html)
    assert not page.tags & {"script", "img", "a", "audio"} and not page.sources
    assert page.text.count(HOSTILE) >= 8 and "1337" not in page.text
    assert (
        html.index("Most helped")
        < html.index("<del>")
        < html.index("Most harmed")
        < html.rindex("<del>the kettle</del>")
    )
    assert '<g class="lost"><rect x="25.0%" y="18" width="25.0%"' in html

    written(shown, tmp_path, flac_of=lambda clip_id: b"sound")
    assert Page((tmp_path / "report.html").read_text()).sources == ["data:audio/flac;base64,c291bmQ="] * 2


def test_word_diff():
    assert word_diff(["open", "the", "red", "door"], ["open", "a", "red", "door", "now"]) == [
        ("same", "open"), ("missing", "the"), ("wrong", "a"), ("same", "red door"), ("wrong", "now"),
    ]  # fmt: skip


@pytest.mark.parametrize("text", [HOSTILE, "a_b_ ~~c~~ ![d](e) \\", "line\n# heading"])
def test_text_in_markdown_stays_text(text):
    page = Page(MarkdownIt("js-default", {"html": True}).render(f"| h |\n|---|\n| {as_text(text)} |"))
    assert page.tags == {"table", "thead", "tbody", "tr", "th", "td"}
    assert page.text.split() == ["h", *text.split()]


def test_compare_has_a_row_a_method_and_columns_a_corpus(apgrpo, tmp_path):
    runs = {
        "a": ("SFT", "torgo", "red cup"),
        "b": ("SFT + AP-GRPO", "torgo", "red door"),
        "c": ("SFT", "chat", "red door"),
    }
    for name, (method, corpus, text) in runs.items():
        written(
            comparison([("red door", text, "no cup")], (name, "=base"), method, DATA | {"corpus": corpus}),
            tmp_path / name,
        )
    header, *rows = csv.reader(
        apgrpo("compare", *(tmp_path / name for name in runs), "--format", "csv").out.splitlines()
    )
    assert (header[2], header[6]) == ("torgo WER", "chat WER")
    assert [(row[0], row[1], row[2], row[6]) for row in rows] == [
        ("'=base", "zero-shot", "1.0000", "1.0000"),
        ("'=base", "SFT", "0.5000", "0.0000"),
        ("'=base", "SFT + AP-GRPO", "0.0000", ""),
    ]


def test_held_out_speakers_vary_as_speakers():
    texts = [("open the door", "open the door", "open a door")] * 20 + [
        ("open the door", "open", "open a door")
    ] * 10
    intervals = {}
    for is_held_out in (False, True):
        shown = comparison(texts, data=DATA | {"held_out_speakers": is_held_out})
        for index, row in enumerate(shown.rows):
            row["speaker"] = str(index // 10)
        intervals[is_held_out] = shown.metrics()["change"]["wer"]["interval"]
    assert intervals[True][1] - intervals[True][0] > 5 * (intervals[False][1] - intervals[False][0])


SAID = "please open the kitchen window and call my daughter now"


def with_errors(count):
    return " ".join(["x"] * count + SAID.split()[count:])


@pytest.mark.parametrize(
    ("clips", "result", "next_step"),
    [
        ([(2, 7)] * 12, "About 2 words in 10 are wrong, down from 7.", "adapt again"),
        ([(1, 3)] * 12, "About 1 word in 10 is wrong, down from 3.", "Try it"),
        ([(0, 1), (1, 1)] * 6, "About 5 words in 100 are wrong, down from 10.", "Try it"),
        ([(5, 3)] * 12, "About 5 words in 10 are wrong, up from 3.", "earlier model"),
        ([(4, 4)] * 12, "About 4 words in 10 are wrong, as before.", "adapt again"),
        ([(0, 6)] * 2, "No word was wrong, down from 60, though that may be chance.", "too small"),
    ],
)
def test_a_report_opens_with_a_plain_verdict(tmp_path, clips, result, next_step):
    written(comparison([(SAID, *map(with_errors, counts)) for counts in clips]), tmp_path)
    opening = (tmp_path / "report.html").read_text().partition("<body>")[2].partition("<h2>")[0]
    assert f"<h1>{result}</h1>" in opening and next_step in opening
