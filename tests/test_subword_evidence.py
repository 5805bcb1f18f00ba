"""Sub-word CTC models as evidence, and several anchor models on one dataset."""

import json

import numpy as np
import pytest
import tiny
import tiny_ctc
from datasets import load_dataset
from hypothesis import given
from hypothesis import strategies as st
from stored import assert_same_evidence, read_json, rows_of

from apgrpo_hf import SpeechGRPOConfig, SpeechGRPOTrainer, load_rewards
from apgrpo_hf.audio import decoding
from apgrpo_hf.dataset.columns import anchor_transcript
from apgrpo_hf.dataset.reading import waveform
from apgrpo_hf.evidence.jobs import HearWords
from apgrpo_hf.metrics.anchors import agreed_words
from apgrpo_hf.policies.ctc.vocabulary import read_speller
from apgrpo_hf.spelling.subwords import KEPT_UNITS
from apgrpo_hf.spelling.words import spoken_words

TOKENIZER = tiny_ctc.make_tokenizer(["bed", "Red", ","])
SPELLER = read_speller(TOKENIZER, {"vocab_size": len(TOKENIZER)}, "en")


def frames(*rows):
    """A stored PPG, from each frame's units with their probabilities."""
    probabilities = np.full((len(rows), len(TOKENIZER)), 1e-9)
    for frame, row in enumerate(rows):
        probabilities[frame, TOKENIZER.convert_tokens_to_ids(list(row))] = list(row.values())
    return SPELLER.pack(np.log(probabilities))


@given(st.integers(0, 999), st.sampled_from([1, 8]))
def test_the_likeliest_units_are_kept_and_the_rest_share_what_is_left(seed, spread):
    tokenizer = tiny_ctc.make_tokenizer()
    speller = read_speller(tokenizer, {"vocab_size": len(tokenizer)}, "en")
    logits = spread * np.random.default_rng(seed).normal(size=(5, len(tokenizer)))
    log_probs = logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)
    stored = speller.pack(log_probs)
    restored, kept = speller.emissions(stored)[:, :-1], np.argsort(-log_probs)[:, :KEPT_UNITS]
    assert stored.shape == (5, 2 * KEPT_UNITS + 1) and np.exp(restored).sum(1) == pytest.approx(1, abs=0.01)
    assert np.take_along_axis(restored, kept, 1) == pytest.approx(
        np.take_along_axis(log_probs, kept, 1), abs=0.02
    )


@given(st.text(max_size=30))
def test_no_word_is_free_and_plain_words_are_spelt_as_the_tokenizer_does(text):
    assert all(len(SPELLER.labels([word])) for word in spoken_words(text))
    assert SPELLER.labels(["the", "wader", "café"]).tolist() == TOKENIZER.encode("the wader cafe")


def test_a_sub_word_is_heard_as_its_letters_with_its_rivals():
    sounds = SPELLER.hear(frames({"<pad>": 1}, *[{"▁red": 0.7, "▁bed": 0.3}] * 2, {"<pad>": 1}), 0.32)
    letters, probabilities = SPELLER.alphabet.sounds, np.exp(sounds.log_probs)
    assert probabilities[:, [letters[each] for each in "rbed"]] == pytest.approx(
        np.array([[0.7, 0.3, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]]), abs=0.01
    )
    assert sounds.times == pytest.approx([0.12] * 3) and (
        sounds.holds * sounds.step_seconds
    ) == pytest.approx([0.08] * 3)


def test_case_and_punctuation_are_no_evidence():
    emissions = np.exp(SPELLER.emissions(frames({"▁Red": 0.6, "▁red": 0.4}, {",": 1})))
    assert [emissions[0, TOKENIZER.encode("red")[0]], emissions[1, SPELLER.blank]] == pytest.approx(
        [1, 1], abs=0.01
    )


@pytest.mark.parametrize(
    "options",
    [{}, {"transcript_weight": 0}, {"transcript_weight": 0, "ctc_weight": 0}, {"durations": "fitted"}],
    ids=str,
)
def test_the_reward_prefers_what_was_said_to_every_cheat(tones, options):
    (reward,) = load_rewards(["default"], tones, {"default": options})
    heard = [(row, anchor_transcript(row["anchors"])) for row in rows_of(tones).values()]
    heard_right = [(row, said) for row, said in heard if said == row["text"].lower().strip(".")]
    assert len(heard_right) > 25
    for row, said in heard_right:
        first, *rest = said.split()
        other = "open" if first != "open" else "red"
        cheats = [
            "",
            first,
            f"{said} {said}",
            f"{said} the",
            f"{said} [the]",
            f"{said} 谢谢",
            " ".join([other, *rest]),
            "red " * 60,
        ]
        truth, *cheated = reward([said, *cheats], **{name: [value] * 9 for name, value in row.items()})
        assert np.isfinite(cheated).all() and truth > max(cheated)


