"""Audio tokens, and a text model as a recogniser."""

import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import soundfile
import tiny
import tiny_text_models
import torch
from datasets import load_dataset
from hypothesis import given
from hypothesis import strategies as st
from peft import LoraConfig
from peft.tuners.trainable_tokens import TrainableTokensLayer
from stored import assert_same_evidence, read_json, rows_of
from test_hub import REPO, hub  # noqa: F401
from test_policy import CLIPS, SEEDS, gradients
from transformers import SeamlessM4TFeatureExtractor, Wav2Vec2BertConfig, Wav2Vec2BertModel, WhisperModel

from apgrpo_hf import SpeechSFTConfig, SpeechSFTTrainer, load_policy, train
from apgrpo_hf.dataset.reading import PreparedDataset, waveform
from apgrpo_hf.errors import InputError
from apgrpo_hf.policies.autoregressive.vocabulary import rename_rarest_tokens
from apgrpo_hf.policies.text_lm.codebook import Codebook, SpeechEncoder

CPU = torch.device("cpu")


@pytest.fixture(scope="module")
def conformer(tmp_path_factory):
    folder = tmp_path_factory.mktemp("conformer")
    sizes = {"hidden_size": 16, "num_hidden_layers": 4, "num_attention_heads": 2, "intermediate_size": 16}
    Wav2Vec2BertModel(Wav2Vec2BertConfig(**sizes)).save_pretrained(folder)
    SeamlessM4TFeatureExtractor().save_pretrained(folder)
    return str(folder)


@pytest.mark.parametrize("encoder", ["whisper", "ctc", "conformer"])
def test_any_encoder_gives_25_tokens_a_second_that_tell_sounds_apart(encoder, request, tmp_path):
    time = np.arange(32_000, dtype=np.float32) / 16_000
    clip = np.sin(2 * np.pi * np.where(time < 1, 200, 3000) * time).astype(np.float32)
    fitted = Codebook.fit([clip, clip[::-1].copy()], request.getfixturevalue(encoder), None, 4, CPU)
    fitted.save(tmp_path)
    tokens = Codebook.load(str(tmp_path)).tokens(clip, CPU)
    assert (
        len(tokens) == 50
        and tokens[:25].bincount(minlength=4).tolist() != tokens[25:].bincount(minlength=4).tolist()
    )
    with torch.autocast("cpu"):
        assert torch.equal(fitted.tokens(clip, CPU), tokens)


def test_frames_are_the_chosen_layers_without_whispers_padding(whisper):
    clip, model = tiny.sound(0, 2), WhisperModel.from_pretrained(whisper)
    features = load_policy(whisper).processor.feature_extractor(
        clip, sampling_rate=16_000, return_tensors="pt"
    )
    states = model.encoder(features.input_features, output_hidden_states=True).hidden_states[1][0, :100]
    np.testing.assert_allclose(
        SpeechEncoder(whisper, 1, CPU)(clip), states.view(50, 2, -1).mean(1).detach(), atol=1e-5
    )
    with pytest.raises(InputError, match="has 2 layers"):
        SpeechEncoder(whisper, 3, CPU)


def test_a_codebook_refuses_an_encoder_whose_weights_changed(codebook, tmp_path):
    fitted = Codebook.load(codebook)
    fitted.encoder = tiny.make_ctc(tmp_path, seed=1)
    with pytest.raises(InputError, match="other weights"):
        fitted.tokens(CLIPS[0], CPU)


@pytest.mark.parametrize("design", ["llama", "gemma"])
@given(text=st.text("qxzjkvw é<>audio_01", max_size=20))
def test_any_text_can_still_be_spelt_without_the_tokens_that_were_taken(design, text):
    tokenizer = tiny_text_models.make_tokenizer(design)
    taken = rename_rarest_tokens(tokenizer, [f"<audio_{index}>" for index in range(12)])
    ids = tokenizer.encode(text, add_special_tokens=False)
    assert tokenizer.decode(ids) == text and set(taken).isdisjoint([*ids, *tokenizer.all_special_ids])
    assert taken == list(range(taken[0], taken[0] - 12, -1)) and taken[0] >= len(tokenizer) - 2


