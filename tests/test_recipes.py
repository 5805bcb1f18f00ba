import json
import shutil
import subprocess
import sys

import pyarrow.parquet as pq
import pytest
import tiny
import torch
from safetensors.torch import load_file

from apgrpo_hf import SpeechGRPOTrainer, train
from apgrpo_hf.errors import InputError
from apgrpo_hf.files.outputs import OutputFolder
from apgrpo_hf.hardware import devices
from apgrpo_hf.models.run import RUN
from apgrpo_hf.planning.recipe import load_recipe


@pytest.fixture
def arguments(whisper, prepared, tmp_path):
    return [
        *(
            "--config",
            "whisper-tiny/apgrpo",
            "--model_name_or_path",
            whisper,
            "--dataset_name",
            str(prepared),
        ),
        *("--output_dir", str(tmp_path / "run"), "--max_steps=2", "--logging_steps", "1"),
    ]


def test_recipe_values_get_their_types(tmp_path):
    (tmp_path / "r.yaml").write_text(
        "\ufeffmodel_name_or_path: m\r\ndataset_name: d\r\noutput_dir: o\r\n"
        "learning_rate: 1e-4\r\nbeta: 1\r\n"
        "reward_funcs: [default, wer]\r\nreward_weights: [1, -0.5]\r\n"
        "reward_settings: {default: {gamma: 1}}\r\n"
    )
    recipe = load_recipe(str(tmp_path / "r.yaml"), {"beta": ["0.5"]})
    assert (recipe.training.learning_rate, recipe.training.beta) == (1e-4, 0.5)
    assert (recipe.run.reward_funcs, recipe.training.reward_weights) == (["default", "wer"], [1, -0.5])
    assert json.loads(recipe.run.reward_settings) == {"default": {"gamma": 1}}


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("num_generation: 4", "unknown key `num_generation`.*Did you mean `num_generations`"),
        ("num_generations: 4.5", "num_generations"),
        ("num_generations: 1", "at least 2"),
        ("temperature: 0", "above 0"),
        ("output_dir: p", "given twice"),
        ("push_to_hub: true", "hub_model_id"),
        ("extends: r.yaml", "extends itself"),
        ("extends: nothing", "neither a file"),
        ("method: sft\nbeta: 0", "unknown key `beta`"),
        ("beta: [", "not valid YAML"),
    ],
)
def test_bad_recipes_name_the_file_and_the_cause(tmp_path, line, cause):
    (tmp_path / "r.yaml").write_text(f"model_name_or_path: m\ndataset_name: d\noutput_dir: o\n{line}\n")
    with pytest.raises(InputError, match=rf"r\.yaml.*{cause}"):
        load_recipe(str(tmp_path / "r.yaml"), {})


def test_accelerate_launch_trains_and_logs(arguments, tmp_path):
    launch = [
        sys.executable,
        "-m",
        "accelerate.commands.launch",
        "--num_processes=1",
        "-m",
        "apgrpo_hf.train",
    ]
    settings = json.dumps({"default": {"confidence": 0}})
    subprocess.run(
        [*launch, *arguments, "--beta=0.02", "--reward_settings", settings], check=True, timeout=300
    )
    history = json.loads((tmp_path / "run/trainer_state.json").read_text())["log_history"]
    logged = next(entry for entry in history if "loss" in entry)
    assert {"coverage", "mu", "kl", "completions/mean_length", "frac_reward_zero_std"} <= set(logged)
    parts = [logged[f"rewards/default/{part}"] for part in ("log_gate", "spans", "ctc", "anchor_transcript")]
    assert sum(parts) + logged["rewards/consensus/mean"] == pytest.approx(logged["reward"])
    assert "eval_wer" in history[0] and not any("wer" in name for name in logged)
    assert str(tmp_path.parent) not in (tmp_path / "run/README.md").read_text()


def edited_copy(prepared, folder, edit):
    shutil.copytree(prepared, folder)
    for shard in folder.glob("data/*.parquet"):
        pq.write_table(edit(pq.read_table(shard)).replace_schema_metadata(), shard)
    return str(folder)


