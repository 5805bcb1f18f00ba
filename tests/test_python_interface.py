"""The trainers as a user of TRL would call them, and every export's example."""

import inspect
import re
import shutil
import textwrap
from pathlib import Path

import numpy as np
import pytest
import soundfile
import tiny
import torch
from datasets import load_dataset
from peft import LoraConfig, get_peft_model
from safetensors.torch import load_file
from stored import read_json
from test_hub import BASE, hub  # noqa: F401
from transformers import AutoModelForCTC, Trainer, WhisperForConditionalGeneration, WhisperProcessor

import apgrpo_hf
from apgrpo_hf import (
    Recogniser,
    SpeechGRPOConfig,
    SpeechGRPOTrainer,
    SpeechSFTConfig,
    SpeechSFTTrainer,
    load_policy,
    train,
)
from apgrpo_hf.errors import InputError
from apgrpo_hf.metrics import count_word_errors
from apgrpo_hf.training import base, grpo, hooks, placeholders, ppo, rollouts, self_training, sft


@pytest.mark.parametrize("name", apgrpo_hf.__all__)
def test_every_export_has_an_example_that_runs(name, listener, spare_whisper, tones, tmp_path, monkeypatch):
    text = inspect.getdoc(getattr(apgrpo_hf, name))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("apgrpo_hf.planning.casting._LARGE_WIDTH", 32)
    tiny.make_folder(Path("recordings"), 14)
    shutil.copytree(tones, "data/mine")
    # Folders by the models' Hub ids stand in for them.
    shutil.copytree(listener, "nvidia/parakeet-ctc-0.6b")
    shutil.copytree(spare_whisper, "openai/whisper-tiny")
    example = textwrap.dedent(re.search(r"```python\n(.*?) *```", text, re.DOTALL)[1])
    assert "Args:" in text and f"{name}(" in example
    exec(example, {})


@pytest.fixture(scope="module")
def data(prepared):
    return load_dataset(str(prepared))


def config(folder, kind=SpeechSFTConfig, **settings):
    return kind(output_dir=str(folder), **{"max_steps": 2, "learning_rate": 0.01} | settings)


def last_weights(folder):
    return load_file(Path(folder, "checkpoint-2/adapter_model.safetensors"))


def test_a_name_a_loaded_model_a_policy_and_model_init_train_alike(whisper, data, tmp_path):
    def loaded():
        return WhisperForConditionalGeneration.from_pretrained(whisper)

    forms = [
        {"model": whisper},
        {"model": loaded()},
        {"model": loaded(), "processing_class": WhisperProcessor.from_pretrained(whisper)},
        {"model": load_policy(whisper)},
        {"model_init": loaded},
        {"model_init": lambda trial: whisper},
    ]
    for index, form in enumerate(forms):
        args, lora = config(tmp_path / f"{index}", SpeechGRPOConfig), LoraConfig(r=2, task_type="CAUSAL_LM")
        splits = {"train_dataset": data["train"], "eval_dataset": data["validation"]}
        SpeechGRPOTrainer(
            reward_funcs=["default", "wer"], args=args, peft_config=lora, **splits, **form
        ).train()
        torch.testing.assert_close(last_weights(tmp_path / f"{index}"), last_weights(tmp_path / "0"))
    assert all(weight.any() for weight in last_weights(tmp_path / "0").values())


def test_a_peft_model_keeps_its_adapter_and_validation_clips_are_held_out(parakeet, data, tmp_path):
    model = get_peft_model(
        AutoModelForCTC.from_pretrained(parakeet), LoraConfig(r=3, target_modules=["q_proj"])
    )
    trainer = SpeechSFTTrainer(model, config(tmp_path), data["train"])
    trainer.train()
    assert read_json(tmp_path / "adapter_config.json")["r"] == 3 and len(trainer.eval_dataset) == 2
    assert set(trainer.eval_dataset["id"]).isdisjoint(trainer.train_dataset["id"])


def test_model_init_starts_each_training_anew(parakeet, data, tmp_path):
    trainer = SpeechSFTTrainer(None, config(tmp_path / "a"), data["train"], model_init=lambda: parakeet)
    trainer.train()
    trainer.args.output_dir = str(tmp_path / "b")
    trainer.train()
    torch.testing.assert_close(last_weights(tmp_path / "a"), last_weights(tmp_path / "b"))


def test_predict_gives_the_texts_in_order_and_their_wer(whisper, data, tmp_path):
    trainer = SpeechSFTTrainer(whisper, config(tmp_path), data["train"])
    policy, clips = load_policy(whisper), data["test"]
    texts = [policy.texts(policy.greedy([apgrpo_hf.dataset.reading.waveform(row)]))[0] for row in clips]
    output = trainer.predict(clips)
    assert output.predictions == texts and output.label_ids == list(clips["text"])
    assert output.metrics["test_wer"] == count_word_errors(output.label_ids, texts).wer
    assert trainer.predict(clips.remove_columns("text")) == (texts, None, {})