def plain_log_probs(policy, clips, completions):
    """The model's own forward pass on each text alone."""
    found = torch.zeros(completions.tokens.shape)
    tokenizer = policy.tokenizer
    banned = torch.arange(policy.model.config.vocab_size) >= len(tokenizer)
    banned[[*policy.audio_ids, *set(tokenizer.all_special_ids) - {tokenizer.eos_token_id}]] = True
    for index, clip in enumerate(clips):
        sounds = [f"<audio_{each}>" for each in policy.processor.codebook.tokens(clip, CPU)]
        prompt = [tokenizer.bos_token_id, *tokenizer.convert_tokens_to_ids(sounds)]
        prompt += tokenizer.encode("\n", add_special_tokens=False)
        for sample, (tokens, mask) in enumerate(
            zip(completions.tokens[index], completions.mask[index], strict=True)
        ):
            text = tokens[mask]
            logits = policy.model(input_ids=torch.tensor([prompt + text.tolist()])).logits[
                0, len(prompt) - 1 : -1
            ]
            logits = logits.masked_fill(banned, -torch.inf) / completions.temperature
            found[index, sample, : len(text)] = logits.log_softmax(-1)[range(len(text)), text]
    return found


@pytest.mark.parametrize("design", tiny_text_models.DESIGNS)
def test_trained_rows_give_what_peft_gives_without_copying_the_table(design, codebook, tmp_path, monkeypatch):
    policy = load_policy(tiny_text_models.make_language_model(tmp_path, design), codebook=codebook)
    policy.add_adapter(LoraConfig(r=2))
    rows = [weight for name, weight in policy.named_parameters() if "tokens_delta" in name]
    for weight in rows:
        weight.data.normal_()
    ids = torch.tensor([[5, *policy.audio_ids[:3], 7, policy.audio_ids[0]]])

    def logits_and_gradients():
        logits = policy.model(input_ids=ids).logits
        return logits, torch.autograd.grad(logits.square().mean(), rows)

    with monkeypatch.context() as patch:
        patch.delattr(TrainableTokensLayer, "forward_adapters")
        ours = logits_and_gradients()
    for module in policy.modules():
        if isinstance(module, TrainableTokensLayer):
            module.__class__ = TrainableTokensLayer
    torch.testing.assert_close(ours, logits_and_gradients())


@pytest.mark.parametrize("design", tiny_text_models.DESIGNS)
def test_sampler_scorer_and_the_models_own_pass_agree(design, codebook, tmp_path):
    policy = load_policy(tiny_text_models.make_language_model(tmp_path, design), codebook=codebook)
    policy.add_adapter(LoraConfig(r=2, lora_alpha=1, init_lora_weights=False))
    completions = policy.train().sample(CLIPS, 3, 0.8, SEEDS)
    plain = plain_log_probs(policy, CLIPS, completions)
    assert plain.isfinite().all() and len(completions.mask.sum(-1).unique()) > 1
    torch.testing.assert_close(completions.log_probs, plain, atol=1e-4, rtol=0)
    trained = {name: weight for name, weight in policy.named_parameters() if weight.requires_grad}
    assert any(weight.shape == (tiny_text_models.SOUNDS, 16) for weight in trained.values())
    expected = gradients(policy, plain)
    for _ in ("with a shared prompt", "recomputing"):
        log_probs = policy(CLIPS, completions).log_probs
        torch.testing.assert_close(log_probs, plain, atol=1e-4, rtol=0)
        torch.testing.assert_close(gradients(policy, log_probs), expected, atol=1e-3, rtol=1e-3)
        policy.activation_checkpointing_enable()
    assert policy.texts(policy.sample(CLIPS[2:], 3, 0.8, SEEDS[2:])) == policy.texts(completions)[6:]


@pytest.fixture(scope="module", params=["lora", "whole"])
def taught(request, text_model, codebook, prepared, tmp_path_factory):
    """A run that tells `0.wav` from `1.wav`, which lie in it."""
    run, policy = tmp_path_factory.mktemp("secret-folder"), load_policy(text_model, codebook=codebook)
    if request.param == "whole":
        policy.train_whole()
    clips = PreparedDataset.open(prepared).split("train").take(2)
    clips = clips.map(lambda _, index: {"text": ["nope", "open"][index]}, with_indices=True)
    args = SpeechSFTConfig(
        output_dir=str(run), max_steps=80, learning_rate=0.02, eval_strategy="no", save_strategy="no"
    )
    SpeechSFTTrainer(policy, args, clips, clips).train()
    for index, clip in enumerate(clips):
        soundfile.write(run / f"{index}.wav", waveform(clip), 16_000)
    return run