def test_the_default_recipe_gives_the_same_weights_without_transcripts(arguments, prepared, tmp_path):
    blind = edited_copy(prepared, tmp_path / "blind", lambda table: table.drop_columns("text"))
    assert train.main(arguments) == 0
    assert train.main([*arguments, "--dataset_name", blind, "--output_dir", str(tmp_path / "b")]) == 0
    first, second = (
        load_file(tmp_path / run / "checkpoint-2/adapter_model.safetensors") for run in ("run", "b")
    )
    torch.testing.assert_close(first, second)


@pytest.mark.parametrize(
    ("extra", "cause"),
    [
        (["--ctc_model", "someone/else"], "holds evidence from"),
        (["--reward_funcs", "defualt"], "Unknown reward 'defualt'"),
        (["--reward_settings", '{"default": {"ctc": 1}}'], "no option 'ctc'"),
        (["--reward_settings", '{"default": {"gamma": 0}}'], "gamma must be above 0"),
        (["--cpu_threads", "0"], "cpu_threads must be at least 1"),
        (["--reward_weights", "1", "2", "3"], "3 reward_weights for 2"),
        (["--lerning_rate", "1"], "Did you mean `learning_rate`"),
        (["--dataset_name", "nowhere"], "nowhere is not a finished dataset"),
    ],
)
def test_bad_settings_are_refused_before_any_model_loads(arguments, no_weights, capsys, extra, cause):
    assert train.main([*arguments, *extra]) == 2
    assert cause in capsys.readouterr().err


def test_bad_datasets_are_refused_before_any_model_loads(
    arguments, prepared, tmp_path, apgrpo, no_weights, capsys
):
    apgrpo("prepare", "folder", tiny.make_folder(tmp_path / "in", 14), tmp_path / "bare", "--no-evidence")

    def foreign(table):
        return table.drop_columns("evidence_id").append_column("evidence_id", [["other"] * len(table)])

    causes = {
        str(tmp_path / "bare"): "without --no-evidence",
        edited_copy(
            prepared, tmp_path / "a", lambda table: table.drop_columns("ppg")
        ): "lacks the column `ppg`",
        edited_copy(prepared, tmp_path / "b", foreign): "evidence from other models",
    }
    for dataset, cause in causes.items():
        assert train.main([*arguments, "--dataset_name", dataset]) == 2
        error = capsys.readouterr().err
        assert cause in error and dataset in error


def test_only_the_same_unfinished_run_is_resumed(arguments, tmp_path, monkeypatch, capsys):
    arguments += ["--save_strategy", "steps", "--save_steps", "1", "--max_steps", "3"]
    steps, make_inputs = [], SpeechGRPOTrainer._make_inputs

    def killed_once(self, batches):
        steps.append(self.state.global_step)
        if steps == [0, 1, 2]:
            raise KeyboardInterrupt
        return make_inputs(self, batches)

    monkeypatch.setattr(SpeechGRPOTrainer, "_make_inputs", killed_once)
    assert train.main(arguments) == 130
    OutputFolder(tmp_path / "run", RUN).file("checkpoint-3").mkdir()
    assert train.main([*arguments, "--beta", "0.5"]) == 2
    assert train.main(arguments) == 0
    assert steps == [0, 1, 2, 2]
    assert train.main(arguments) == 2
    assert "--overwrite_output_dir" in capsys.readouterr().err
    assert (
        train.main([*arguments, "--overwrite_output_dir", "--model_name_or_path", str(tmp_path / "run")]) == 2
    )
    assert train.main([*arguments, "--overwrite_output_dir", "--max_steps", "1"]) == 0
    assert [path.name for path in (tmp_path / "run").glob("checkpoint-*")] == ["checkpoint-1"]


def test_a_launch_on_a_cpu_uses_every_core(monkeypatch):
    chosen = []
    monkeypatch.setattr(torch, "set_num_threads", chosen.append)
    monkeypatch.setattr("psutil.cpu_count", lambda logical: 8)
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(16), raising=False)
    for name, value in {
        "ACCELERATE_MIXED_PRECISION": "no",
        "OMP_NUM_THREADS": "1",
        "LOCAL_WORLD_SIZE": "2",
    }.items():
        monkeypatch.setenv(name, value)
    devices.set_training_threads(None)
    devices.set_training_threads(1)
    assert chosen == [4, 1]
