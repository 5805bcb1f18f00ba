"""No one sample or clip decides an update or a checkpoint, and no unsupported text is learnt."""

import numpy as np
import pytest
import tiny
from hypothesis import given
from hypothesis import strategies as st
from test_rewards import TRUTH, Clip

from apgrpo_hf.dataset.trust import first_trusted_transcript, trusted_transcript
from apgrpo_hf.evidence.alignment import align_words
from apgrpo_hf.metrics.anchors import AnchorRule
from apgrpo_hf.spelling.alphabet import Alphabet
from apgrpo_hf.training.objective import centre
from apgrpo_hf.training.selection import Selection, Validation

ALPHABET = Alphabet(tiny.LETTERS, 0, 4, False, "en")


def test_a_loop_leaves_the_rest_of_its_group_their_order():
    (advantages,) = centre(np.array([[-1, -1, -1.5, -2, -2, -3, -4, -60]]))
    assert np.sign(np.diff(advantages)).tolist() == [0, -1, -1, 0, -1, -1, -1]
    assert advantages.sum() == pytest.approx(0) and advantages[6] < 0 and advantages[7] > -3


@given(st.lists(st.integers(-10_000, 100), min_size=2, max_size=16))
def test_advantages_keep_their_order_and_sum_to_zero(tenths):
    rewards = np.array(tenths) / 10
    (advantages,) = centre(rewards[None])
    assert np.array_equal(np.sign(rewards[:, None] - rewards), np.sign(advantages[:, None] - advantages))
    assert advantages.sum() == pytest.approx(0, abs=1e-9) and np.abs(advantages).max() < 6


@pytest.mark.parametrize(
    ("metric", "before", "after", "kept"),
    [
        ("reward", [-1] * 9 + [-60], [-4] * 10, 0),
        ("reward", [-4] * 10, [-1] * 9 + [-60], 1),
        ("wer", [0] * 9 + [-20], [-1] * 10, 0),
        ("wer", [-1] * 10, [0] * 9 + [-20], 1),
    ],
)
def test_no_one_clip_chooses_the_checkpoint(metric, before, after, kept):
    selection = Selection(metric)
    for step, scores in enumerate((before, after)):
        mean = np.mean(scores) * (1 if metric == "reward" else -1)
        selection.add(Validation(step, {metric: mean}, [5] * 10, scores=scores))
    assert selection.best.step == kept


def heard(written, said):
    ppg = tiny.clear_ppg(ALPHABET, said.split())
    ppg = np.concatenate([ppg, np.repeat(ppg[:1], 200, axis=0)])
    return align_words([(word, 0.99) for word in written.split()], ppg, len(ppg) / 50, ALPHABET)


@pytest.mark.parametrize(
    ("written", "said", "label"),
    [
        ("you", "", None),
        ("Open the window. Thanks for watching!", "open the window", "Open the window."),
        ("open " + "the red " * 6, "open the red", None),
        ("Það er hann sem vill vatn", "tad er hann sem vill vatn", None),
        ("Ég er hér", "eg er her", None),
        ("Call José at the café now please Mr. Red", "call jose at the cafe now please mister red", ...),
        ("I I I I I want some water", "i i i i i want some water", ...),
        ("pa " * 19 + "pa", "pa " * 20, ...),
    ],
)
def test_only_what_the_sound_supports_is_a_label(written, said, label):
    assert trusted_transcript(heard(written, said), "en") == (written if label is ... else label)


def test_another_language_gives_no_anchors_and_the_next_model_the_label():
    foreign, own = heard("Það er hann", "tad er hann"), heard("tad er hann", "tad er hann")
    assert AnchorRule("en").select(own) and not AnchorRule("en").select(foreign)
    assert first_trusted_transcript({"anchors": foreign, "other_anchors": [own]}, "en") == "tad er hann"


def test_on_noise_no_words_score_best(prepared):
    clip = Clip(prepared, tiny.LETTERS)
    ppg = np.repeat(clip.row["ppg"][:1], 200, axis=0)
    anchors = align_words([("you", 0.9)], ppg, 4.0, clip.alphabet)
    row = clip.row | {"ppg": ppg, "duration": 4.0, "anchors": anchors}
    nothing, *others = clip.score("default", ["", "you", "Thank you.", TRUTH], row)
    assert nothing > max(others)
