import json
import shutil
import subprocess
import sys
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import datasets
import numpy as np
import pytest
import soundfile
import tiny
from stored import assert_same_evidence, rows_of
from transformers import Wav2Vec2Model

from apgrpo_hf.corpora.records import Record
from apgrpo_hf.dataset import writing
from apgrpo_hf.dataset.reading import PreparedDataset, waveform
from apgrpo_hf.errors import InputError
from apgrpo_hf.evidence import whisperx
from apgrpo_hf.evidence.ppg import PosteriorModel
from apgrpo_hf.evidence.source import describe_source
from apgrpo_hf.preparation.anchor_report import count_anchors
from apgrpo_hf.spelling.inventory import MAX_COLUMNS


@pytest.fixture
def folder(tmp_path):
    return tiny.make_folder(tmp_path / "recordings", 6, transcribed=2)


@pytest.fixture
def clips_heard(monkeypatch):
    heard, run = [], PosteriorModel.__call__
    monkeypatch.setattr(
        PosteriorModel, "__call__", lambda self, clips: heard.extend(clips) or run(self, clips)
    )
    return heard


def test_datasets_opens_it(prepared):
    dataset = datasets.load_dataset(str(prepared))
    assert dataset.num_rows == {"train": 16, "validation": 4, "test": 4}
    row = dataset["train"][0]
    index = int(row["id"].removeprefix("clip"))
    assert row["text"] == tiny.sentence(index)
    assert waveform(row) == pytest.approx(tiny.sound(index, 0.8 + 0.1 * (index % 7)), abs=1e-4)
    assert np.exp(row["ppg"]).sum(axis=1) == pytest.approx(1, abs=0.01)
    assert len(row["ppg"]) == pytest.approx(50 * row["duration"], abs=2)
    assert set(row["anchors"][0]) == {"word", "start", "end", "asr_confidence", "ctc_confidence"}


def test_datasets_tells_two_folders_of_one_name_apart(apgrpo, tmp_path):
    for person, clips in (("a", 4), ("b", 5)):
        folder = tiny.make_folder(tmp_path / person / "in", clips)
        apgrpo("prepare", "folder", folder, tmp_path / person / "dataset", "--no-evidence")
        assert sum(datasets.load_dataset(str(tmp_path / person / "dataset")).num_rows.values()) == clips


def test_shards_hold_every_clip_once(apgrpo, tmp_path, monkeypatch):
    monkeypatch.setattr(writing, "_CLIPS_A_GROUP", 2)
    monkeypatch.setattr(writing, "_GROUPS_A_SHARD", 2)
    apgrpo("prepare", "folder", tiny.make_folder(tmp_path / "in", 15), tmp_path / "out", "--no-evidence")
    assert len(list((tmp_path / "out/data").glob("train-*"))) == 3
    assert (
        sum(datasets.load_dataset(str(tmp_path / "out")).num_rows.values())
        == len(rows_of(tmp_path / "out"))
        == 15
    )


@pytest.mark.parametrize(("units", "norm"), [(tiny.LETTERS, "group"), (tiny.PHONES, "layer")])
def test_evidence_does_not_depend_on_the_batch(apgrpo, tmp_path, folder, whisper, units, norm):
    models = ["--anchor-model", whisper, "--ctc-model", tiny.make_ctc(tmp_path / "ctc", units, norm)]
    for size in (1, 6):
        apgrpo("prepare", "folder", folder, tmp_path / f"{size}/out", *models, "--batch-size", size)
    assert_same_evidence(rows_of(tmp_path / "1/out"), rows_of(tmp_path / "6/out"))
    assert PreparedDataset.open(tmp_path / "1/out").evidence().phonemes == (units is tiny.PHONES)


KILLED_IN_THIRD_BATCH = """
import os, sys
from apgrpo_hf.cli import main
from apgrpo_hf.evidence.ppg import PosteriorModel
run, batches = PosteriorModel.__call__, iter([True, True, False])
PosteriorModel.__call__ = lambda self, clips: run(self, clips) if next(batches) else os._exit(9)
main(sys.argv[1:])
"""


