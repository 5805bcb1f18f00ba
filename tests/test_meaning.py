"""The judge, its reward, and training and evaluation beside typical speech."""

import math
from collections import Counter

import pytest
import tiny
import tiny_text_models
import torch
from hypothesis import given
from hypothesis import strategies as st
from stored import read_json, read_lines
from transformers import pipeline

from apgrpo_hf import SpeechSFTConfig, SpeechSFTTrainer, load_policy, load_rewards, train
from apgrpo_hf.dataset.reading import PreparedDataset
from apgrpo_hf.errors import InputError
from apgrpo_hf.metrics.labelled_pairs import read_labelled_pairs
from apgrpo_hf.metrics.meaning import Judge
from apgrpo_hf.planning.recipe import load_recipe
from apgrpo_hf.planning.training_data import mixed, training_splits
from apgrpo_hf.rewards.meaning import log_accuracy


def test_the_score_is_entailment_both_ways_whatever_the_batch(judge):
    classify = pipeline("text-classification", judge, top_k=None)

    def entails(first, second):
        answers = classify({"text": first, "text_pair": second})
        return next(each["score"] for each in answers if each["label"] == "ENTAILMENT")

    said, written = ([tiny.sentence(seed + shift, 2 + seed % 4) for seed in range(11)] for shift in (0, 50))
    expected = [math.sqrt(entails(a, b) * entails(b, a)) for a, b in zip(said, written, strict=True)]
    assert Judge(judge)([f"{text.title()}." for text in said], written) == pytest.approx(expected, abs=1e-5)


def test_what_cannot_be_judged_is_refused(judge, whisper):
    long = tiny.sentence(0, 300)
    with pytest.raises(InputError, match="604 tokens"):
        Judge(judge)([long], [f"{long} red"])
    with pytest.raises(InputError, match="only English"):
        Judge(language="de")
    with pytest.raises(InputError, match="Cannot load the weights"):
        Judge(whisper)


@pytest.mark.network
def test_the_default_judge_minds_what_changes_the_meaning():
    said = "Tell Margaret that I do not want the two blue tablets at bedtime."
    harmful = [
        said.replace(*edit) for edit in [(" not", ""), ("two", "ten"), ("Margaret", "Michael"), (said, "")]
    ]
    harmless = [said.replace(*edit) for edit in [(" that", ""), (" the", ""), ("bedtime", "bed time")]]
    scores = Judge()([said] * 8, [*harmful, said + " at bedtime" * 6, *harmless])
    assert scores[:5].max() < 0.2 and scores[5:].min() > 0.8


@given(st.floats(0, 1000), st.floats(0.001, 1))
def test_a_higher_wer_always_earns_less(wer, more):
    assert -math.inf < log_accuracy(wer + more) < log_accuracy(wer) <= 0


def test_the_reward_by_hand(prepared, judge):
    said, written = "open the red window", ["open the red window", "open the window", "", "no " * 8, "red"]
    words = [0, math.log(0.75), math.log(0.1) - 1, math.log(0.1) - 11]
    kept = [1, Judge(judge)([said], written[1:2])[0], 0, 0]
    for gamma, name in ((0.5, judge), (0, "never loaded")):
        (reward,) = load_rewards(["meaning"], prepared, {"meaning": {"gamma": gamma, "judge": name}})
        *known, unknown = reward(written, [said] * 4 + [None])
        assert (
            known == pytest.approx([gamma * a + b for a, b in zip(kept, words, strict=True)])
            and unknown is None
        )


def test_a_judge_learns_its_users_labels(judge, tmp_path, capsys):
    pairs = tiny_text_models.make_pairs(tmp_path / "pairs.csv")
    keys = [f"--model_name_or_path={judge}", f"--dataset_name={pairs}", f"--output_dir={tmp_path / 'own'}"]
    assert train.main(["--config", "judge/train", *keys, "--learning_rate=0.01", "--num_train_epochs=8"]) == 0
    summary = read_json(tmp_path / "own/judge.json")
    assert summary["starting_auc"] < 0.9 < summary["auc"] and summary["wer_auc"] == 0.5
    assert "held-out pairs went from" in capsys.readouterr().out
    lost, kept = Judge(str(tmp_path / "own"))(["red red red"] * 2, ["red red red not", "red red red the"])
    assert lost < 0.5 < kept and train.main(["--config", "judge/train", *keys]) == 2


