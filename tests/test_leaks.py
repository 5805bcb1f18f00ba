import shutil

import numpy as np
import pytest
import tiny
import trees
from stored import read_json, rows_of

from apgrpo_hf import train
from apgrpo_hf.corpora.pseudo_sentences import _trim
from apgrpo_hf.dataset.reading import PreparedDataset
from apgrpo_hf.planning.training_data import training_splits


@pytest.fixture
def torgo(tmp_path):
    return trees.torgo(tmp_path / "TORGO")


def test_a_take_in_two_splits_is_refused(apgrpo, tmp_path):
    folder = tiny.make_folder(tmp_path / "in", 2)
    (folder / "metadata.csv").write_text("file_name,take,split\nclip00.wav,one,train\nclip01.wav,one,test\n")
    error = apgrpo("prepare", "folder", folder, tmp_path / "out", "--no-evidence", status=2).err
    assert "clip00.wav (train)" in error and "clip01.wav (test) are one take" in error


def test_test_audio_filed_under_another_speaker_is_not_trained_on(apgrpo, torgo, tmp_path):
    shutil.copy(torgo / "F/F01/Session1/wav_headMic/0001.wav", torgo / "M/M03/Session2/wav_headMic/0001.wav")
    assert (
        "1 skipped (the same audio as a held-out clip)"
        in apgrpo("prepare", "torgo", torgo, tmp_path / "out", "--no-evidence").out
    )
    assert "M03/Session2/0001-head" not in rows_of(tmp_path / "out")


def test_a_model_is_known_to_have_seen_a_take_through_another_microphone(
    apgrpo, torgo, whisper, ctc, tmp_path, monkeypatch
):
    monkeypatch.setattr(
        "apgrpo_hf.training.selection.Selection.best", property(lambda self: self.history[-1])
    )
    apgrpo("prepare", "torgo", torgo, tmp_path / "head", "--no-evidence", "--microphones", "head")
    keys = {
        "model_name_or_path": whisper,
        "dataset_name": tmp_path / "head",
        "output_dir": tmp_path / "run",
        "max_steps": 1,
    }
    assert (
        train.main(["--config", "whisper-tiny/sft", *(f"--{key}={value}" for key, value in keys.items())])
        == 0
    )

    options = [
        "--microphones",
        "array",
        "--fold",
        "M01",
        "--anchor-model",
        tmp_path / "run",
        "--ctc-model",
        ctc,
    ]
    assert (
        "anchor model was trained on 10 test clips"
        in apgrpo("prepare", "torgo", torgo, tmp_path / "array", *options).err
    )
    command = ["evaluate", tmp_path / "run", "--baseline", whisper]
    printed = apgrpo(*command, tmp_path / "array", tmp_path / "seen").out
    assert "The model was trained on 10 of these clips" in printed and "baseline was" not in printed
    assert "trained on" not in apgrpo(*command, tmp_path / "head", tmp_path / "unseen").out


def test_another_cut_of_one_recording_shares_fingerprints(apgrpo, tmp_path):
    marks = []
    for name, turns in (("a", "PAR,0,4000\nPAR,4000,9000"), ("b", "PAR,1000,3500")):
        trees.write(tmp_path / name, {"adrso001.wav": 9, "adrso001.csv": f"speaker,begin,end\n{turns}"})
        apgrpo("prepare", "adresso", tmp_path / name, tmp_path / f"out-{name}", "--no-evidence")
        marks += [set(row["fingerprints"]) for row in rows_of(tmp_path / f"out-{name}").values()]
    first, second, within_first = marks
    assert first & within_first and not second & (first | within_first)


def test_folds_pool_by_speaker(apgrpo, torgo, whisper, tmp_path):
    folds = [tmp_path / f"result-{speaker}" for speaker in ("F04", "M03")]
    for fold in folds:
        apgrpo(
            "prepare",
            "torgo",
            torgo,
            tmp_path / "data",
            "--no-evidence",
            "--fold",
            fold.name[-3:],
            "--overwrite",
        )
        apgrpo("evaluate", whisper, tmp_path / "data", fold)
    apgrpo("pool", *folds, "--output", tmp_path / "pooled")
    pooled, *own = (read_json(folder / "metrics.json") for folder in (tmp_path / "pooled", *folds))
    assert pooled["wer"] == pytest.approx(
        np.average([m["wer"] for m in own], weights=[m["reference_words"] for m in own])
    )
    assert [part["wer"] for part in pooled["by_speaker"].values()] == [m["wer"] for m in own]
    assert {kind: part["clips"] for kind, part in pooled["by_kind"].items()} == {"sentence": 3, "word": 27}
    assert "count twice" in apgrpo("pool", folds[0], folds[0], "--output", tmp_path / "twice", status=2).err


def test_pseudo_sentences_stay_within_a_speaker_and_a_split(apgrpo, whisper, tmp_path):
    source = trees.uaspeech(tmp_path / "in", old=True)
    for name, seed in (("a", 0), ("again", 0), ("other", 1)):
        apgrpo(
            "prepare",
            "uaspeech",
            source,
            tmp_path / name,
            "--no-evidence",
            "--pseudo-sentences",
            "--seed",
            seed,
        )
    ids = [read_json(tmp_path / name / "apgrpo.json")["content_id"] for name in ("a", "again", "other")]
    assert ids[0] == ids[1] != ids[2]

    dataset = PreparedDataset.open(tmp_path / "a")
    for split in ("train", "test"):
        words = {row["fingerprints"][0]: row for row in dataset.split(split) if row["kind"] == "word"}
        sentences = [row for row in dataset.split(split) if row["kind"] == "pseudo-sentence"]
        assert sentences
        for row in sentences:
            parts = [words[mark] for mark in row["fingerprints"][::2]]
            assert [part["text"] for part in parts] == row["text"].split()
            assert {part["speaker"] for part in parts} == {row["speaker"]}
    assert set(training_splits(dataset, 0)[0]["kind"]) == {"word"}

    apgrpo("evaluate", whisper, tmp_path / "a", tmp_path / "result")
    metrics = read_json(tmp_path / "result/metrics.json")
    assert (metrics["population"], metrics["clips"], list(metrics["by_speaker"])) == (
        "natural speech",
        8,
        ["F02", "M05"],
    )
    assert list(metrics["apart"]) == [
        "pseudo-sentences",
        "natural speech of control speakers",
        "pseudo-sentences of control speakers",
    ]


def test_a_words_long_silences_are_trimmed():
    hiss = np.random.default_rng(0).normal(0, 0.002, 32_000)
    assert len(_trim(np.concatenate([hiss, tiny.sound(0, 0.5), hiss]))) / 16_000 == pytest.approx(
        0.82, abs=0.06
    )