def test_a_killed_run_goes_on_but_not_with_other_models(apgrpo, tmp_path, folder, models, clips_heard):
    command = ["prepare", "folder", folder, tmp_path / "out", *models, "--batch-size", "2"]
    assert (
        subprocess.run([sys.executable, "-c", KILLED_IN_THIRD_BATCH, *command], check=False).returncode == 9
    )
    with pytest.raises(InputError, match="not a finished dataset"):
        PreparedDataset.open(tmp_path / "out")
    shutil.copytree(tmp_path / "out", tmp_path / "other")

    apgrpo(*command)
    assert len(clips_heard) == 2
    apgrpo("prepare", "folder", folder, tmp_path / "apart/unbroken", *models)
    assert_same_evidence(rows_of(tmp_path / "out"), rows_of(tmp_path / "apart/unbroken"))

    clips_heard.clear()
    other = tiny.make_ctc(tmp_path / "ctc", seed=1)
    apgrpo("prepare", "folder", folder, tmp_path / "other", *models, "--ctc-model", other)
    assert len(clips_heard) == 6


def test_overwriting_reuses_only_what_is_unchanged(apgrpo, tmp_path, folder, whisper, clips_heard):
    ctc = tiny.make_ctc(tmp_path / "ctc")
    command = ["prepare", "folder", folder, tmp_path / "out", "--anchor-model", whisper, "--ctc-model", ctc]
    apgrpo(*command)
    before = rows_of(tmp_path / "out")
    (tmp_path / "out/notes.txt").write_text("mine")
    assert "not empty" in apgrpo(*command, status=2).err

    soundfile.write(folder / "clip00.wav", tiny.sound(99), 16_000)
    (folder / "clip05.txt").write_text("new words")
    apgrpo(*command, "--overwrite")
    after = rows_of(tmp_path / "out")
    assert len(clips_heard) == 6 + 1
    assert after["clip05"]["text"] == "new words"
    assert np.array_equal(after["clip05"]["ppg"], before["clip05"]["ppg"])

    tiny.make_ctc(Path(ctc), seed=1)
    apgrpo(*command, "--overwrite")
    assert len(clips_heard) == 7 + 6
    assert (tmp_path / "out/notes.txt").read_text() == "mine"


def test_bad_files_are_counted_by_reason(apgrpo, tmp_path, folder, no_weights):
    (folder / "empty.wav").touch()
    (folder / "words.mp3").write_text("not audio")
    (folder / "cut.wav").write_bytes((folder / "clip00.wav").read_bytes()[:9000])
    soundfile.write(folder / "frameless.wav", np.zeros(0), 16_000)
    soundfile.write(folder / "silent.wav", np.full(16_000, 0.1), 16_000)
    soundfile.write(folder / "nan.wav", np.full(16_000, np.nan), 16_000, subtype="FLOAT")
    (folder / "photo.jpg").touch()
    soundfile.write(folder / "click.wav", tiny.sound(0, 0.01), 16_000)
    (folder / "clip03.txt").write_text(" \n")
    printed = apgrpo("prepare", "folder", folder, tmp_path / "out", "--no-evidence")

    entries = map(json.loads, (tmp_path / "out/problems.jsonl").read_text().splitlines())
    assert {Path(entry["file"]).name: entry["reason"] for entry in entries} == {
        "empty.wav": "empty file",
        "frameless.wav": "empty file",
        "words.mp3": "not readable as audio",
        "cut.wav": "truncated or corrupt",
        "silent.wav": "silence",
        "nan.wav": "NaN or infinite samples",
        "photo.jpg": "not used by this reader",
        "click.wav": "shorter than 0.1 s",
        "clip03.wav": "blank transcript",
    }
    assert "2 skipped (empty file)" in printed.out and "nan.wav" in printed.err
    rows = rows_of(tmp_path / "out")
    assert len(rows) == 6 and rows["clip03"]["text"] is None