@pytest.mark.parametrize(
    "name", ["compute_metrics", "compute_loss_func", "data_collator", "preprocess_logits_for_metrics"]
)
def test_an_argument_that_is_not_honoured_is_refused(name, whisper, data, tmp_path, no_weights):
    with pytest.raises(InputError, match=name):
        SpeechGRPOTrainer(whisper, "wer", config(tmp_path, SpeechGRPOConfig), data["train"], **{name: print})


@pytest.mark.parametrize(
    "setting",
    [
        *("label_smoothing_factor=0.1", "neftune_noise_alpha=5", "use_liger_kernel=true", "hub_revision=dev"),
        *("greater_is_better=true", "eval_on_start=false", "bf16_full_eval=true", "lora_task_type=CAUSAL_LM"),
        *("include_num_input_tokens_seen=all", "attn_implementation=eager", "load_best_model_at_end=true"),
    ],
)
def test_a_key_that_is_not_honoured_is_refused(setting, whisper, prepared, tmp_path, no_weights, capsys):
    assert recipe(whisper, prepared, tmp_path, f"--{setting}") == 2
    assert setting.split("=")[0] in capsys.readouterr().err


def recipe(model, dataset, output, *keys, name="whisper-tiny/sft"):
    given = [f"--model_name_or_path={model}", f"--dataset_name={dataset}", f"--output_dir={output}"]
    return train.main(
        ["--config", name, *given, "--max_steps=2", "--warmup_steps=0", "--learning_rate=0.01", *keys]
    )


@pytest.mark.parametrize("model", ["whisper", "parakeet"])
@pytest.mark.parametrize(
    ("key", "mark"),
    [
        ("use_dora=true", "magnitude"),
        ("load_in_4bit=true", "lora_B"),
        ("lora_target_modules=.*v_proj", "v_proj"),
    ],
)
def test_trls_model_keys_train_and_reload(model, key, mark, request, prepared, tmp_path, monkeypatch):
    layers, steps = set(), SpeechGRPOTrainer._make_inputs
    monkeypatch.setattr(
        SpeechGRPOTrainer,
        "_make_inputs",
        lambda self, batches: (
            layers.update(type(each).__name__ for each in self.policy.modules()) or steps(self, batches)
        ),
    )
    assert (
        recipe(
            request.getfixturevalue(model),
            prepared,
            tmp_path,
            f"--{key}",
            "--beta=0.1",
            name="whisper-tiny/apgrpo",
        )
        == 0
    )
    assert any(mark in name and weight.any() for name, weight in last_weights(tmp_path).items())
    assert ("Linear4bit" in layers) == ("4bit" in key) and load_policy(tmp_path).has_adapter


def test_a_ctc_model_takes_an_attention_implementation(parakeet, prepared, tmp_path, monkeypatch):
    used = []
    monkeypatch.setattr(
        SpeechSFTTrainer, "train", lambda self, _: used.append(self.policy.model.config._attn_implementation)
    )
    assert recipe(parakeet, prepared, tmp_path, "--attn_implementation=eager") == 0 and used == ["eager"]


def test_a_models_revision_is_used_and_stays_with_the_adapter(hub, prepared, tmp_path):  # noqa: F811
    assert recipe(BASE, prepared, tmp_path / "run", "--model_revision=v1") == 0
    assert read_json(tmp_path / "run/adapter_config.json")["revision"] == "v1"
    load_policy(tmp_path / "run")
    assert any("/v1/" in path for _, path in hub.requests) and not any(
        "/main/model" in path for _, path in hub.requests
    )
    assert 'revision="v1"' in (tmp_path / "run/README.md").read_text()


def test_the_language_comes_from_the_dataset_and_never_defaults_against_it(apgrpo, whisper, tmp_path):
    apgrpo(
        "prepare",
        "folder",
        tiny.make_folder(tmp_path / "in", 14, 14),
        tmp_path / "de",
        "--no-evidence",
        "--language=de",
    )
    assert SpeechSFTTrainer(whisper, config(tmp_path / "run"), tmp_path / "de").policy.language == "de"
    with pytest.raises(InputError, match="clips are in 'de'"):
        SpeechSFTTrainer(load_policy(whisper), config(tmp_path / "run"), tmp_path / "de")


def test_a_recogniser_takes_files_and_arrays_alike(listener, tones):
    recogniser, path = Recogniser(listener), tones.parent / "in/train/0.wav"
    samples, text = (
        soundfile.read(path, dtype="int16")[0],
        path.with_suffix(".txt").read_text().lower().strip("."),
    )
    assert recogniser(path) == recogniser(np.stack([samples.repeat(3)] * 2, axis=1), 48_000) == text
    with pytest.raises(InputError, match="samples, channels"):
        recogniser(np.zeros((2, 16_000)))


def test_only_one_file_overrides_trainers_private_methods():
    private = {name for name in vars(Trainer) if re.match("_[a-z]", name)}
    for module in (base, grpo, placeholders, ppo, rollouts, self_training, sft):
        classes = [
            each for each in vars(module).values() if getattr(each, "__module__", "") == module.__name__
        ]
        assert not any(private & vars(each).keys() for each in classes if inspect.isclass(each))
    assert (
        set(re.findall(r"super\(\)\.(_\w+)", inspect.getsource(hooks)))
        | {"_evaluate", "_determine_best_metric"}
        <= private
    )