def test_the_words_read_from_the_ppg_are_the_models_own(tones, listener):
    row = next(iter(rows_of(tones).values()))
    (words,) = HearWords(listener, "en")([decoding.to_flac(waveform(row))])
    assert [
        (each["word"], pytest.approx(each["asr_confidence"], abs=1e-3)) for each in row["anchors"]
    ] == words


def test_the_likelihood_goes_by_seconds_and_not_by_frames(tones):
    (reward,), row = load_rewards(["default"], tones), next(iter(rows_of(tones).values()))
    blank = np.full_like(row["ppg"][:1], -60)
    blank[0, :KEPT_UNITS], blank[0, KEPT_UNITS] = (
        len(tiny_ctc.make_tokenizer()) - 1 - np.arange(KEPT_UNITS),
        0,
    )
    finer = np.concatenate([row["ppg"], blank.repeat(3 * len(row["ppg"]), 0)])
    coarse, fine = (
        reward.parts(["water water"], **{name: [value] for name, value in (row | {"ppg": ppg}).items()})[0][
            "ctc"
        ]
        for ppg in (row["ppg"], finer)
    )
    assert coarse < 0 and fine == pytest.approx(coarse, rel=1e-4)


def test_an_anchor_needs_every_model_to_hear_it_at_that_time():
    def heard(*words):
        return [
            {"word": w, "start": at, "end": at + 1, "asr_confidence": c, "ctc_confidence": 1}
            for w, at, c in words
        ]

    first = heard(("Red,", 0, 0.99), ("cup", 1, 0.99), ("21", 2, 0.9), ("open", 5, 0.99))
    second = heard(("red", 0.2, 0.95), ("cap", 1, 1), ("twenty", 2, 1), ("one", 2.5, 1), ("open", 7, 1))
    assert [each["asr_confidence"] for each in agreed_words(first, [second], "en")] == [0.95, 0, 0.9, 0]


@pytest.fixture(scope="module")
def several(tones, listener, whisper, tmp_path_factory):
    from apgrpo_hf.cli import main

    folder = tmp_path_factory.mktemp("several") / "dataset"
    models = ["--anchor-model", listener, "--anchor-model", whisper, "--ctc-model", listener]
    assert main(["prepare", "folder", str(tones.parent / "in"), str(folder), *models]) == 0
    return folder


def test_several_anchor_models_are_stored_raw_and_each_is_reused(
    apgrpo, several, tones, listener, whisper, tmp_path, no_weights
):
    assert_same_evidence(rows_of(several), rows_of(tones))
    swapped = ["--anchor-model", whisper, "--anchor-model", listener, "--ctc-model", listener]
    apgrpo("prepare", "folder", tones.parent / "in", tmp_path / "out", *swapped, "--reuse", several)
    for name, row in rows_of(tmp_path / "out").items():
        assert [row["anchors"]] == rows_of(several)[name]["other_anchors"] != row["other_anchors"]
    assert str(several.parents[1]) not in load_dataset(str(several))["test"].features["evidence_id"].id


def test_each_anchor_model_is_in_the_report(apgrpo, several, listener, whisper, tmp_path):
    printed = apgrpo("evaluate", listener, several, tmp_path).out
    metrics = read_json(tmp_path / "metrics.json")
    assert metrics["anchor_model"]["wer"] == 0 < metrics["anchor_model_2"]["wer"] and whisper in printed
    assert "Anchor model 2" in (tmp_path / "report.html").read_text()


def test_words_that_one_model_denies_do_not_gate(apgrpo, several, tones, tmp_path):
    (tmp_path / "c.jsonl").write_text(json.dumps({"id": "train/0", "text": "kettle"}))
    alone, agreed = (json.loads(apgrpo("score", data, tmp_path / "c.jsonl").out) for data in (tones, several))
    assert alone["missed_anchors"] and alone["parts"]["log_gate"] < -2
    assert not agreed["missed_anchors"] and agreed["parts"]["log_gate"] == 0


@pytest.mark.parametrize(("model", "expected"), [("parakeet", -4.5), ("listener", -6), ("whisper", -3)])
@pytest.mark.parametrize("is_by_folder", [True, False])
def test_agreeing_with_its_own_transcript_earns_a_model_nothing(
    model, expected, is_by_folder, several, request, tmp_path
):
    def heard(text):
        return [
            {"word": w, "start": 0, "end": 1, "asr_confidence": 1, "ctc_confidence": 1} for w in text.split()
        ]

    data = several if is_by_folder else load_dataset(str(several))["train"]
    trainer = SpeechGRPOTrainer(
        request.getfixturevalue(model), "default", SpeechGRPOConfig(output_dir=str(tmp_path)), data
    )
    row = trainer.train_dataset[0] | {"anchors": heard("red open"), "other_anchors": [heard(tiny.WORDS[0])]}
    assert (
        trainer.rewards._funcs[0].parts(["red"], **{k: [v] for k, v in row.items()})[0]["anchor_transcript"]
        == expected
    )
