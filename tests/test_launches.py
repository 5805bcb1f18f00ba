"""Real `accelerate launch` runs, on two CPU processes and with real DeepSpeed."""

import os
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
import one_step
import pytest
import tiny
import torch
from accelerate.commands.config.config_args import load_config_from_file
from peft import get_peft_model_state_dict
from plain import plain_log_probs
from safetensors.torch import load_file
from stored import assert_same_evidence, read_json, read_lines, rows_of

from apgrpo_hf.dataset.reading import waveform
from apgrpo_hf.files.shipped import shipped_folder

CONFIGS = shipped_folder("recipes") / "accelerate_configs"
JOBS = Path(__file__).with_name("launched_jobs.py")


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


def launch(config, *arguments):
    options = [
        "--config_file",
        CONFIGS / f"{config}.yaml",
        "--num_processes=2",
        f"--main_process_port={free_port()}",
    ]
    command = [sys.executable, "-m", "accelerate.commands.launch", *options, *arguments]
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": "", "DS_ACCELERATOR": "cpu"}
    with subprocess.Popen(list(map(str, command)), env=environment, start_new_session=True) as process:
        try:
            return process.wait(400)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGTERM)


def test_launch_configs_parse():
    kinds = {path.stem: load_config_from_file(str(path)).distributed_type.value for path in CONFIGS.iterdir()}
    assert kinds == {
        "cpu": "NO",
        "single_gpu": "NO",
        "ddp": "MULTI_GPU",
        "zero2": "DEEPSPEED",
        "zero3": "DEEPSPEED",
    }


def z_scores(values):
    values = torch.tensor(values, dtype=torch.float64).view(-1, one_step.GROUP)
    spread = values.std(1, keepdim=True)
    return torch.where(spread > 1e-6, (values - values.mean(1, keepdim=True)) / spread, 0)


def assert_is_the_plain_step(model, prepared, output):
    """Works out `one_step`'s loss, gradient, μ and KL weight without the trainer."""
    trainer = one_step.make_trainer(model, prepared, output / "unused")
    policy, rows = trainer.policy, list(trainer.train_dataset)
    clips = [waveform(row) for row in rows]
    completions = policy.sample(
        clips, one_step.GROUP, one_step.TEMPERATURE, [trainer._seed(r["id"]) for r in rows]
    )
    texts, reward = policy.texts(completions), one_step.Vowels()
    advantages = z_scores(reward(texts)) + z_scores(reward.coverage(texts))
    with torch.no_grad(), policy.as_reference():
        reference = plain_log_probs(policy, clips, completions)
    log_probs = plain_log_probs(policy, clips, completions)
    kl = (reference - log_probs).exp() - (reference - log_probs) - 1
    per_token = -(log_probs - log_probs.detach()).exp() * advantages[..., None] + one_step.BETA * kl
    loss, coverage = per_token[completions.mask].mean(), np.mean(reward.coverage(texts))
    loss.backward()
    before = {name: weight.clone() for name, weight in get_peft_model_state_dict(policy.model).items()}
    torch.optim.SGD(policy.parameters(), one_step.LEARNING_RATE).step()

    def gradient(after):
        return {name: (before[name] - after[name]) / one_step.LEARNING_RATE for name in before}

    expected = gradient(get_peft_model_state_dict(policy.model))
    assert max(each.abs().max() for each in expected.values()) > 1e-2
    torch.testing.assert_close(
        gradient(load_file(output / "checkpoint-1/adapter_model.safetensors")), expected, atol=5e-5, rtol=1e-3
    )
    logged = next(
        entry for entry in read_json(output / "trainer_state.json")["log_history"] if "loss" in entry
    )
    assert (logged["loss"], logged["coverage"]) == pytest.approx((loss.item(), coverage), abs=1e-4)
    state = read_json(output / "checkpoint-1/speech_trainer_state.json")
    assert state["mu"]["value"] == pytest.approx(1 + 0.1 * 0.1 * (0.95 - coverage))
    kl_a_sequence = kl.sum(dim=-1).mean().item()
    assert state["kl_weight"]["value"] == pytest.approx(
        one_step.BETA * (1 + 0.02 * (kl_a_sequence / one_step.KL_TARGET - 1))
    )
    assert len(state["validation"][0]["words"]) == 3


def test_one_process_takes_the_plain_step(whisper, prepared, tmp_path):
    one_step.make_trainer(whisper, prepared, tmp_path).train()
    assert_is_the_plain_step(whisper, prepared, tmp_path)