def test_duplicate_ids_are_refused(apgrpo, tmp_path, folder, models, no_weights):
    soundfile.write(folder / "clip01.flac", tiny.sound(50), 16_000)
    error = apgrpo("prepare", "folder", folder, tmp_path / "out", *models, status=2).err
    assert "clip01.flac" in error and "clip01.wav" in error and "duplicate id" in error


def test_a_copied_file_cannot_cross_splits(apgrpo, tmp_path, folder):
    shutil.copy(folder / "clip00.wav", folder / "copy.wav")
    apgrpo("prepare", "folder", folder, tmp_path / "out", "--no-evidence")
    assert rows_of(tmp_path / "out")["copy"]["take"] == "clip00"
    (folder / "metadata.csv").write_text("file_name,split\nclip00.wav,train\ncopy.wav,test\n")
    assert "same audio" in apgrpo("prepare", "folder", folder, tmp_path / "b", "--no-evidence", status=2).err


@pytest.mark.parametrize(
    ("language", "cause"), [("de", "does not cover"), ("fr", "does not know"), ("zh", "no spaces")]
)
def test_uncovered_languages_are_refused(apgrpo, tmp_path, folder, models, no_weights, language, cause):
    assert (
        cause
        in apgrpo("prepare", "folder", folder, tmp_path / "o", *models, "--language", language, status=2).err
    )


def test_models_of_the_wrong_kind_are_refused(apgrpo, tmp_path, folder, whisper, ctc, judge, no_weights):
    command = ["prepare", "folder", folder, tmp_path / "out"]
    assert "not a CTC" in apgrpo(*command, "--anchor-model", whisper, "--ctc-model", whisper, status=2).err
    assert "supported families" in apgrpo(*command, "--anchor-model", judge, "--ctc-model", ctc, status=2).err


def test_a_checkpoint_without_a_ctc_head_is_refused(whisper, tmp_path):
    name = tiny.make_ctc(tmp_path)
    Wav2Vec2Model.from_pretrained(name).save_pretrained(tmp_path / "bare")
    shutil.copy(tmp_path / "bare/model.safetensors", tmp_path)
    with pytest.raises(InputError, match="lacks the weights lm_head"):
        PosteriorModel(describe_source([whisper], name, "en"), "cpu")


def test_a_newer_format_is_refused(prepared, tmp_path):
    manifest = json.loads((prepared / "apgrpo.json").read_text())
    (tmp_path / "apgrpo.json").write_text(json.dumps(manifest | {"format_version": 99}))
    with pytest.raises(InputError, match="newer apgrpo-hf"):
        PreparedDataset.open(tmp_path)


def test_another_protocol_or_anchor_model_reuses_what_it_can(
    apgrpo, tmp_path, folder, whisper, models, clips_heard
):
    (folder / "metadata.csv").write_text(
        "file_name,speaker\n" + "".join(f"clip0{i}.wav,s{i % 3}\n" for i in range(6))
    )
    apgrpo("prepare", "folder", folder, tmp_path / "a", *models)
    held_out = [*models, "--protocol", "held-out-speakers", "--fold", "s1"]
    assert "Reusing the evidence of 6" in apgrpo("prepare", "folder", folder, tmp_path / "b", *held_out).err
    assert_same_evidence(rows_of(tmp_path / "a"), rows_of(tmp_path / "b"))
    other = ["--anchor-model", tiny.make_whisper(tmp_path / "whisper", seed=1), "--reuse", tmp_path / "a"]
    apgrpo("prepare", "folder", folder, tmp_path / "far/c", *models[2:], *other)
    assert len(clips_heard) == 6
    assert rows_of(tmp_path / "far/c")["clip00"]["anchors"] != rows_of(tmp_path / "a")["clip00"]["anchors"]


