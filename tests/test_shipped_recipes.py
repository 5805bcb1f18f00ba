"""Every shipped recipe for speech takes a step, on the tiny stand-in of its backbone."""

import re

import numpy as np
import pytest
import torch
import trees
from stored import read_json

from apgrpo_hf import load_policy, load_rewards, train
from apgrpo_hf.cli import main
from apgrpo_hf.files.shipped import shipped_folder
from apgrpo_hf.planning.recipe import load_recipe, parse_overrides, read_recipe, shipped_recipes
from apgrpo_hf.training.base import SpeechTrainer
from apgrpo_hf.training.scoring import RewardSet
from apgrpo_hf.workflows.train import train as run_recipe

STAND_INS = {"whisper-tiny": "whisper", "whisper-large-v3": "whisper", "audio-flamingo-3": "flamingo"}
STAND_INS |= {"parakeet": "parakeet", "gemma-2b": "hearing_model", "smollm2-135m": "hearing_model"}


@pytest.fixture(scope="module")
def words(tmp_path_factory, models):
    root = tmp_path_factory.mktemp("words")
    command = [
        "prepare",
        "torgo",
        str(trees.torgo(root / "in")),
        str(root / "torgo"),
        "--pseudo-sentences",
        *models,
    ]
    assert main(command) == 0
    return root / "torgo"


@pytest.fixture(scope="module")
def bert(judge):
    return {"bertscore": {"model": judge, "layer": 1}}


def trained(trainer):
    return torch.cat(
        [weight.detach().flatten() for weight in trainer.policy.model.parameters() if weight.requires_grad]
    )


@pytest.mark.parametrize("name", [name for name in shipped_recipes() if name != "judge/train"])
def test_the_command_in_a_recipes_first_line_takes_a_step(
    name, request, prepared, words, bert, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(
        "apgrpo_hf.policies.autoregressive.policy.AutoregressivePolicy.token_limit", lambda *_: 5
    )
    command = re.match(
        r"# accelerate launch (?:--config_file recipes/(\S+) )?-m apgrpo_hf.train (.*)",
        shipped_recipes()[name].read_text(),
    )
    assert command[1] is None or (shipped_folder("recipes") / command[1]).is_file()
    names = parse_overrides(command[2].split())["config"]
    assert name in names
    overrides = {
        "model_name_or_path": request.getfixturevalue(STAND_INS.get(names[0].split("/")[0], "qwen")),
        "dataset_name": str(words if {"corpora/torgo", "corpora/uaspeech"} & set(names) else prepared),
        "output_dir": "run",
        "max_steps": 1,
        # The first step of a warm-up has a rate of 0.
        "warmup_steps": 0,
    } | ({"reward_settings": bert} if "bertscore" in name else {})
    if "ras" in name:
        policy = load_policy(request.getfixturevalue("spare_whisper"))
        policy.add_placeholder()
        policy.save(tmp_path / "start")
        overrides["model_name_or_path"] = "start"
    if name.startswith("parakeet"):
        overrides["dataset_name"] = str(request.getfixturevalue("tones"))
    if name in ("parakeet/self-taught", "parakeet/self-labelled"):
        overrides["model_name_or_path"] = request.getfixturevalue("listener")
    if name.startswith("whisper-turbo"):
        overrides["model_name_or_path"] = request.getfixturevalue("whisper")
    # A random model's texts may all be equally bad, and a flat group teaches nothing.
    rewards = RewardSet.rewards
    monkeypatch.setattr(
        RewardSet,
        "rewards",
        lambda self, texts, rows, log: (
            rewards(self, texts, rows, log)
            + np.reshape([sum(text.encode()) % 7 for text in texts], (len(rows), -1))
        ),
    )
    values = read_recipe(name)
    if name in ("gemma-2b/sft", "smollm2-135m/sft"):
        overrides["model_name_or_path"] = request.getfixturevalue("text_model")
        overrides["codebook"] = request.getfixturevalue("codebook")
    if values.get("extra_datasets"):
        overrides["extra_datasets"] = request.getfixturevalue("typical")
    if values.get("reward_funcs") == ["meaning"]:
        options = values.get("reward_settings", {}).get("meaning", {})
        overrides["reward_settings"] = {"meaning": options | {"judge": request.getfixturevalue("judge")}}
    recipe = load_recipe(names, overrides)
    assert recipe.training.report_to == [] and not recipe.training.push_to_hub
    weights = []
    monkeypatch.setattr(
        SpeechTrainer,
        "_finish",
        lambda self, finish=SpeechTrainer._finish: weights.append(trained(self)) or finish(self),
    )
    monkeypatch.setattr(
        SpeechTrainer,
        "train",
        lambda self, _, train=SpeechTrainer.train: weights.append(trained(self)) or train(self),
    )
    run_recipe(recipe)
    before, after = weights
    assert not torch.equal(before, after) and after.isfinite().all()
    (stage,) = read_json(tmp_path / "run/run.json")["stages"]
    assert [entry["step"] for entry in stage["validation"]] == [0, 1]
    assert (stage["data"]["clips"] == "pseudo-sentences") == (overrides["dataset_name"] == str(words))


@pytest.mark.parametrize("backbone_name", ["qwen2.5-omni-7b", "audio-flamingo-3", "whisper-large-v3"])
def test_each_corpus_has_its_own_runs_and_grpo_starts_from_its_sft(backbone_name):
    outputs = set()
    for corpus in ("torgo", "uaspeech", "adresso", "sjtu-pd"):
        sft, grpo = (
            load_recipe([f"{backbone_name}/{stage}", f"corpora/{corpus}"], {}) for stage in ("sft", "apgrpo")
        )
        assert grpo.run.model_name_or_path == sft.training.output_dir == f"runs/{corpus}/{backbone_name}-sft"
        outputs.add(grpo.training.output_dir)
    assert len(outputs) == 4


def test_a_copied_recipe_extends_the_copied_base(apgrpo, tmp_path):
    apgrpo("recipes", tmp_path / "mine")
    base = tmp_path / "mine/base/sft.yaml"
    base.write_text(base.read_text().replace("lora_r: 16", "lora_r: 4"))
    assert load_recipe(str(tmp_path / "mine/qwen2.5-omni-7b/apgrpo.yaml"), {}).run.lora_r == 4


def test_a_dry_run_loads_no_weights_and_writes_nothing(backbone, prepared, tmp_path, no_weights, capsys):
    keys = [
        f"--model_name_or_path={backbone}",
        f"--dataset_name={prepared}",
        f"--output_dir={tmp_path / 'run'}",
    ]
    assert train.main(["--config", "base/apgrpo", *keys, "--dry-run"]) == 0
    printed = capsys.readouterr().out
    assert (
        "2 clips x 2 batches x 1 process(es) = 4 clips" in printed
        and "Steps: 4," in printed
        and "GiB" in printed
    )
    assert not (tmp_path / "run").exists()
    assert train.main(["--config", "base/apgrpo", "corpora/torgo", *keys, "--dry-run"]) == 2
    assert "--pseudo-sentences" in capsys.readouterr().err


def test_bertscore_is_highest_for_the_transcript(prepared, bert):
    (reward,) = load_rewards(["bertscore"], prepared, bert)
    same, near, empty, unknown = reward(
        ["The red kettle.", "the open kettle", "", "red"], [*["the red kettle"] * 3, None]
    )
    assert same == pytest.approx(1) and 0 < near < 0.99 and empty == 0 and unknown is None
