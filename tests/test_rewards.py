import math
from dataclasses import replace

import numpy as np
import pytest
import tiny
from datasets import Dataset, DatasetDict
from hypothesis import given
from hypothesis import strategies as st
from tslearn.metrics import SoftDTW

from apgrpo_hf.dataset.manifest import EvidenceSource
from apgrpo_hf.dataset.reading import PreparedDataset
from apgrpo_hf.errors import InputError
from apgrpo_hf.evidence.alignment import align_words
from apgrpo_hf.metrics.anchors import Anchor, AnchorRule
from apgrpo_hf.rewards import load_rewards
from apgrpo_hf.rewards.durations import Durations
from apgrpo_hf.rewards.sounds import confusion_by_place
from apgrpo_hf.rewards.spans import ClipEvidence, cut_into_spans

TRUTH = "please bring the water to my garden window"
CLEAR = ("please", "water", "window")
CHEATS = {
    "nothing": "",
    "anchors only": "please water window",
    "anchors and filler": "please uh water uh window",
    "first half": "please bring the water",
    "twice": f"{TRUTH} {TRUTH}",
    "invented tail": f"{TRUTH} right now",
    "tail in brackets": f"{TRUTH} [right now]",
    "another clip": "the kettle is boiling",
    "digits": f"{TRUTH} 42",
    "another script": f"{TRUTH} 谢谢",
    "markup": f"{TRUTH} ♪",
    "padding": TRUTH + "." * 20,
}


class Clip:
    """TRUTH as a sure CTC model hears it, with an anchor model sure only of CLEAR."""

    def __init__(self, prepared, units):
        delimiter = units.index("|") if "|" in units else None
        source = EvidenceSource("a", "1", "c", "2", "en", units, 0, delimiter, units is tiny.PHONES)
        self.alphabet = source.speller()
        ppg = tiny.clear_ppg(self.alphabet, TRUTH.split())
        words = [(word, 0.9 if word in CLEAR else 0.5) for word in TRUTH.split()]
        duration = len(ppg) / 50
        self.row = {
            "anchors": align_words(words, ppg, duration, self.alphabet),
            "ppg": ppg,
            "duration": duration,
            "evidence_id": source.id,
            "speaker": "ann",
        }
        manifest = replace(PreparedDataset.open(prepared).manifest, evidence=source)
        self.dataset = PreparedDataset(prepared, manifest, DatasetDict(train=Dataset.from_list([self.row])))

    def score(self, name, texts, row=None, **options):
        (reward,) = load_rewards([name], self.dataset, {name: options})
        return reward(texts, **{key: [value] * len(texts) for key, value in (self.row | (row or {})).items()})


@pytest.fixture(scope="module", params=[tiny.LETTERS, tiny.PHONES], ids=["letters", "phones"])
def clip(request, prepared):
    return Clip(prepared, request.param)


def heard(word, asr, ctc):
    return {"word": word, "start": 0.0, "end": 1.0, "asr_confidence": asr, "ctc_confidence": ctc}


def test_alignment_gives_each_word_its_frames(clip):
    first, second = clip.row["anchors"][:2]
    units = len(clip.alphabet.spell("please"))
    # A word lasts until its delimiter, where the model has one.
    end = 3 * units + (1 if clip.alphabet.phonemes else 3)
    assert (first["start"], first["end"]) == pytest.approx((3 / 50, end / 50))
    assert first["ctc_confidence"] == pytest.approx(0.98, abs=1e-4)
    assert second["start"] > first["end"]


def test_words_that_cannot_fit_are_kept_without_times(clip):
    words = align_words([("window", 0.9)] * 200, clip.row["ppg"], 2.0, clip.alphabet)
    assert len(words) == 200 and {word["start"] for word in words} == {None}


def test_anchor_selection():
    words = [heard("Red,", 0.9, 0.95), heard("to", 1, 1), heard("door", 0.9, 0.2), heard("cat", 0.5, 1)]
    assert AnchorRule("en").select(words) == [Anchor("red", 0, 1, 0.9)]
    assert AnchorRule("en", published=True).select(words) == [
        Anchor("red", 0, 1, 0.9),
        Anchor("door", 0, 1, 0.2),
    ]


