import json
from functools import cache

import evaluate
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from apgrpo_hf import load_rewards, metrics
from apgrpo_hf.metrics import count_word_errors, is_looping
from apgrpo_hf.metrics.abstaining import below_threshold, best_threshold, missed_words, where_wrong
from apgrpo_hf.metrics.ras import count_ras, ras


def every_alignment(reference, hypothesis, alpha):
    @cache
    def outcomes(said, written):
        if not written:
            return {(len(said), 0)}
        if written[0] == "<ph>":
            steps = [(said[k:], written[1:], alpha * max(k, 1), 0) for k in range(len(said) + 1)]
        else:
            steps = [(said, written[1:], 1, 0)]
            steps += [(said[1:], written[1:], said[0] != written[0], said[0] == written[0])] if said else []
        steps += [(said[1:], written, 1, 0)] if said else []
        return {
            (round(cost + more, 9), matches + hits)
            for left, right, cost, matches in steps
            for more, hits in outcomes(left, right)
        }

    merged = [
        word
        for word, before in zip(hypothesis, [None, *hypothesis], strict=False)
        if not word == before == "<ph>"
    ]
    return outcomes(tuple(reference), tuple(merged))


@given(
    st.lists(st.sampled_from("bcd"), min_size=1, max_size=7),
    st.lists(st.sampled_from(["b", "c", "e", "<ph>"]), max_size=7),
    st.sampled_from([0, 0.1, 1 / 4, 0.5, 0.5064, 1]),
)
def test_ras_equals_a_search_of_every_alignment(reference, hypothesis, alpha):
    cost, matches = min(every_alignment(reference, hypothesis, alpha), key=lambda each: (each[0], -each[1]))
    size = len(reference)
    assert ras([" ".join(hypothesis)], [" ".join(reference)], alpha) == pytest.approx(
        {"ras": (matches - cost) / size, "usefulness": matches / size, "cost": cost / size}
    )


@pytest.mark.parametrize(
    ("prediction", "reference", "matches", "cost", "words"),
    [
        ("Open <ph>, <ph><ph>. [noise]", "open the red door", 1, 1.5, 4),
        ("open […] door", "open the door", 2, 0.5, 3),
        ("我们<ph>了 ＡＰＰＬＥ。", "我们吃掉了apple", 4, 1, 6),
        ("这是book吗", "这是 a book 吗？", 4, 1, 5),
        ("<ph>", "", 0, 0.5, 0),
    ],
)
@pytest.mark.parametrize("language", ["en", "zh"])
def test_ras_by_hand(prediction, reference, matches, cost, words, language):
    counts = count_ras([reference], [prediction], language, 0.5)
    assert (counts.matches[0], counts.costs[0], counts.words[0]) == (matches, cost, words)


def test_the_metric_folder_pools_and_takes_alpha():
    metric = evaluate.load(metrics.path("ras"))
    result = metric.compute(
        predictions=["<ph>", "red cup"], references=["open the door", "red cup"], alpha=0.2
    )
    assert result == pytest.approx({"ras": 0.28, "usefulness": 0.4, "cost": 0.12})
    with pytest.raises(ValueError, match="between 0 and 1"):
        ras(["a"], ["a"], alpha=50)


def test_the_reward_charges_for_bracketed_text(prepared):
    (reward,) = load_rewards(["ras"], prepared, {"ras": {"alpha": 0.4}})
    texts = ["red cup", "red <ph>", "red cap", "red cup (and more)", "red"]
    assert reward(texts, [*["red cup"] * 4, None]) == pytest.approx([1, 0.3, 0, 0, None])


def test_gaps_are_no_loop_and_chinese_is_scored_by_character():
    assert not is_looping("open <ph> <ph> <ph> <ph> <ph> <ph> door") and is_looping("好的" * 8)
    assert count_word_errors(["我们吃了apple"], ["我们喝了 apple"], "zh").wer == 1 / 5


