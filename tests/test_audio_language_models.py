import re
import shutil
from functools import cache

import numpy as np
import pytest
import soundfile
import torch
from conftest import AUDIO_LMS
from peft import PeftModel
from safetensors.torch import load_file, save_file
from stored import read_json
from tiny_audio_lms import make_voxtral
from transformers import VoxtralProcessor

from apgrpo_hf import load_policy, train

PITCHES = {"low": (50, 1500), "top": (2000, 7500)}
ALWAYS = ("qwen", "voxtral")


@cache
def hum(word, seed):
    """Only the pitch tells the word: lengths and loudness are random."""
    generator = np.random.default_rng(seed)
    time = np.arange(generator.integers(12_000, 16_000)) / 16_000
    tones = np.sin(2 * np.pi * generator.uniform(*PITCHES[word], (200, 1)) * time).mean(axis=0)
    return (generator.uniform(0.4, 0.9) * tones).astype(np.float32)


@pytest.fixture(
    params=[pytest.param(name, marks=() if name in ALWAYS else pytest.mark.slow) for name in AUDIO_LMS]
)
def quick_model(request, tmp_path_factory, monkeypatch):
    """Voxtral would spend all its time on the 30 s to which it pads a clip."""
    if request.param != "voxtral":
        return request.getfixturevalue(request.param)
    monkeypatch.setitem(VoxtralProcessor.audio_kwargs, "pad_to_multiple_of", 32_000)
    monkeypatch.setitem(VoxtralProcessor.audio_kwargs, "max_source_positions", 200)
    return make_voxtral(tmp_path_factory.mktemp("brief"), window_seconds=2)


def test_sft_then_grpo_learn_a_task_that_needs_listening(apgrpo, quick_model, tmp_path, monkeypatch, capsys):
    # LoRA leaves the output layer as it is, and the stand-in's is too weak ever to be sure of a token.
    base = str(shutil.copytree(quick_model, tmp_path / "base"))
    weights = load_file(f"{base}/model.safetensors")
    weights |= {name: 4 * weight for name, weight in weights.items() if "lm_head" in name}
    save_file(weights, f"{base}/model.safetensors", {"format": "pt"})
    monkeypatch.chdir(tmp_path)
    # Steady noise is no speech.
    monkeypatch.setattr("apgrpo_hf.audio.speech._has_passing_pitch", lambda samples: True)
    for index, split in enumerate(["train"] * 8 + ["validation"] * 6 + ["test"] * 8):
        word, path = list(PITCHES)[index % 2], tmp_path / "in" / split / f"{index}.wav"
        path.parent.mkdir(parents=True, exist_ok=True)
        soundfile.write(path, hum(word, index), 16_000)
        path.with_suffix(".txt").write_text(word)
    apgrpo("prepare", "folder", "in", "data", "--no-evidence")
    # SFT sees each clip three times, twice labelled "low". It learns to tell them apart, yet always says
    # "low". GRPO, rewarded with the true word, has to finish the job.
    for path in sorted(tmp_path.glob("in/train/*.wav")):
        for copy in (path.with_stem(f"{path.stem}a"), path.with_stem(f"{path.stem}b")):
            shutil.copy(path, copy).with_suffix(".txt").write_text("low")
    apgrpo("prepare", "folder", "in", "biased", "--no-evidence")

    def run(recipe, model, data, steps, *extra):
        keys = {"model_name_or_path": model, "dataset_name": data, "output_dir": recipe, "max_steps": steps}
        keys |= {
            "lora_target_modules": "all",
            "eval_strategy": "no",
            "save_strategy": "no",
            "per_device_train_batch_size": 24,
        }
        assert (
            train.main(
                ["--config", f"whisper-tiny/{recipe}", *(f"--{k}={v}" for k, v in keys.items()), *extra]
            )
            == 0
        )
        apgrpo("evaluate", recipe, "data", f"{recipe}-result")
        return read_json(tmp_path / f"{recipe}-result/metrics.json")["wer"]

    assert run("sft", base, "biased", 30, "--learning_rate=0.01") == 0.5
    settings = [
        "--learning_rate=0.002",
        "--reward_funcs=wer",
        "--beta=0.001",
        "--gradient_accumulation_steps=1",
        "--temperature=1",
    ]
    assert run("apgrpo", "sft", "data", 25, *settings) == 0

    policy = load_policy(base)
    model = PeftModel.from_pretrained(type(policy.model).from_pretrained(base), "apgrpo")
    apgrpo("export", "apgrpo", "plain")
    for word in PITCHES:
        inputs = policy.inputs([hum(word, 99)])
        with torch.no_grad():
            tokens = model.generate(**inputs, max_new_tokens=6, eos_token_id=policy.end_token)
        assert (
            policy.tokenizer.decode(tokens[0, inputs["input_ids"].shape[1] :], skip_special_tokens=True)
            == word
        )
        soundfile.write("recording.wav", hum(word, 99), 16_000)
        assert apgrpo("transcribe", "apgrpo", "recording.wav").out == f"{word}\n"
    assert apgrpo("transcribe", "plain", "recording.wav").out == "top\n"
    example = re.search(r"```python\n(.*?)```", (tmp_path / "apgrpo/README.md").read_text(), re.DOTALL)[1]
    exec(example.replace("path/to/this/folder", "apgrpo"), {})
    assert capsys.readouterr().out == "top\n"
