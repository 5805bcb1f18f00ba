"""We remove only what we wrote, write one at a time, leave nothing elsewhere, and fail early by name."""

import errno
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import tiny
import tiny_ctc
from filelock import FileLock
from stored import read_json
from transformers import PreTrainedModel
from transformers.utils import cached_file

from apgrpo_hf import SpeechSFTConfig, train
from apgrpo_hf.dataset import writing
from apgrpo_hf.dataset.reading import PreparedDataset
from apgrpo_hf.errors import InputError
from apgrpo_hf.evidence import source
from apgrpo_hf.training.sft import SpeechSFTTrainer
from apgrpo_hf.workflows import adapt

SFT = ["--config", "parakeet/sft", "--max_steps", "2", "--save_steps", "1", "--eval_steps", "1"]
SFT += ["--eval_strategy", "steps", "--save_strategy", "steps"]


def fine_tune(model, dataset, output, *keys):
    paths = {"model_name_or_path": model, "dataset_name": dataset, "output_dir": output}
    return train.main([*SFT, *(f"--{key}={path}" for key, path in paths.items()), *keys])


def plant(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("mine")
    return lambda: all((folder / name).read_text() == "mine" for name in names)


def interrupt(*arguments, **options):
    raise KeyboardInterrupt


@pytest.fixture(scope="module")
def adapter(parakeet, tones, tmp_path_factory):
    folder = tmp_path_factory.mktemp("adapter")
    assert fine_tune(parakeet, tones, folder) == 0
    return folder


@pytest.mark.parametrize("flag", [[], ["--overwrite"]])
@pytest.mark.parametrize("name", ["README.md", "data/train-00000-of-00001.parquet"])
def test_prepare_replaces_no_file_of_the_users(apgrpo, tmp_path, name, flag):
    is_intact = plant(tmp_path / "out", name)
    command = ["prepare", "folder", tiny.make_folder(tmp_path / "in", 4), tmp_path / "out", "--no-evidence"]
    for _ in range(2):
        assert str(tmp_path / "out") in apgrpo(*command, *flag, status=2).err
    assert is_intact()


def test_training_keeps_a_checkpoint_that_it_did_not_write(parakeet, tones, tmp_path, capsys):
    is_intact = plant(tmp_path, "checkpoint-5000/model.safetensors")
    assert fine_tune(parakeet, tones, tmp_path, "--overwrite_output_dir") == 2
    assert is_intact() and "checkpoint-5000" in capsys.readouterr().err


def test_the_demo_keeps_the_users_recordings(apgrpo, tmp_path, no_weights):
    is_intact = plant(tmp_path, "README.md", "recordings/0.wav")
    assert "in the way" in apgrpo("demo", tmp_path, "--overwrite", status=2).err
    assert is_intact()


def test_an_adapters_base_is_neither_overwritten_nor_silently_changed(apgrpo, tones, tmp_path, capsys):
    base, clip = tiny_ctc.make_model(tmp_path / "base"), tones.parent / "in/test/29.wav"
    assert fine_tune(base, tones, tmp_path / "adapter") == 0
    assert fine_tune(tmp_path / "adapter", tones, base, "--overwrite_output_dir") == 2
    assert base in capsys.readouterr().err
    apgrpo("transcribe", tmp_path / "adapter", clip)
    tiny_ctc.make_model(tmp_path / "base", seed=1)
    assert "other weights" in apgrpo("transcribe", tmp_path / "adapter", clip, status=2).err


def test_a_run_stopped_while_overwriting_goes_on(parakeet, tones, adapter, tmp_path, monkeypatch):
    output, steps, step = shutil.copytree(adapter, tmp_path / "run"), [], SpeechSFTTrainer.training_step

    def counted(self, *arguments, **options):
        steps.append(self.state.global_step)
        return interrupt() if steps == [0, 1] else step(self, *arguments, **options)

    monkeypatch.setattr(SpeechSFTTrainer, "training_step", counted)
    assert [fine_tune(parakeet, tones, output, "--overwrite_output_dir") for _ in range(2)] == [130, 0]
    assert steps == [0, 1, 1]


def test_a_stopped_adaptation_goes_on_by_any_path_and_only_for_its_own_recordings(
    apgrpo, listener, tones, tmp_path, monkeypatch
):
    monkeypatch.chdir(tones.parent)
    options = ["--model", listener, "--anchor-model", listener, "--ctc-model", listener, "--max-steps", 1]
    with monkeypatch.context() as patch:
        patch.setattr(adapt, "Contest", interrupt)
        apgrpo("adapt", "in", tmp_path / "out", *options, status=130)
    other = tiny.make_folder(tmp_path / "other", 14)
    assert "stopped run" in apgrpo("adapt", other, tmp_path / "out", *options, status=2).err
    monkeypatch.setattr(adapt, "train", interrupt)
    apgrpo("adapt", tones.parent / "in", tmp_path / "out", *options)


def test_a_second_writer_is_refused(apgrpo, listener, tones, tmp_path, no_weights):
    with FileLock(tmp_path / ".apgrpo-lock"):
        for command in (
            ["adapt", tones.parent / "in", tmp_path, "--model", listener],
            ["prepare", "folder", tones.parent / "in", tmp_path],
            ["evaluate", listener, tones, tmp_path],
        ):
            assert "Another command is writing" in apgrpo(*command, "--overwrite", status=2).err


def test_nothing_is_left_outside_the_output_which_only_its_owner_reads(listener, tones, tmp_path):
    (elsewhere := tmp_path / "home").mkdir()
    places = dict.fromkeys(
        ("HOME", "TMPDIR", "HF_HOME", "HF_DATASETS_CACHE", "XDG_CACHE_HOME"), str(elsewhere)
    )
    options = ["--model", listener, "--anchor-model", listener, "--ctc-model", listener, "--max-steps", "1"]
    command = [Path(sys.executable).with_name("apgrpo"), "adapt", tones.parent / "in", tmp_path / "out"]
    done = subprocess.run([*command, *options], env=os.environ | places, cwd=elsewhere, capture_output=True)
    assert done.returncode == 0 and b"leaked" not in done.stderr, done.stderr.decode()
    left = [path for path in elsewhere.rglob("*") if path.is_file() and path.stat().st_size]
    assert not [path for path in left if b"fLaC" in path.read_bytes() or b"water" in path.read_bytes()]
    assert (tmp_path / "out").stat().st_mode & 0o077 == 0


def test_a_dataset_with_missing_shards_is_refused(apgrpo, tmp_path, monkeypatch):
    monkeypatch.setattr(writing, "_CLIPS_A_GROUP", 2)
    monkeypatch.setattr(writing, "_GROUPS_A_SHARD", 1)
    apgrpo(
        "prepare",
        "folder",
        tiny.make_folder(tmp_path / "in/test", 8).parent,
        tmp_path / "out",
        "--no-evidence",
    )
    for shard in sorted((tmp_path / "out/data").iterdir())[1:]:
        shard.unlink()
    with pytest.raises(InputError, match="test"):
        PreparedDataset.open(tmp_path / "out").split("test")


def test_a_default_model_that_cannot_be_fetched_is_an_error(apgrpo, whisper, tmp_path, monkeypatch):
    asked = []

    def unreachable(name, *arguments, **options):
        if name == whisper:
            return cached_file(name, *arguments, **options)
        asked.append(name)
        raise OSError("The connection was reset.")

    monkeypatch.setattr("apgrpo_hf.models.checkpoint.cached_file", unreachable)
    with pytest.raises(InputError, match="connection was reset"):
        source.describe_source([whisper], None, "en")
    assert len(set(asked)) == 1


@pytest.mark.parametrize("name", ["adapter_model.safetensors", "adapter_config.json", "run.json"])
def test_a_cut_file_is_named_before_any_model_loads(apgrpo, adapter, tones, tmp_path, name, no_weights):
    path = shutil.copytree(adapter, tmp_path / "run") / name
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    assert str(path) in apgrpo("evaluate", path.parent, tones, tmp_path / "out", status=2).err


def test_bad_places_are_named_before_any_model_loads(
    apgrpo, adapter, tones, tmp_path, monkeypatch, no_weights
):
    monkeypatch.chdir(tmp_path)
    plant(tmp_path, "file", "runs/name/x")
    assert "file is a file" in apgrpo("evaluate", adapter, tones, "file/out", status=2).err
    assert "Did you mean runs/name?" in apgrpo("evaluate", "runs/nmae", tones, "out", status=2).err
    usage = shutil.disk_usage(tmp_path)._replace(free=1000)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage)
    assert "out is too full" in apgrpo("evaluate", adapter, tones, "out", status=2).err


