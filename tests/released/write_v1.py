"""How `v1/` was written, by commit 38a14e6. Kept as a record: the files must never be written again.

    PYTHONPATH=tests python tests/released/write_v1.py

The models are tiny and random, and the audio is synthetic tones. The models lie in a Hub cache of their own,
so that nothing stored names a local path.
"""

import hashlib
import json
import os
import shutil
import tempfile
from pathlib import Path
from unittest.mock import patch

ROOT = Path(__file__).resolve().parent / "v1"
os.environ |= {"HF_HUB_CACHE": str(ROOT / "hub"), "HF_HUB_OFFLINE": "1"}
os.environ["HF_DATASETS_CACHE"] = tempfile.mkdtemp()

import numpy as np
import soundfile
import tiny
import tiny_text_models

from apgrpo_hf import SpeechGRPOTrainer, load_policy, load_rewards, train
from apgrpo_hf.cli import main
from apgrpo_hf.dataset.reading import PreparedDataset, waveform
from apgrpo_hf.training.selection import Selection

MODELS = ["--anchor-model", "tiny/whisper", "--ctc-model", "tiny/letters"]
COMMON = {"dataset_name": "dataset", "max_steps": 2, "learning_rate": 0.01, "per_device_train_batch_size": 2}
RECIPES = {
    "sft": {"method": "sft", "model_name_or_path": "tiny/whisper", "lora_r": 2, "lora_target_modules": "all"},
    "placeholders": {"method": "placeholders", "model_name_or_path": "tiny/whisper", "lora_r": 2},
    "whole": {"method": "sft", "model_name_or_path": "tiny/whisper", "use_peft": False},
    "text": {"method": "sft", "model_name_or_path": "tiny/text", "codebook": "codebook", "lora_r": 2},
    "stopped": {
        "method": "grpo",
        "model_name_or_path": "sft",
        "reward_funcs": ["published"],
        "reward_settings": {"published": {"confidence": 0}},
        "max_steps": 4,
        "num_generations": 4,
        "save_strategy": "steps",
        "save_steps": 2,
        "kl_target": 0.1,
        "kl_interval": 3,
    },
}


def snapshot(name):
    repository, commit = ROOT / f"hub/models--tiny--{name}", hashlib.sha1(name.encode()).hexdigest()
    (repository / "refs").mkdir(parents=True)
    (repository / "refs/main").write_text(commit)
    return repository / "snapshots" / commit


def stopped_at(step):
    make_inputs = SpeechGRPOTrainer._make_inputs

    def stop(self, batches):
        if self.state.global_step == step:
            raise KeyboardInterrupt
        return make_inputs(self, batches)

    return patch.object(SpeechGRPOTrainer, "_make_inputs", stop)


ROOT.mkdir()
os.chdir(ROOT)
tiny.make_whisper(snapshot("whisper"), window=1, merges=[("z", "q")])
tiny.make_ctc(snapshot("letters"))
tiny_text_models.make_language_model(snapshot("text"), "gemma")
Path("recordings").mkdir()
for index in range(12):
    soundfile.write(f"recordings/clip{index:02}.flac", np.round(tiny.sound(index, 0.6) * 64) / 64, 16_000)
    if index < 11:
        Path(f"recordings/clip{index:02}.txt").write_text(tiny.sentence(index, 2))

assert main(["prepare", "folder", "recordings", "dataset", *MODELS]) == 0
assert main(["fit-codebook", "dataset", "codebook", "--encoder", "tiny/letters", "--size=8"]) == 0
assert main(["tokenize", "codebook", "dataset"]) == 0
adapt = ["--model", "tiny/whisper", *MODELS, "--max-steps", "2"]
# The last weights are kept however bad they are, so that no adapter is a blank one.
with patch.object(Selection, "best", property(lambda self: self.history[-1])):
    for name, recipe in RECIPES.items():
        Path(f"{name}.yaml").write_text(json.dumps(COMMON | recipe | {"output_dir": name}, indent=2) + "\n")
        with stopped_at(3):
            assert train.main(["--config", f"{name}.yaml"]) == (130 if name == "stopped" else 0)
    assert main(["adapt", "recordings", "adapted", *adapt]) == 0
assert train.main(["--config", "stopped.yaml", "--output_dir", "unbroken"]) == 0
shutil.copyfile("unbroken/checkpoint-4/adapter_model.safetensors", "unbroken.safetensors")
shutil.rmtree("unbroken")
for checkpoint in Path().glob("**/checkpoint-*"):
    if checkpoint.parent.name not in ("stopped", "sft"):
        shutil.rmtree(checkpoint)

dataset = PreparedDataset.open("dataset")
rows = [row for name in dataset.splits for row in dataset.split(name)]
clips = [waveform(row) for row in rows[:2]]
expected = {"rewards": {}, "models": {}}
for name in ("default", "published"):
    (reward,) = load_rewards([name], "dataset", {name: {"confidence": 0}})
    expected["rewards"][name] = [
        reward([row["text"] or ""], **{k: [v] for k, v in row.items()})[0] for row in rows
    ]
for name in (*RECIPES, "adapted"):
    policy = load_policy(name)
    scores = policy(clips, policy.completions_of(["red kettle", "open <ph>"])).log_probs.sum(dim=-1)
    expected["models"][name] = {"texts": policy.texts(policy.greedy(clips)), "scores": scores[:, 0].tolist()}
Path("expected.json").write_text(json.dumps(expected, indent=2) + "\n")
