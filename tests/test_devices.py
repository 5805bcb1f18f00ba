"""What can be known of a GPU without one."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import tiny
import torch
from accelerate import PartialState
from peft import LoraConfig

from apgrpo_hf import SpeechGRPOConfig, SpeechSFTConfig, SpeechSFTTrainer, load_policy
from apgrpo_hf.errors import InputError
from apgrpo_hf.training.judge import JudgeConfig

NO_GPU = {"CUDA_VISIBLE_DEVICES": ""}


def test_every_trainer_keeps_to_its_device_and_seldom_waits_for_it(
    spare_whisper, qwen, listener, hearing_model, prepared, tones, tmp_path
):
    given = (tmp_path, spare_whisper, qwen, listener, hearing_model, prepared, tones)
    command = [sys.executable, Path(__file__).with_name("on_stand_in.py"), *given]
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, env=os.environ | NO_GPU)
    assert done.returncode == 0, done.stderr[-5000:]
    result = json.loads(done.stdout.splitlines()[-1])
    for name, (on_cpu, on_device) in result["gradients"].items():
        assert on_cpu > 0 and on_device == pytest.approx(on_cpu, rel=1e-3), name
    (shallow_token, shallow_pass), (deep_token, deep_pass) = result["waits"]
    assert 0 < deep_token < 25 and deep_token == pytest.approx(shallow_token, abs=1)
    assert 0 < deep_pass == shallow_pass < 50


@pytest.mark.parametrize("launch", [{"ACCELERATE_USE_DEEPSPEED": "true"}, {"WORLD_SIZE": "2"}])
def test_a_launch_for_gpus_does_not_fall_back_to_the_cpu(launch, monkeypatch, tmp_path):
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    for name in ("CUDA_VISIBLE_DEVICES", "DS_ACCELERATOR"):
        monkeypatch.delenv(name, raising=False)
    for name, value in launch.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(InputError, match="for a GPU"):
        SpeechGRPOConfig(str(tmp_path))


def test_a_device_can_be_chosen_and_a_run_says_which_it_has(
    apgrpo, whisper, prepared, tmp_path, monkeypatch, caplog
):
    monkeypatch.setenv("APGRPO_DEVICE", "")
    command = ["transcribe", whisper, tiny.make_folder(tmp_path / "in", 1) / "clip00.wav", "--device"]
    assert "sees no xpu" in apgrpo(*command, "xpu", status=2).err
    assert "no device" in apgrpo(*command, "gpu", status=2).err
    assert apgrpo(*command, "cpu").out.strip()
    caplog.set_level("INFO", "apgrpo_hf")
    SpeechSFTTrainer(whisper, SpeechSFTConfig(str(tmp_path / "run"), max_steps=1), prepared).train()
    assert "Training on the CPU." in caplog.text


@pytest.mark.parametrize("config", [SpeechSFTConfig, JudgeConfig])
def test_a_lone_process_trains_on_the_gpu_that_was_chosen(config, monkeypatch, tmp_path):
    made_current = []
    monkeypatch.setattr("torch.accelerator.current_accelerator", lambda **_: torch.device("cuda"))
    monkeypatch.setattr("torch.cuda.device_count", lambda: 2)
    monkeypatch.setattr("torch.cuda.set_device", made_current.append)
    monkeypatch.setattr(PartialState, "_shared_state", {})
    monkeypatch.setenv("APGRPO_DEVICE", "cuda:1")
    args = config(str(tmp_path))
    assert args.device == PartialState().device == made_current[-1] == torch.device("cuda:1")
    assert args.n_gpu == 1
    monkeypatch.setenv("APGRPO_DEVICE", "cuda:2")
    with pytest.raises(InputError, match="the last GPU is cuda:1"):
        config(str(tmp_path))


def test_a_whole_reference_is_the_model_after_only_its_weights_were_cast(hearing_model):
    """As DeepSpeed casts them."""
    policy, clips = load_policy(hearing_model), [tiny.sound(0, 3)]
    policy.train_whole()
    policy.freeze_reference()
    for weight in policy.parameters():
        weight.data = weight.data.bfloat16()
    completions = policy.completions_of(["the kettle is boiling"])
    with policy.as_reference():
        reference = policy(clips, completions).log_probs
    assert torch.equal(reference, policy(clips, completions).log_probs)


def test_deepspeeds_dtype_does_not_reach_what_a_step_stored(whisper, prepared, tmp_path):
    trainer = SpeechSFTTrainer(whisper, SpeechSFTConfig(str(tmp_path)), prepared, peft_config=LoraConfig(r=1))
    trainer.is_deepspeed_enabled = True
    assert trainer._prepare_inputs({"advantages": torch.ones(2)})["advantages"].dtype == torch.float32


def test_the_cuda_kernel_compiles_for_an_a100():
    from numba import cuda, float32, int64

    from apgrpo_hf.kernels.softdtw_cuda import _sweep

    signature = (float32[::1], int64[::1], int64[:, ::1], float32, float32[:, :, ::1], float32[::1])
    code, _ = cuda.compile_ptx(_sweep.py_func, signature, cc=(8, 0))
    assert ".target sm_80" in code and "bar.sync" in code