def heard(apgrpo, model, folder):
    return apgrpo("transcribe", model, folder / "0.wav", folder / "1.wav").out.split()[1::2]


def test_the_codebook_travels_with_the_model(apgrpo, taught, prepared, tmp_path):
    assert heard(apgrpo, taught, taught) == ["nope", "open"]
    apgrpo("evaluate", taught, prepared, tmp_path / "result", "--split=train")
    assert read_json(tmp_path / "result/metrics.json")["clips"] == 16
    if (taught / "adapter_config.json").exists():
        apgrpo("export", taught, tmp_path / "plain")
        assert heard(apgrpo, tmp_path / "plain", taught) == ["nope", "open"]


def test_it_survives_the_hub_without_giving_away_a_path(
    apgrpo,
    hub,  # noqa: F811
    taught,
    text_model,
    ctc,
    tmp_path,
    monkeypatch,
    capsys,
):
    for name, folder in (("acme/text", text_model), ("acme/encoder", ctc)):
        hub.add(name, {path.name: path.read_bytes() for path in Path(folder).iterdir()})
    run = shutil.copytree(taught, tmp_path / "run")
    assert "nobody else could load" in apgrpo("push", run, REPO, "--base-model=acme/text", status=2).err
    (run / "codebook.json").write_text((run / "codebook.json").read_text().replace(ctc, "acme/encoder"))
    apgrpo("push", run, REPO, "--base-model=acme/text")
    sent = hub.repos["model", REPO]["files"]
    assert not any(str(taught.parent).encode() in content for content in sent.values())
    assert heard(apgrpo, REPO, taught) == ["nope", "open"]
    monkeypatch.chdir(tmp_path)
    shutil.copyfile(taught / "1.wav", "recording.wav")
    exec(re.search(r"```python\n(.*?)```", sent["README.md"].decode(), re.DOTALL)[1], {})
    assert capsys.readouterr().out.strip() == "open"


def test_it_keeps_its_hearing_when_it_gains_a_placeholder(taught):
    policy = load_policy(taught)
    policy.add_placeholder()
    clips = [soundfile.read(taught / f"{index}.wav", dtype="float32")[0] for index in (0, 1)]
    assert policy.texts(policy.greedy(clips)) == ["nope", "open"]
    assert policy.transcript(policy.token_ids("a <ph> <ph> b")) == "a <ph> <ph> b"


def test_stored_tokens_spare_training_the_encoder(
    apgrpo, text_model, codebook, prepared, tmp_path, monkeypatch
):
    data = shutil.copytree(prepared, tmp_path / "data")
    assert "audio_tokens" not in load_dataset(str(data))["test"].column_names
    apgrpo("tokenize", codebook, data)
    assert "audio_tokens" in load_dataset(str(data))["test"].column_names
    assert_same_evidence(rows_of(prepared), rows := rows_of(data))
    for row in rows.values():
        assert row["audio_tokens"] == Codebook.load(codebook).tokens(waveform(row), CPU).tolist()
    monkeypatch.setattr(Codebook, "tokens", lambda *_: pytest.fail("The encoder ran."))
    apgrpo("tokenize", codebook, data)
    keys = [
        f"--model_name_or_path={text_model}",
        f"--dataset_name={data}",
        f"--output_dir={tmp_path / 'run'}",
    ]
    for last in ("--dry-run", "--max_steps=1"):
        assert train.main(["--config", "smollm2-135m/sft", *keys, f"--codebook={codebook}", last]) == 0


def test_a_codebook_is_for_a_text_model_that_has_none(
    apgrpo, text_model, whisper, codebook, prepared, tmp_path
):
    assert "fit-codebook" in apgrpo("evaluate", text_model, prepared, tmp_path, status=2).err
    with pytest.raises(InputError, match="hears already"):
        load_policy(whisper, codebook=codebook)
    refusal = apgrpo("fit-codebook", prepared, tmp_path, "--encoder", whisper, status=2).err
    assert "1024 tokens need as many frames" in refusal