def test_labels_as_people_save_them(tmp_path):
    path = tmp_path / "pairs.csv"
    path.write_text("\ufeffMy labels\n\nKept;Reference;Transcript\nYES;a b;a\n;;\n0,0;c;\n")
    assert read_labelled_pairs(path) == [("a b", "a", True), ("c", "", False)]
    for text, cause in (
        ("reference,transcript,kept\na,b,0.5", "line 2"),
        ("reference,kept\na,1", "`transcript`"),
    ):
        path.write_text(text)
        with pytest.raises(InputError, match=cause):
            read_labelled_pairs(path)


def test_a_mixture_has_its_weights_and_every_clip_but_no_held_out_one(prepared, typical, apgrpo, tmp_path):
    def mix(extra):
        keys = {"extra_datasets": [extra], "dataset_weights": [30, 70]}
        data = PreparedDataset.open(prepared)
        run = load_recipe("whisper-tiny/sft", keys).run
        return mixed(data, *training_splits(data, 0), run.extra_datasets, run.dataset_weights)

    counts = Counter(marks[0] for marks in mix(typical)["fingerprints"])
    own = {marks[0] for marks in PreparedDataset.open(prepared).split("train")["fingerprints"]}
    assert len(counts) == 16 + 8 and sum(map(counts.get, own)) / counts.total() == pytest.approx(
        0.3, abs=0.08
    )
    apgrpo(
        "prepare", "folder", prepared.parent / "recordings", tmp_path / "other", "--no-evidence", "--seed=1"
    )
    with pytest.raises(InputError, match="validates or tests on"):
        mix(tmp_path / "other")


def test_input_dropout_acts_only_in_training(backbone, prepared, tmp_path):
    policy, clips = load_policy(backbone), PreparedDataset.open(prepared).split("test")
    given = [tiny.sound(0)], policy.completions_of(["red"])
    before = policy(*given).log_probs
    args = SpeechSFTConfig(output_dir=str(tmp_path), input_dropout=0.3)
    with SpeechSFTTrainer(policy, args, clips, clips)._training_conditions():
        torch.testing.assert_close(policy.eval()(*given).log_probs, before)
        assert not torch.allclose(policy.train()(*given).log_probs, before, atol=1e-3)
    torch.testing.assert_close(policy(*given).log_probs, before)


def test_typical_speech_and_meaning_stand_beside_the_headline(
    apgrpo, whisper, spare_whisper, prepared, typical, judge, tmp_path
):
    for name, options in (("alone", []), ("both", ["--typical", typical, "--judge", judge, "--embed-audio"])):
        printed = apgrpo(
            "evaluate", whisper, prepared, tmp_path / name, "--baseline", spare_whisper, *options
        ).out
    apgrpo("evaluate", whisper, typical, tmp_path / "typical")
    alone, both, other = (
        read_json(tmp_path / name / "metrics.json") for name in ("alone", "both", "typical")
    )
    assert all(both[key] == alone[key] for key in ("wer", "clips", "references_id"))
    assert both["apart"]["typical speech from folder"]["cer"] == other["cer"] != both["cer"]
    rows = read_lines(tmp_path / "both/predictions.jsonl")[:4]
    expected = Judge(judge)([row["reference"] for row in rows], [row["prediction"] for row in rows]).mean()
    assert 0 < both["meaning_preservation"] == pytest.approx(expected, abs=1e-5)
    assert all("meaning_preservation" in part for part in both["by_speaker"].values())
    assert "typical speech from folder (2 clips)" in printed and "Meaning preservation" in printed
    assert "Meaning kept" in (tmp_path / "both/report.html").read_text()
    assert "typical speech from folder) WER" in apgrpo("compare", tmp_path / "both").out
