"""The placeholder, from training to the Hub and back."""

import re

import pytest
import soundfile
import tiny
import torch
from hypothesis import given
from hypothesis import strategies as st
from one_step import Vowels
from peft import LoraConfig
from safetensors.torch import load_file
from stored import read_json, read_lines
from test_hub import BASE, REPO, hub  # noqa: F401
from test_training import Kill
from transformers import pipeline

from apgrpo_hf import (
    SpeechGRPOConfig,
    SpeechGRPOTrainer,
    SpeechPlaceholderConfig,
    SpeechPlaceholderTrainer,
    SpeechSFTConfig,
    SpeechSFTTrainer,
    load_policy,
    train,
)
from apgrpo_hf.dataset.reading import PreparedDataset, waveform
from apgrpo_hf.evidence.jobs import HearWords
from apgrpo_hf.policies.sampling import nucleus
from apgrpo_hf.training.batches import collate

TEXT = "a <ph> <ph> b"


@pytest.fixture(scope="module", params=["lora", "whole"])
def taught(request, spare_whisper, prepared, tmp_path_factory):
    """A run that writes TEXT for `clip.wav`, which lies in it."""
    run, policy = tmp_path_factory.mktemp("secret-folder"), load_policy(spare_whisper)
    policy.add_placeholder()
    if request.param == "whole":
        policy.train_whole(freeze_encoder=True)
    clips = PreparedDataset.open(prepared).split("train").take(1).map(lambda _: {"text": TEXT})
    args = SpeechSFTConfig(
        output_dir=str(run), max_steps=60, learning_rate=0.02, eval_strategy="no", save_strategy="no"
    )
    SpeechSFTTrainer(policy, args, clips, clips).train()
    soundfile.write(run / "clip.wav", waveform(clips[0]), 16_000)
    return run


def test_two_placeholders_survive_saving_merging_and_a_plain_pipeline(apgrpo, taught, tmp_path):
    clip, policy = soundfile.read(taught / "clip.wav", dtype="float32")[0], load_policy(taught)
    assert policy.texts(policy.greedy([clip])) == [TEXT]
    assert policy.token_ids(TEXT).count(policy.placeholder) == 2
    assert policy.transcript(policy.token_ids("zq")) == "zq"
    assert apgrpo("transcribe", taught, taught / "clip.wav").out == "a […] b\n"
    plain = taught
    if policy.has_adapter:
        apgrpo("export", taught, plain := tmp_path / "plain")
    recognise = pipeline("automatic-speech-recognition", str(plain))
    assert recognise(clip, generate_kwargs={"num_beams": 1, "max_new_tokens": 40})["text"].strip() == TEXT


def test_two_placeholders_survive_the_hub(apgrpo, hub, taught, spare_whisper, tmp_path, monkeypatch, capsys):  # noqa: F811
    files = hub.repos["model", BASE]["files"]
    files |= {path.name: path.read_bytes() for path in (tmp_path / spare_whisper).iterdir()}
    sent = hub.add(REPO, {"adapter_config.json": b"stale"}, private=True)["files"]
    apgrpo("push", taught, REPO, "--base-model", BASE)
    assert not any(str(taught.parent).encode() in content for content in sent.values())
    assert "clip.wav" not in sent and "seen_takes.json" not in sent
    assert apgrpo("transcribe", REPO, taught / "clip.wav").out == "a […] b\n"
    monkeypatch.chdir(tmp_path)
    (tmp_path / "recording.wav").write_bytes((taught / "clip.wav").read_bytes())
    exec(re.search(r"```python\n(.*?)```", sent["README.md"].decode(), re.DOTALL)[1], {})
    assert capsys.readouterr().out.strip() == TEXT


def test_the_report_shows_gaps_and_an_anchor_model_leaves_none(
    apgrpo, taught, prepared, spare_whisper, tmp_path
):
    printed = apgrpo("evaluate", taught, prepared, tmp_path, "--split=train", "--baseline", spare_whisper)
    apgrpo("evaluate", taught, prepared, tmp_path / "alone", "--split=train")
    metrics, page = read_json(tmp_path / "metrics.json"), (tmp_path / "alone/report.html").read_text()
    assert metrics["gaps"] and "RAS went from" in printed.out and metrics["base_model"] == spare_whisper
    assert re.search(r"<dd>.*<mark>\[…\]</mark>", page) and "&lt;ph" not in page
    (words,) = HearWords(str(taught), "en")([(taught / "clip.wav").read_bytes()])
    assert words and not any("<ph>" in word for word, _ in words)


def test_an_adapter_keeps_what_it_learnt_when_it_gains_a_placeholder(spare_whisper):
    policy, clips = load_policy(spare_whisper), [tiny.sound(0)]
    policy.add_adapter(LoraConfig(r=2, init_lora_weights=False))
    before = policy(clips, completions := policy.completions_of(["red"])).log_probs
    policy.add_placeholder()
    torch.testing.assert_close(policy(clips, completions).log_probs, before)
    assert any(
        "trainable_tokens" in name for name, weight in policy.named_parameters() if weight.requires_grad
    )