@pytest.mark.parametrize("config", [pytest.param("ddp", marks=pytest.mark.slow), "zero2", "zero3"])
def test_two_processes_take_the_plain_step_and_resume_after_sigkill(
    config, whisper, qwen, flamingo, hearing_model, listener, prepared, tones, tmp_path, monkeypatch
):
    monkeypatch.setenv("TORCH_EXTENSIONS_DIR", str(tmp_path / "compiled"))
    model = {"ddp": whisper, "zero2": flamingo, "zero3": qwen}[config]
    given = (whisper, model, hearing_model, listener, prepared, tones, tmp_path)
    assert launch(config, JOBS, "first", *given) != 0
    assert not (tmp_path / "compiled").exists()
    for index, each in enumerate(dict.fromkeys((whisper, model))):
        assert_is_the_plain_step(each, prepared, tmp_path / f"step{index}")
    killed, unbroken = tmp_path / "killed", tmp_path / "unbroken"
    assert (killed / "checkpoint-2/trainer_state.json").exists() and not (killed / "run.json").exists()
    assert bool(list(killed.glob("checkpoint-2/global_step2/*rank_1*optim_states.pt"))) == (config != "ddp")

    assert launch(config, JOBS, "second", *given) == 0
    assert (tmp_path / "steps-taken").read_text() == "2 3 4 "
    for name in ("adapter_model.safetensors", "checkpoint-5/adapter_model.safetensors"):
        torch.testing.assert_close(load_file(killed / name), load_file(unbroken / name))
    for name in ("checkpoint-5/speech_trainer_state.json", "seen_takes.json"):
        assert read_json(killed / name) == read_json(unbroken / name)
    start, end = (
        load_file(path / "adapter_model.safetensors") for path in (tmp_path / "sft", killed / "checkpoint-5")
    )
    assert not any(torch.equal(start[name].float(), end[name].float()) for name in start)
    assert_ppo_equals_one_process_and_resumed(hearing_model, prepared, tmp_path)
    assert_a_ctc_model_equals_one_process_and_resumed(listener, tones, tmp_path / "ctc")


def assert_a_ctc_model_equals_one_process_and_resumed(listener, tones, tmp_path):
    one_step.train_ctc(listener, tones, tmp_path / "alone")
    unbroken, resumed, alone = (
        load_file(tmp_path / run / "checkpoint-3/adapter_model.safetensors")
        for run in ("unbroken", "resumed", "alone")
    )
    assert all(weight.any() for weight in alone.values())
    torch.testing.assert_close(resumed, unbroken)
    torch.testing.assert_close(alone, unbroken, atol=1e-4, rtol=1e-3)


def assert_ppo_equals_one_process_and_resumed(hearing_model, prepared, tmp_path):
    for whole, weights in ((False, "adapter_model"), (True, "model")):
        one_step.train_ppo(hearing_model, prepared, tmp_path / f"{whole}-alone", whole=whole)
        for name in (weights, "value_head"):
            unbroken, resumed, alone = (
                load_file(tmp_path / f"{whole}{run}/checkpoint-4/{name}.safetensors")
                for run in ("", "-resumed", "-alone")
            )
            torch.testing.assert_close(resumed, unbroken)
            torch.testing.assert_close(alone, unbroken, atol=1e-4, rtol=1e-3)


def test_prepare_tokenize_and_evaluate_spread_over_processes(apgrpo, whisper, models, codebook, tmp_path):
    folder = tiny.make_folder(tmp_path / "in", 29, transcribed=29)
    for name, run in (("two", lambda *command: launch("ddp", "-m", "apgrpo_hf", *command)), ("one", apgrpo)):
        run("prepare", "folder", folder, tmp_path / name / "data", *models, "--batch-size=6")
        run("tokenize", codebook, tmp_path / name / "data")
        run("evaluate", whisper, tmp_path / name / "data", tmp_path / name / "result", "--split=train")
    assert_same_evidence(rows_of(tmp_path / "two/data"), rows_of(tmp_path / "one/data"))
    two, one = (
        [row["audio_tokens"] for row in rows_of(tmp_path / name / "data").values()] for name in ("two", "one")
    )
    assert two == one and all(one)
    two, one = (
        [(row["id"], row["prediction"]) for row in read_lines(tmp_path / name / "result/predictions.jsonl")]
        for name in ("two", "one")
    )
    assert two == one and len(dict(one)) == 21