def test_an_export_that_failed_half_way_is_no_model_and_can_be_run_again(
    apgrpo, adapter, tmp_path, monkeypatch
):
    def fill_the_disk(self, folder):
        self.config.save_pretrained(folder)
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(PreTrainedModel, "save_pretrained", fill_the_disk)
        assert "is full" in apgrpo("export", adapter, tmp_path / "out", status=2).err
    assert not (tmp_path / "out/config.json").exists()
    # As a kill leaves it, with no chance to tidy.
    plant(tmp_path / "out", ".apgrpo-drafts/config.json")
    (tmp_path / "out/.apgrpo-files").write_text(json.dumps({"run": {"files": {".apgrpo-drafts": None}}}))
    apgrpo("export", adapter, tmp_path / "out")
    assert read_json(tmp_path / "out/config.json")["model_type"] == "parakeet_ctc"


def test_score_refuses_a_text_past_its_limit(apgrpo, prepared, tmp_path):
    (tmp_path / "c.jsonl").write_text(json.dumps({"id": "clip03", "text": "red " * 30_000}))
    assert "the limit is 5000" in apgrpo("score", prepared, tmp_path / "c.jsonl", status=2).err


def test_a_transcript_too_long_for_the_decoder_is_skipped_and_counted(whisper, prepared, tmp_path, caplog):
    data = PreparedDataset.open(prepared)
    clips = data.split("train").map(
        lambda _, index: {"text": "నీళ్లు " * 9 if index == 0 else "red"}, with_indices=True
    )
    trainer = SpeechSFTTrainer(
        model=whisper,
        args=SpeechSFTConfig(str(tmp_path), max_steps=1),
        train_dataset=clips,
        eval_dataset=data.split("validation"),
    )
    trainer.train()
    assert len(trainer.train_dataset) == len(clips) - 1 and clips[0]["id"] in caplog.text
