import re
import subprocess
import sys
from pathlib import Path

import evaluate
import jiwer
import pytest
import sacrebleu
import tiny
from hypothesis import given
from hypothesis import strategies as st

from apgrpo_hf import metrics
from apgrpo_hf.dataset.reading import PreparedDataset
from apgrpo_hf.hub.spaces import metric_parcel
from apgrpo_hf.metrics.reconstruction import reconstruction
from apgrpo_hf.metrics.sap import sap_wer

texts = st.lists(st.sampled_from([*tiny.WORDS[:5], "Colour,", "don't", "25", "[noise]"]), max_size=8).map(
    " ".join
)


@given(st.lists(st.tuples(texts, texts), min_size=1, max_size=4))
def test_reconstruction_equals_jiwer_and_sacrebleu(pairs):
    predictions, references = zip(*pairs, strict=True)
    written, said = ([metrics.normalise(text) for text in side] for side in (predictions, references))
    result, counts = (
        reconstruction(predictions, references),
        metrics.count_word_errors(references, predictions),
    )
    assert result["wer"] == pytest.approx(jiwer.wer(said, written)) == counts.wer
    assert result["cer"] == pytest.approx(jiwer.cer(said, written))
    assert result["bleu4"] == pytest.approx(sacrebleu.corpus_bleu(written, [said]).score / 100)
    assert result["capped_wer"] == counts.capped_wer
    assert sum(value for name, value in result.items() if name.endswith("ions")) == counts.errors.sum()


def test_reconstruction_by_hand():
    metric = evaluate.load(metrics.path("reconstruction"))
    result = metric.compute(
        predictions=["open a door now", "", "cups"], references=["Open the door.", "not it", ""]
    )
    assert (result["wer"], result["capped_wer"], result["content_f1"]) == pytest.approx((5 / 5, 4 / 5, 4 / 7))
    assert {name: value for name, value in result.items() if name.endswith("ions") and value} == {
        "function_substitutions": 1, "content_insertions": 2, "content_deletions": 1, "function_deletions": 1,
    }  # fmt: skip
    assert metric.compute(predictions=[""], references=[""])["wer"] == 0


@pytest.mark.parametrize(
    ("predictions", "references", "expected"),
    [
        (["open door", "bed"], [["open open door", "open door"], ["red cup", "red cup"]], 2 / 4),
        (["no " * 9], [["red red cup", "red cup"]], 1),
        (["no " * 9, "cup"], [["red red cup", "red cup"], ["cup", "cup"]], 2.5 / 3.5),
        (["", "bed"], [["red", ""], ["cup", ""]], 1),
        ([""], [["", ""]], 0),
    ],
)
def test_sap_wer(predictions, references, expected):
    assert sap_wer(predictions, references)["sap_wer"] == pytest.approx(expected)


def test_anchor_coverage_takes_words_or_the_column(prepared):
    metric = evaluate.load(metrics.path("anchor_coverage"))
    result = metric.compute(
        predictions=["hi", "open a windows"], references=[[], ["open", "kitchen", "window"]]
    )
    assert result == pytest.approx(
        {"anchor_coverage": 0.05 + 0.95 * 2 / 3, "anchor_recall": 2 / 3, "clips_with_anchors": 1}
    )
    column = [
        [word | {"asr_confidence": 1, "ctc_confidence": 1, "word": "red"} for word in clip]
        for clip in PreparedDataset.open(prepared).split("test")["anchors"]
    ]
    result = evaluate.load(metrics.path("anchor_coverage")).compute(predictions=[""] * 4, references=column)
    assert result["anchor_coverage"] == pytest.approx(0.05)


@pytest.mark.network
def test_each_card_runs_and_each_space_gives_the_same_without_this_package(tmp_path, capsys):
    script = "import sys; sys.modules['apgrpo_hf'] = None\n"
    for name in metrics.NAMES:
        example = re.search(
            r"```python\n(.*?)```", Path(metrics.path(name), "README.md").read_text(), re.DOTALL
        )[1]
        exec(example, {})
        (tmp_path / name).mkdir()
        for file, body in metric_parcel(name).files.items():
            (tmp_path / name / file).write_bytes(body if isinstance(body, bytes) else body.read_bytes())
        script += example.replace("import apgrpo_hf", "").replace("apgrpo_hf.metrics.path", "")
    assert "jiwer" in (tmp_path / "reconstruction/requirements.txt").read_text()
    alone = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, check=True, text=True, stdout=subprocess.PIPE
    )
    assert alone.stdout == capsys.readouterr().out and alone.stdout.count("{") == len(metrics.NAMES)