def test_targets_mark_the_starting_models_errors_however_the_policy_has_changed(
    spare_whisper, prepared, tmp_path
):
    clips = PreparedDataset.open(prepared).split("test")
    batch, policy = collate(list(clips)), load_policy(spare_whisper)
    heard = policy.texts(policy.greedy(batch.clips))
    batch.rows[0]["text"], batch.rows[1]["text"] = heard[0], f"{heard[1]} red"
    trainer = SpeechPlaceholderTrainer(
        policy, SpeechPlaceholderConfig(output_dir=str(tmp_path)), clips, clips
    )
    for weight in policy.parameters():
        weight.data += 0.3 * weight.requires_grad
    right, short, wrong, _ = trainer._targets(batch)
    assert right.split() == heard[0].split() and short.split() == [*heard[1].split(), *["<ph>"] * 4]
    assert set(wrong.split()) == {"<ph>"}
    trainer.args.transcript_share, whole = 0.75, []
    for trainer.state.global_step in range(12):
        whole += [
            a == row["text"] for a, row in zip(trainer._targets(batch)[1:], batch.rows[1:], strict=True)
        ]
    assert 0.6 < sum(whole) / len(whole) < 0.9

    trainer.args.placeholder_for_each, batch.rows[2]["text"] = "word", "red " * 10
    marked = []
    for trainer.state.global_step in range(8):
        right, _, wrong, _ = trainer._targets(batch)
        assert right == heard[0] and len(wrong.split()) == 10 and set(wrong.split()) <= {"red", "<ph>"}
        marked.append(wrong.count("<ph>"))
    assert 12 < sum(marked) < 28 and max(marked) < 10


def test_both_stages_run_whole_and_grpo_needs_the_first(spare_whisper, prepared, tmp_path, capsys):
    def stage(name, start, status=0):
        keys = {"model_name_or_path": start, "dataset_name": prepared, "output_dir": tmp_path / name}
        keys |= {"max_steps": 6, "learning_rate": 0.02, "warmup_steps": 0, "per_device_train_batch_size": 2}
        keys |= {"gradient_accumulation_steps": 1, "eval_strategy": "no"}
        assert train.main(["--config", f"ras/{name}", *(f"--{k}={v}" for k, v in keys.items())]) == status
        return status or load_file(tmp_path / name / "model.safetensors")

    stage("grpo", spare_whisper, status=2)
    assert "has no placeholder" in capsys.readouterr().err
    start, first = load_file(f"{spare_whisper}/model.safetensors"), stage("placeholders", spare_whisper)
    assert {name.split(".")[1] for name in start if not torch.equal(start[name], first[name])} == {"decoder"}
    stage("grpo", tmp_path / "placeholders")
    summary = read_json(tmp_path / "grpo/run.json")
    assert [each["method"] for each in summary["stages"]] == ["placeholders", "grpo"]
    assert (
        summary["base_model"] == spare_whisper and "GRPO on ras" in (tmp_path / "grpo/README.md").read_text()
    )


def test_a_noisy_run_on_whole_weights_resumes_exactly(spare_whisper, prepared, tmp_path):
    def trainer(name, callbacks=None):
        policy, data = load_policy(spare_whisper), PreparedDataset.open(prepared)
        policy.train_whole()
        settings = {
            "max_steps": 5,
            "save_strategy": "steps",
            "save_steps": 3,
            "per_device_train_batch_size": 2,
        }
        settings |= {
            "snr": ["clean", 0],
            "augment": True,
            "padding_stride": 8,
            "top_p": 0.9,
            "logging_steps": 1,
        }
        args = SpeechGRPOConfig(output_dir=str(tmp_path / name), learning_rate=1e-3, **settings)
        splits = data.split("train"), data.split("validation")
        return SpeechGRPOTrainer(policy, Vowels(), args, *splits, callbacks=callbacks)

    (unbroken := trainer("unbroken")).train()
    kl = [entry["kl"] for entry in unbroken.state.log_history if "kl" in entry]
    assert kl[0] < 1e-6 < kl[-1]
    with pytest.raises(KeyboardInterrupt):
        trainer("killed", [Kill()]).train()
    trainer("killed").train(resume_from_checkpoint=True)
    for name in ("model.safetensors", "checkpoint-5/model.safetensors"):
        torch.testing.assert_close(*(load_file(tmp_path / run / name) for run in ("killed", "unbroken")))


def test_evaluate_adds_seeded_noise_and_abstains_by_rule(apgrpo, whisper, prepared, tmp_path):
    def run(name, *options):
        apgrpo("evaluate", whisper, prepared, tmp_path / name, *options)
        texts = [row["prediction"] for row in read_lines(tmp_path / name / "predictions.jsonl")]
        return texts, read_json(tmp_path / name / "metrics.json")

    (clean, plain), (noisy, metrics) = run("clean"), run("noisy", "--snr=0")
    assert clean != noisy == run("again", "--snr=0", "--abstain=0")[0] and "anchor_model" not in metrics
    for rule in ("tuned", "reference"):
        assert plain["ras"] < run(rule, "--abstain", rule, "--alpha=0.3")[1]["ras"] == pytest.approx(-0.3)
    assert "(0 dB) WER" in apgrpo("compare", tmp_path / "clean", tmp_path / "noisy").out
    clip = tiny.make_folder(tmp_path / "in", 1) / "clip00.wav"
    assert apgrpo("transcribe", whisper, clip, "--abstain=1").out == "[…]\n"


@given(st.integers(0, 999), st.sampled_from([0.1, 0.5, 0.95]), st.sampled_from([0.3, 4]))
def test_the_nucleus_is_the_fewest_tokens_that_hold_top_p(seed, top_p, spread):
    log_probs = (spread * torch.randn(3, 50, generator=torch.Generator().manual_seed(seed))).log_softmax(-1)
    for row, kept in zip(log_probs.exp(), nucleus(log_probs, top_p).isfinite(), strict=True):
        assert row[kept].sum() >= top_p > row[kept].sum() - row[kept].min()
        assert (row[~kept] < row[kept].min()).all()