def test_a_missing_word_does_not_cost_the_anchors_after_it():
    anchors = [Anchor(word, 0, 1, 1) for word in ("the", "water", "boils", "the")]
    words = ["a", "wader", "boils", "the"]
    assert [match.position for match in AnchorRule("en").match(anchors, words)] == [1, 2, 3]
    assert [match.position for match in AnchorRule("en", published=True).match(anchors, words)] == [3]


def test_gate_values(clip):
    assert clip.score("anchor_gate", [TRUTH, "water", ""]) == pytest.approx([1, 0.05 + 0.95 / 3, 0.05])
    (gate,) = load_rewards(["anchor_gate"], clip.dataset)
    assert gate(["anything"], anchors=[[]]) == [1.0]
    assert gate.coverage(["anything"], anchors=[[]]) == [None]


def test_confusion_follows_place_and_ignores_unused_units(clip):
    in_use = np.isin(np.arange(clip.alphabet.unknown), clip.row["ppg"].argmax(axis=1))
    p, b, t = (clip.alphabet.sounds[unit] for unit in "pbt")
    row = confusion_by_place(clip.alphabet, in_use)[p]
    assert row[[b, t]] / row[p] == pytest.approx([0.4, 0.1])
    assert row[np.unique(clip.row["ppg"].argmax(axis=1))].sum() == pytest.approx(1)


def test_durations_follow_each_speaker(clip):
    unit, frames = clip.alphabet.sounds["m"], np.eye(len(clip.alphabet.units))
    quick, slow = (frames[([unit] + [0] * blanks) * 60] for blanks in (1, 7))
    durations = Durations.fit(
        clip.alphabet,
        [(name, clip.alphabet.hear(ppg, len(ppg) / 50)) for name, ppg in (("ann", quick), ("bo", slow))],
    )
    assert [durations.of(name)[unit] for name in ("ann", "bo", "new")] == pytest.approx([0.04, 0.16, 0.1])
    assert durations.of("bo")[clip.alphabet.sounds["p"]] == pytest.approx(0.16)


def test_a_table_overrides_fitted_durations(clip, tmp_path):
    table, (m, p, b) = tmp_path / "d.csv", (clip.alphabet.sounds[unit] for unit in "mpb")
    table.write_text("\ufeffFrom a model\r\nSpeaker;Phone;Seconds\r\n;m;0,3\r\n\r\nann;m;0,5\r\n;p;0.2\r\n")
    durations = Durations.fit(clip.alphabet, []).with_table(table, clip.alphabet, {"ann", "bo"})
    assert durations.of("ann")[[m, p, b]].tolist() == pytest.approx([0.5, 0.2, 0.08])
    assert durations.of("bo")[m] == 0.3
    assert clip.score("published", [TRUTH], durations=str(table)) != clip.score("published", [TRUTH])
    for row, cause in (("ann,m,80", "milliseconds"), ("ann,AH0,0.1", "none of"), ("al,m,0.1", "no speaker")):
        table.write_text(f"speaker,phone,seconds\n{row}")
        with pytest.raises(InputError, match=f"d.csv, line 2: .*{cause}"):
            clip.score("published", [TRUTH], durations=str(table))


@pytest.mark.parametrize(
    "option", [{"durations": "none"}, {"smoothing": False}, {"gate_weight": 0}, {"span_weight": 0}]
)
def test_each_ablation_changes_the_reward(clip, option):
    texts = ["please bring a cup to the garden window"]
    assert clip.score("published", texts, **option) != pytest.approx(clip.score("published", texts))


def test_published_reward_worked_out_by_hand(clip):
    """Without "window", the spans are "bring the" and all that follows "water"."""
    confusion = confusion_by_place(
        clip.alphabet, np.isin(np.arange(clip.alphabet.unknown), clip.row["ppg"].argmax(axis=1))
    )

    def span(said, written):
        ppg = tiny.clear_ppg(clip.alphabet, said.split())
        frames = np.exp(ppg[~np.isin(ppg.argmax(axis=1), [0, clip.alphabet.delimiter])]).astype(float)
        path = [unit for word in written.split() for unit in clip.alphabet.spell(word)]
        costs = -np.log(frames @ confusion[path].T + 1e-8)
        return -SoftDTW(costs, 0.1).compute() / sum(costs.shape)

    spans = span("bring the", "ring my"), span("to my garden window", "by me")
    expected = math.log(0.05 + 0.95 * 2 / 3) + np.mean(spans)
    assert clip.score("published", ["please ring my water by me"], durations="none") == pytest.approx(
        [expected], rel=1e-4
    )


