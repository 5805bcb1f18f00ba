"""What only a GPU can show. `scripts/gpu-check` runs these with all the other tests."""

import subprocess
import sys

import pytest
import torch
from safetensors.torch import load_file
from stored import read_json
from test_launches import CONFIGS, free_port

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


@pytest.mark.parametrize("config", ["single_gpu", "zero2", "zero3"])
@pytest.mark.parametrize(
    ("family", "recipe"),
    [("qwen", "base/apgrpo"), ("whisper", "base/apgrpo"), ("listener", "parakeet/self-taught")],
)
def test_a_recipe_trains_in_bfloat16(config, family, recipe, request, tmp_path):
    dataset = request.getfixturevalue("tones" if family == "listener" else "prepared")
    launcher = ["--config_file", CONFIGS / f"{config}.yaml", "--num_processes=1"]
    keys = ["--model_name_or_path", request.getfixturevalue(family), "--dataset_name", dataset]
    keys += ["--output_dir", tmp_path, "--max_steps=3", "--bf16", "--dtype=bfloat16", "--logging_steps=1"]
    command = [sys.executable, "-m", "accelerate.commands.launch", *launcher]
    command += [f"--main_process_port={free_port()}", "-m", "apgrpo_hf.train", "--config", recipe, *keys]
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=400)
    assert done.returncode == 0, done.stderr[-6000:]
    steps = [entry for entry in read_json(tmp_path / "trainer_state.json")["log_history"] if "loss" in entry]
    assert len(steps) == 3 and any(entry["grad_norm"] > 0 for entry in steps)
    weights = load_file(tmp_path / "checkpoint-3/adapter_model.safetensors")
    assert all(weight.isfinite().all() for weight in weights.values())
    assert any(weight.any() for name, weight in weights.items() if "lora_B" in name)