def test_a_multilingual_model_is_stored_as_the_languages_phones(apgrpo, tmp_path, folder, whisper):
    units = [*tiny.PHONES, *(f"a{number}" for number in range(392 - len(tiny.PHONES)))]
    ctc = tiny.make_ctc(tmp_path / "ctc", units, "layer")
    apgrpo("prepare", "folder", folder, tmp_path / "out", "--anchor-model", whisper, "--ctc-model", ctc)
    source, row = PreparedDataset.open(tmp_path / "out").evidence(), rows_of(tmp_path / "out")["clip00"]
    assert {"ɑːɹ", "ɡ", "tʃ"} <= set(source.units) and not {"ʁ", "a1", "<unk>"} & set(source.units)
    (whole,) = PosteriorModel(replace(source, columns=None), "cpu")([waveform(row)])
    assert np.exp(row["ppg"]).sum(axis=1) == pytest.approx(1, abs=0.01)
    assert row["ppg"][:, 0] == pytest.approx(whole[:, 0], abs=0.02)
    p, b = (source.units.index(phone) for phone in "pb")
    assert row["ppg"][:, p] - row["ppg"][:, b] == pytest.approx(
        whole[:, units.index("p")] - whole[:, units.index("b")], abs=0.03
    )
    # Even the widest inventory leaves 500 bytes a second for anchors within a quarter of 16-bit audio.
    assert len(row["ppg"]) / row["duration"] * MAX_COLUMNS * 2 + 500 <= 2 * 16_000 / 4


def test_anchor_precision_is_counted_by_speaker():
    def heard(text):
        return [
            {"word": w, "start": 0, "end": 1, "asr_confidence": 0.9, "ctc_confidence": 0.9}
            for w in text.split()
        ]

    untimed = {"word": "door", "start": None, "end": None, "asr_confidence": 1, "ctc_confidence": None}
    clips = [
        (Record("1", "1", "ann", Path(), "The colour red"), heard("color bed")),
        (Record("2", "2", "ann", Path()), heard("three more words")),
        (Record("3", "3", "bo", Path(), "door"), [untimed]),
    ]
    assert count_anchors(clips, "en") == {
        "ann": {"clips": 2, "clips_without": 0, "anchors": 5, "checked": 2, "right": 1, "untimed_words": 0},
        "bo": {"clips": 1, "clips_without": 1, "anchors": 0, "checked": 0, "right": 0, "untimed_words": 1},
    }


def test_whisperx_must_be_installed_first(apgrpo, tmp_path, folder, models, monkeypatch, no_weights):
    monkeypatch.setenv("APGRPO_WHISPERX", str(tmp_path / "nowhere"))
    command = ["prepare", "folder", folder, tmp_path / "out", *models, "--aligner", "whisperx"]
    assert "apgrpo install-whisperx" in apgrpo(*command, status=2).err


def test_whisperx_is_installed_by_a_python_that_it_supports(apgrpo, tmp_path, monkeypatch):
    monkeypatch.setenv("APGRPO_WHISPERX", str(tmp_path / "whisperx"))
    monkeypatch.setenv("PATH", str(tmp_path))
    assert "none is on the path" in apgrpo("install-whisperx", status=2).err
    assert "is not one" in apgrpo("install-whisperx", "--python", sys.executable, status=2).err
    programs = {
        "python3.13": "exit 127",
        "python3.12": '[ "$1" = -I ] && echo 3.12 || { echo "$@" > "$0.asked"; exit 1; }',
    }
    for name, line in programs.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{line}\n")
        (tmp_path / name).chmod(0o700)
    assert "Could not make the environment" in apgrpo("install-whisperx", status=2).err
    assert (tmp_path / "python3.12.asked").read_text() == f"-m venv {tmp_path / 'whisperx'}\n"


@pytest.mark.skipif(not whisperx.environment().exists(), reason="needs `apgrpo install-whisperx`")
def test_real_whisperx_times_words_or_leaves_them_without(ctc):
    with closing(whisperx.WhisperXAligner(ctc, "en")) as align:
        first, note, number = align([("Open,", 0.9), ("♪", 0.8), ("25.", 0.7)], tiny.sound(0, 2))
        too_many = align([("window", 0.9)] * 50, tiny.sound(0, 0.5))
    assert 0 <= first["start"] < first["end"] <= number["start"] < number["end"] <= 2.05
    assert {word["start"] for word in (note, *too_many)} == {None}