def test_with_durations_both_sides_of_a_span_last_as_long_as_the_speech(clip):
    (reward,) = load_rewards(["published"], clip.dataset)
    row, sounds = clip.row, reward._sounds
    evidence = ClipEvidence([row["anchors"]], row["ppg"], row["duration"], "ann", reward.rule, sounds)
    frames, steps = cut_into_spans(TRUTH, evidence, reward.rule, sounds).spans[1].costs.shape
    units = len(clip.alphabet.spell("bring") + clip.alphabet.spell("the"))
    assert frames >= 3 * units and steps == pytest.approx(frames, rel=0.2)


def test_published_reward_has_its_known_hole(clip):
    truth, cheat = clip.score("published", [TRUTH, CHEATS["anchors only"]])
    assert cheat > truth


@pytest.mark.parametrize("cheat", CHEATS)
@pytest.mark.parametrize(
    "options", [{}, {"transcript_weight": 0}, {"transcript_weight": 0, "ctc_weight": 0}], ids=str
)
def test_default_reward_is_not_cheated(clip, cheat, options):
    truth, cheated = clip.score("default", [TRUTH, CHEATS[cheat]], **options)
    assert cheated < truth


@given(st.integers(0, 6), st.integers(1, 8), st.integers(1, 6), st.sampled_from([0, 6]))
def test_a_gap_costs_about_as_much_as_leaving_the_words_out(clip, first, count, repeats, weight):
    words = TRUTH.split()
    texts = [" ".join([*words[:first], *gap, *words[first + count :]]) for gap in ([], ["<ph>"] * repeats)]
    truth, left_out, abstained = clip.score("default", [TRUTH, *texts], transcript_weight=weight)
    assert truth - abstained > 0.9 * (truth - left_out) > 0


def test_consensus_favours_what_a_clips_own_samples_share(prepared):
    (reward,) = load_rewards(["consensus"], prepared, {"consensus": {"weight": 1}})
    texts = ["red cup", "Red cup.", "red cap", "bed (big) cap", "other"]
    assert reward(texts, [*"aaaa", "b"]) == pytest.approx([-4 / 8, -4 / 8, -4 / 8, -8 / 8, 0])


def test_a_near_sound_beats_a_far_one_even_without_anchors(clip):
    texts = [TRUTH.replace("my", word) for word in ("my", "by", "guy")]
    true, near, far = clip.score("default", texts, row={"anchors": []})
    assert true > near > far


def test_a_longer_loop_is_worse_even_past_the_clips_frames(clip):
    rewards = clip.score("default", ["water " * count for count in (10, 50, 100)], transcript_weight=0)
    assert np.isfinite(rewards).all() and rewards[0] > rewards[1] > rewards[2]


def test_a_looping_anchor_model_is_not_imitated(clip):
    row = {"anchors": [heard("no", 0.5, 0.1)] * 9}
    assert clip.score("default", [TRUTH], row) == clip.score("default", [TRUTH], row, transcript_weight=0)


@given(
    texts=st.lists(st.text(max_size=40), min_size=1, max_size=4),
    name=st.sampled_from(["default", "published"]),
)
def test_any_text_scores_finitely_and_as_it_would_alone(clip, texts, name):
    together = clip.score(name, texts)
    assert np.isfinite(together).all()
    assert together[-1] == pytest.approx(clip.score(name, texts[-1:])[0], rel=1e-5)


def test_evidence_from_another_model_is_refused(clip):
    with pytest.raises(InputError, match="other models"):
        clip.score("default", [TRUTH], row={"evidence_id": "other"})


def test_wer_reward_counts_bracketed_text(clip):
    assert clip.score("wer", ["red door (and more)"], row={"text": "Red door."}) == [-1.0]
    assert clip.score("wer", ["red door"], row={"text": None}) == [None]
