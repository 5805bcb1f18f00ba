"""CTC models through the commands: training, using and publishing them."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
import soundfile
import tiny
import tiny_ctc
import torch
from peft import PeftModel
from safetensors.torch import load_file
from stored import read_json, read_lines
from test_hub import REPO, hub  # noqa: F401
from test_training import Kill
from transformers import AutoModelForCTC, pipeline

from apgrpo_hf import (
    Recogniser,
    SpeechGRPOConfig,
    SpeechGRPOTrainer,
    SpeechSFTConfig,
    SpeechSFTTrainer,
    adapt,
    train,
)
from apgrpo_hf.dataset.reading import PreparedDataset

QUICK = {
    "learning_rate": 0.01,
    "max_steps": 30,
    "augment": False,
    "eval_strategy": "no",
    "save_strategy": "no",
}


def run(recipe, model, dataset, output, *extra, **keys):
    keys |= {"model_name_or_path": model, "dataset_name": dataset, "output_dir": output}
    return train.main(["--config", recipe, *(f"--{key}={value}" for key, value in keys.items()), *extra])


@pytest.mark.parametrize(
    ("recipe", "keys"),
    [
        ("parakeet/apgrpo", {"reward_funcs": "wer", "anchor_sample": False, "temperature": 1}),
        ("parakeet/apgrpo", {"reward_funcs": "default", "anchor_sample": False, "temperature": 1}),
        ("parakeet/self-training", {}),
        ("parakeet/sft", {}),
        ("parakeet/sft", {"use_peft": False, "learning_rate": 0.003}),
    ],
    ids=["grpo on wer", "grpo on default", "self-training", "sft", "sft without lora"],
)
def test_it_learns_a_task_that_needs_listening(apgrpo, biased, tones, tmp_path, recipe, keys):
    assert run(recipe, biased, tones, tmp_path / "run", **QUICK | keys) == 0
    apgrpo("evaluate", tmp_path / "run", tones, tmp_path / "result", "--baseline", biased)
    metrics = read_json(tmp_path / "result/metrics.json")
    assert metrics["baseline"]["wer"] > 0.5 and metrics["wer"] < 0.1


@pytest.fixture(scope="module")
def adapted(biased, listener, tmp_path_factory):
    """By `adapt`, which sees transcripts only of the test clips."""
    root = tmp_path_factory.mktemp("secret-folder")
    folder = tiny_ctc.make_folder(root / "in", transcribed=["test"])
    return adapt(
        folder,
        root / "run",
        model=biased,
        anchor_model=listener,
        ctc_model=listener,
        learning_rate=0.01,
        max_steps=30,
        augment=False,
    )


def test_the_adapter_loads_with_plain_peft_and_exports(apgrpo, adapted, biased, tmp_path):
    clip, text = tiny_ctc.utterance(77, ["open", "water", "red"])
    assert adapted.metrics["wer"] < 0.1 < 0.5 < adapted.metrics["baseline"]["wer"]
    model = PeftModel.from_pretrained(AutoModelForCTC.from_pretrained(biased), adapted.model)
    direct = pipeline("automatic-speech-recognition", str(adapted.model))
    parts = {"tokenizer": direct.tokenizer, "feature_extractor": direct.feature_extractor}
    recognise = pipeline("automatic-speech-recognition", model=model, **parts)
    assert direct(clip)["text"] == text
    apgrpo("export", adapted.model, tmp_path / "plain")
    exported = pipeline("automatic-speech-recognition", str(tmp_path / "plain"))
    assert recognise(clip)["text"] == exported(clip)["text"] == Recogniser(tmp_path / "plain")(clip) == text
    assert read_json(tmp_path / "plain/run.json")["base_model"] == biased


@pytest.mark.parametrize("is_merged", [False, True])
def test_it_comes_back_from_the_hub(apgrpo, hub, adapted, biased, tmp_path, monkeypatch, capsys, is_merged):  # noqa: F811
    hub.add("acme/parakeet", {path.name: path.read_bytes() for path in Path(biased).iterdir()})
    monkeypatch.chdir(tmp_path)
    if is_merged:
        apgrpo("export", adapted.model, "plain")
    apgrpo("push", "plain" if is_merged else adapted.model, REPO, "--base-model=acme/parakeet")
    sent, (clip, text) = hub.repos["model", REPO]["files"], tiny_ctc.utterance(77, ["open", "water", "red"])
    assert not any(str(adapted.model.parents[1]).encode() in content for content in sent.values())
    soundfile.write("recording.wav", clip, 16_000)
    assert apgrpo("transcribe", REPO, "recording.wav").out.strip() == text
    exec(re.search(r"```python\n(.*?)```", sent["README.md"].decode(), re.DOTALL)[1], {})
    assert capsys.readouterr().out.strip() == text


def test_a_large_ctc_model_is_its_own_evidence(apgrpo, listener, tmp_path, monkeypatch):
    monkeypatch.setattr("apgrpo_hf.planning.casting._LARGE_WIDTH", 32)
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    folder = tiny_ctc.make_folder(tmp_path / "in", transcribed=[])
    assert (
        "WER is unknown"
        in apgrpo("adapt", folder, tmp_path / "out", "--model", listener, "--max-steps=2").out
    )
    evidence = read_json(tmp_path / "out/dataset/apgrpo.json")["evidence"]
    assert evidence["anchor_model"] == evidence["ctc_model"] == listener
    run = read_json(tmp_path / "out/run.json")
    assert run["stages"][0]["settings"]["listen_again"] and (run["chosen_by"], run["helped"]) == (
        "last",
        None,
    )


def test_a_resumed_run_with_batches_by_length_equals_an_unbroken_one(biased, tones, tmp_path):
    def trainer(name, callbacks=None):
        settings = {
            "max_steps": 7,
            "save_strategy": "steps",
            "save_steps": 3,
            "per_device_train_batch_size": 2,
        }
        settings |= {"augment": True, "anchor_sample": True, "train_sampling_strategy": "group_by_length"}
        args = SpeechGRPOConfig(output_dir=str(tmp_path / name), learning_rate=0.01, **settings)
        return SpeechGRPOTrainer(biased, "default", args, tones, callbacks=callbacks)

    trainer("unbroken").train()
    with pytest.raises(KeyboardInterrupt):
        trainer("killed", [Kill()]).train()
    trainer("killed").train(resume_from_checkpoint=True)
    killed, unbroken = (
        load_file(tmp_path / run / "checkpoint-7/adapter_model.safetensors") for run in ("killed", "unbroken")
    )
    torch.testing.assert_close(killed, unbroken)
    assert all(weight.any() for weight in killed.values())


def test_transcripts_that_it_cannot_learn_are_skipped_and_counted(parakeet, tones, tmp_path, caplog):
    texts = ["red", "да", "red " * 40]
    clips = (
        PreparedDataset.open(tones)
        .split("train")
        .take(3)
        .map(lambda _, i: {"text": texts[i]}, with_indices=True)
    )
    trainer = SpeechSFTTrainer(parakeet, SpeechSFTConfig(output_dir=str(tmp_path), max_steps=1), clips, clips)
    trainer.train()
    assert list(trainer.train_dataset["text"]) == ["red"] and "cannot write" in caplog.text
    assert read_json(tmp_path / "run.json")["stages"][0]["settings"]["skipped_clips"] == 2


@pytest.mark.parametrize(
    ("recipe", "keys", "cause"),
    [
        ("whisper-tiny/ppo", {"reward_funcs": "wer"}, "token by token"),
        ("ras/placeholders", {}, "cannot learn to write a placeholder"),
        ("parakeet/apgrpo", {"reward_funcs": "ras"}, "has no placeholder"),
        ("parakeet/sft", {"lora_target_modules": "decoder"}, "no decoder to train"),
        ("parakeet/sft", {"input_dropout": 0.1}, "cannot take `input_dropout`"),
        ("parakeet/sft", {"codebook": "any"}, "hears already"),
    ],
)
def test_what_it_cannot_do_is_refused_before_weights_load(
    parakeet, tones, tmp_path, no_weights, capsys, recipe, keys, cause
):
    assert run(recipe, parakeet, tones, tmp_path / "run", **keys) == 2
    assert cause in capsys.readouterr().err and not (tmp_path / "run").exists()


def test_phonemes_and_other_languages_are_refused(apgrpo, parakeet, tmp_path, no_weights):
    phones = tiny.make_ctc(tmp_path / "phones", tiny.PHONES)
    assert "writes phonemes" in apgrpo("transcribe", phones, "any.wav", status=2).err
    assert "does not cover" in apgrpo("transcribe", parakeet, "any.wav", "--language=de", status=2).err


@pytest.mark.parametrize("model", ["parakeet", "ctc"])
def test_a_dry_run_estimates_its_memory(model, request, tones, tmp_path, capsys):
    name = request.getfixturevalue(model)
    request.getfixturevalue("no_weights")
    assert run("parakeet/apgrpo", name, tones, tmp_path / "run", "--dry-run") == 0
    assert "GiB" in capsys.readouterr().out


def test_subtitles_and_gaps_follow_the_words_times(apgrpo, listener, tmp_path, monkeypatch):
    first, second = (
        tiny_ctc.utterance(0, words)[0] for words in (["red", "water"], ["open", "water", "red"])
    )
    silence = np.zeros(3 * 16_000, np.float32)
    pieces = [(0.0, first), (10.0, silence), (20.0, second)]
    monkeypatch.setattr("apgrpo_hf.inference.recogniser.cut_at_pauses", lambda blocks: pieces)
    soundfile.write(tmp_path / "a.wav", first, 16_000)

    def transcribe(*options):
        return apgrpo("transcribe", listener, tmp_path / "a.wav", *options).out

    words = json.loads(transcribe("--format=json"))["segments"][1]["words"]
    assert [word["text"] for word in words] == ["open", "water", "red"]
    assert [word["start"] for word in words] == pytest.approx([20.3, 20.8, 21.3], abs=0.25)
    assert f"00:00:{words[0]['start']:06.3f} --> 00:00:21" in transcribe("--format=vtt")
    low, middle, _ = sorted(word["probability"] for word in words)
    shown = json.loads(transcribe("--format=json", f"--abstain={(low + middle) / 2}"))["segments"][1]
    expected = ["[…]" if word["probability"] == low else word["text"] for word in words]
    assert shown["text"].split() == [word["text"] for word in shown["words"]] == expected


def test_it_can_be_reranked_and_tuned_to_abstain(apgrpo, biased, listener, tones, tmp_path):
    apgrpo("evaluate", biased, tones, tmp_path / "a", "--rerank", "--baseline", biased)
    metrics = read_json(tmp_path / "a/metrics.json")
    assert metrics["wer"] < metrics["baseline"]["wer"]
    apgrpo("evaluate", biased, tones, tmp_path / "b", "--abstain=tuned", "--baseline", biased)
    assert read_json(tmp_path / "b/metrics.json")["change"]["ras"]["difference"] > 0
    assert any("<ph>" in row["prediction"] for row in read_lines(tmp_path / "b/predictions.jsonl"))
