"""What a researcher changes: the reward, the loss, the decoding, the baseline, the folds and the seeds."""

import json
import statistics

import pyarrow.parquet as pq
import pytest
import soundfile
import tiny
import torch
import transformers
from safetensors.torch import load_file
from stored import read_json, read_lines
from test_ctc_training import run
from test_hub import hub  # noqa: F401
from test_policy import CLIPS
from test_training import Kill

from apgrpo_hf import SpeechGRPOConfig, SpeechGRPOTrainer, load_policy
from apgrpo_hf.training.batches import collate
from apgrpo_hf.workflows import folds


def vowels(completions):
    return [sum(map(text.count, "aeiou")) + len(text) / 100 for text in completions]


def test_a_recipe_names_its_own_reward_and_logs_the_samples(whisper, prepared, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "my_rewards.py").write_text(
        "def short(completions):\n    return [-len(c) for c in completions]"
    )
    keys = {"max_steps": 2, "logging_steps": 2, "log_completions": True, "max_completion_length": 3}
    assert run("whisper-tiny/apgrpo", whisper, prepared, "run", reward_funcs="my_rewards:long", **keys) == 2
    assert "my_rewards:long cannot be imported" in capsys.readouterr().err
    assert run("whisper-tiny/apgrpo", whisper, prepared, "run", reward_funcs="my_rewards:short", **keys) == 0
    (logged,) = (tmp_path / "run/completions").iterdir()
    rows = pq.read_table(logged).to_pylist()
    assert len(rows) == 64 and all(row["reward"] == -len(row["completion"]) for row in rows)
    # The anchor model's text is each group's first, and was not sampled.
    assert max(len(row["completion"]) for index, row in enumerate(rows) if index % 8) == 3
    # WER is logged though the reward chooses.
    assert all(entry["wer"] > 0 for entry in read_json(tmp_path / "run/run.json")["stages"][0]["validation"])


@pytest.mark.parametrize("loss_type", ["dapo", "grpo", "bnpo", "dr_grpo"])
def test_each_loss_weighs_tokens_as_trls_does(whisper, prepared, tmp_path, loss_type):
    keys = {"loss_type": loss_type, "max_completion_length": 30, "beta": 0, "epsilon_high": 0.28}
    trainer = SpeechGRPOTrainer(whisper, vowels, SpeechGRPOConfig(str(tmp_path), **keys), prepared)
    batches = [collate([trainer.train_dataset[index] for index in rows]) for rows in ((0, 1), (2, 3))]
    inputs, divisor = trainer.get_batch_samples(iter(batches), 2, trainer.args.device)
    tokens, ours, expected = sum(each["completions"].mask.sum() for each in inputs), 0, 0
    for each in inputs:
        # Every token is now half as likely again as it was, which is past the upper bound.
        each["completions"].log_probs -= torch.tensor(1.5).log()
        ours += trainer.compute_loss(trainer.policy, trainer._prepare_inputs(each), False, divisor).item()
        mask, advantages = each["completions"].mask.cpu(), each["advantages"]
        losses = -advantages * torch.where(advantages > 0, 1.28, 1.5) * mask
        expected += {
            "dapo": losses.sum() / tokens.item(),
            "grpo": (losses.sum(dim=-1) / mask.sum(dim=-1)).mean() / 2,
            "bnpo": losses.sum() / mask.sum() / 2,
            "dr_grpo": losses.sum() / (16 * 30) / 2,
        }[loss_type].item()
    assert ours == pytest.approx(expected, abs=1e-4)


def test_samples_serve_several_steps_and_such_a_run_resumes(whisper, prepared, tmp_path):
    keys = {
        "max_steps": 6,
        "num_iterations": 2,
        "save_strategy": "steps",
        "save_steps": 1,
        "eval_strategy": "no",
    }
    sampled = []

    def counted(completions):
        sampled.append(len(completions))
        return vowels(completions)

    def trainer(name, callbacks=None):
        args = SpeechGRPOConfig(str(tmp_path / name), num_generations=3, spec_augment=True, **keys)
        return SpeechGRPOTrainer(whisper, counted, args, prepared, callbacks=callbacks)

    trainer("unbroken").train()
    assert sampled.count(8 * 3) == 3
    with pytest.raises(KeyboardInterrupt):
        trainer("killed", [Kill()]).train()
    trainer("killed").train(resume_from_checkpoint=True)
    weights = (
        load_file(tmp_path / name / "checkpoint-6/adapter_model.safetensors")
        for name in ("killed", "unbroken")
    )
    torch.testing.assert_close(*weights)


@pytest.mark.parametrize("family", ["whisper", "qwen", "granite", "hearing_model"])
def test_one_beam_is_greedy_and_more_find_likelier_texts(family, request):
    policy = load_policy(request.getfixturevalue(family))
    greedy, one, four = policy.greedy(CLIPS), policy.beam_search(CLIPS, 1), policy.beam_search(CLIPS, 4)
    assert policy.texts(one) == policy.texts(greedy) and torch.equal(one.finished, greedy.finished)
    torch.testing.assert_close(one.log_probs, greedy.log_probs, atol=1e-4, rtol=0)
    assert (four.log_probs.sum(-1) / four.mask.sum(-1)).sum() > (
        one.log_probs.sum(-1) / one.mask.sum(-1)
    ).sum()