@pytest.mark.parametrize(
    ("text", "reference", "expected"),
    [
        ("Open the floor, please.", "open the door please", "Open the <ph> please."),
        ("Open door", "please open the door now", "<ph> Open <ph> door <ph>"),
        ("Open the big door", "open the door", "Open the <ph> door"),
        ("I don't have twenty one cups", "i do not have 21 caps", "I don't have twenty one <ph>"),
        ("", "red cup", "<ph>"),
        ("我们喝了 tea", "我们吃了tea", "我们 <ph> 了 tea"),
    ],
)
def test_exactly_the_wrong_stretches_are_replaced(text, reference, expected):
    assert where_wrong(text, reference, "en") == expected


sentences = st.lists(st.sampled_from(["red", "Cup,", "the", "don't", "door."]), max_size=8).map(" ".join)


@given(sentences, sentences)
def test_no_wrong_word_survives_the_reference_and_no_right_one_goes(text, reference):
    marked, said = where_wrong(text, reference, "en"), iter(metrics.normalise(reference).split())
    kept = metrics.normalise(marked.replace("<ph>", " ")).split()
    assert all(word in said for word in kept)
    words = metrics.normalise(text).split()
    errors = metrics.count_word_errors([reference], [text]).errors[0]
    # An error can take with it the other half of "don't".
    assert len(kept) >= len(words) - 2 * errors and ("<ph>" in marked) == (errors > 0)


@pytest.mark.parametrize(
    ("text", "reference", "language", "missed"),
    [
        ("um open a window", "Open the window, please.", "en", ["the", "please."]),
        ("i do not have 21", "I don't have twenty one cats", "en", ["cats"]),
        ("", "red kettle", "en", ["red", "kettle"]),
        ("我们 go 学", "我们go学校", "zh", ["校"]),
    ],
)
def test_missed_words_are_the_references_own_as_typed(text, reference, language, missed):
    words = missed_words(text, reference, language)
    assert "".join(word for word, _ in words) == reference
    assert [word.strip() for word, is_missed in words if is_missed] == missed


def test_a_wrong_stretch_gets_a_placeholder_for_each_token():
    assert where_wrong("red bowl", "the red cup", "en", lambda text: len(text.strip())).split() == [
        *["<ph>"] * 3, "red", *["<ph>"] * 4
    ]  # fmt: skip


def test_the_threshold_falls_between_right_and_wrong_words():
    words = [("open", 0.9), ("the", 0.6), ("floor", 0.31)]
    assert best_threshold([words], ["open the door"], "en") == pytest.approx(0.32)
    assert below_threshold(words, 0.32) == "open the <ph>"


def listeners(alpha):
    generator, rows = np.random.default_rng(0), []
    said = ["red", "cup", "big", "door", "old", "dog"]
    for _ in range(300):
        a, b = (
            " ".join(generator.choice([word, *marks]) for word in said) for marks in (["<ph>"] * 2, ["zoo"])
        )
        lead = ras([a], [" ".join(said)], alpha)["ras"] - ras([b], [" ".join(said)], alpha)["ras"]
        rows.append([" ".join(said), a, b, "A" if generator.logistic() < 15 * lead else "b"])
    return rows


@pytest.mark.parametrize(("alpha", "separator"), [(0.2, ","), (0.8, ";")])
def test_fit_alpha_recovers_what_simulated_listeners_charge(apgrpo, tmp_path, alpha, separator):
    lines = ["Study 1", *map(separator.join, [["Reference", "A", "B", "Choice"], *listeners(alpha)])]
    (tmp_path / "votes.csv").write_text("\n".join(lines), encoding="utf-8-sig")
    fit = json.loads(apgrpo("fit-alpha", tmp_path / "votes.csv").out)
    assert fit["interval"][0] <= alpha <= fit["interval"][1] < fit["interval"][0] + 0.25
    assert fit["choices"] == 300 and fit["agreement"] > 0.85


@pytest.mark.parametrize(
    ("row", "cause"),
    [("red cup,red,cup,1", "line 2: `choice`"), ("red cup,red cup,red,a", "depends on alpha")],
)
def test_fit_alpha_refuses_what_cannot_tell(apgrpo, tmp_path, row, cause):
    (tmp_path / "votes.csv").write_text(f"reference,a,b,choice\n{row}\n")
    message = apgrpo("fit-alpha", tmp_path / "votes.csv", status=2).err
    assert cause in message and "votes.csv" in message