def test_a_plain_folder_against_a_file_of_hypotheses(apgrpo, whisper, listener, tmp_path):
    folder = tiny.make_folder(tmp_path / "in", 6, transcribed=6)
    lines = [f"{path.stem};{path.read_text().strip()}" for path in sorted(folder.glob("*.txt"))]
    command = [
        "evaluate",
        whisper,
        folder,
        tmp_path / "out",
        "--baseline",
        tmp_path / "theirs.csv",
        "--beams=2",
    ]
    (tmp_path / "theirs.csv").write_text("\n".join(["ID;Hypothesis", *lines[1:]]))
    assert "no text for 1 of the 6 clips" in apgrpo(*command, status=2).err
    (tmp_path / "theirs.csv").write_text("\n".join(["ID;Hypothesis", *lines]))
    apgrpo(*command)
    metrics, row = read_json(tmp_path / "out/metrics.json"), read_lines(tmp_path / "out/predictions.jsonl")[0]
    assert (metrics["clips"], metrics["baseline"]["wer"], metrics["method"]) == (6, 0, "zero-shot, 2 beams")
    assert not list((tmp_path / "out").rglob("*.parquet"))
    recording = folder / f"{row['id']}.wav"
    assert apgrpo("transcribe", whisper, recording, "--beams=2").out.split() == row["prediction"].split()
    assert "no beam search" in apgrpo("transcribe", listener, recording, "--beams=2", status=2).err


def test_a_model_that_only_pipeline_runs_is_a_baseline(apgrpo, whisper, prepared, tmp_path):
    tokenizer, other = transformers.AutoTokenizer.from_pretrained(whisper), str(tmp_path / "moonshine")
    sizes = {"hidden_size": 32, "intermediate_size": 32, "vocab_size": len(tokenizer)}
    config = transformers.MoonshineConfig(encoder_num_hidden_layers=1, decoder_num_hidden_layers=1, **sizes)
    torch.manual_seed(0)
    model = transformers.MoonshineForConditionalGeneration(config)
    model.generation_config.max_new_tokens = 4
    for part in (model, tokenizer, transformers.Wav2Vec2FeatureExtractor()):
        part.save_pretrained(other)
    apgrpo("evaluate", whisper, prepared, tmp_path / "out", "--baseline", other)
    row = read_lines(tmp_path / "out/predictions.jsonl")[0]
    samples = soundfile.read(prepared.parent / f"recordings/{row['id']}.wav", dtype="float32")[0]
    assert (
        row["baseline"]
        == transformers.pipeline("automatic-speech-recognition", other)(samples)["text"].strip()
        != ""
    )


def test_a_pushed_dataset_trains_by_its_hub_id(apgrpo, hub, whisper, prepared, tmp_path, capsys):  # noqa: F811
    apgrpo("push", prepared, "ann/data")
    assert run("whisper-tiny/apgrpo", whisper, "ann/data", tmp_path / "run", max_steps=1) == 0
    assert (
        read_json(tmp_path / "run/settings.json")["dataset"]
        == read_json(prepared / "apgrpo.json")["content_id"]
    )
    assert run("whisper-tiny/sft", whisper, "ann/other", tmp_path / "other") == 2
    assert "no dataset that `apgrpo push` sent" in capsys.readouterr().err


def test_compare_averages_seeds_and_nothing_else(apgrpo, whisper, prepared, tmp_path):
    runs = {"a": {"seed": 0}, "b": {"seed": 1}, "c": {"seed": 2, "warmup_steps": 0}}
    for name, keys in runs.items():
        assert (
            run(
                "whisper-tiny/sft",
                whisper,
                prepared,
                tmp_path / name,
                max_steps=3,
                learning_rate=0.02,
                **keys,
            )
            == 0
        )
        apgrpo("evaluate", tmp_path / name, prepared, tmp_path / name, "--overwrite")
    rates = [read_json(tmp_path / name / "metrics.json")["cer"] for name in "ab"]
    _, _, seeds, other = apgrpo("compare", *(tmp_path / name for name in runs)).out.splitlines()
    assert f"{statistics.mean(rates):.4f} ± {statistics.stdev(rates):.4f}" in seeds and "±" not in other


def test_all_folds_from_one_command_that_goes_on_when_stopped(apgrpo, whisper, tmp_path, monkeypatch):
    folder = tiny.make_folder(tmp_path / "in", 24, transcribed=24)
    rows = [{"file_name": f"clip{index:02}.wav", "speaker": "abc"[index % 3]} for index in range(24)]
    (folder / "metadata.jsonl").write_text("\n".join(map(json.dumps, rows)))
    (recipe := tmp_path / "quick.yaml").write_text(f"model_name_or_path: {whisper}\nmax_steps: 1")
    command = [
        "folds",
        "folder",
        folder,
        tmp_path / "out",
        "--no-evidence",
        *["--stage", "whisper-tiny/sft", recipe] * 2,
    ]
    assert "has no folds" in apgrpo(*command, status=2).err
    command, trained, train = [*command, "--protocol=held-out-speakers"], [], folds.train

    def stopped_once(recipe, **options):
        trained.append(recipe.training.output_dir)
        if len(trained) == 4:
            raise KeyboardInterrupt
        train(recipe, **options)

    monkeypatch.setattr(folds, "train", stopped_once)
    apgrpo(*command, status=130)
    assert "Pooled over 3 folds" in apgrpo(*command).out and len(trained) == 7
    metrics = read_json(tmp_path / "out/pooled/metrics.json")
    assert (metrics["clips"], metrics["method"], list(metrics["by_speaker"])) == (
        24,
        "SFT + SFT",
        list("abc"),
    )
    assert "another experiment" in apgrpo(*command, "--seed=1", status=2).err
