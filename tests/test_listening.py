"""A model that makes its own evidence again as it learns, and hears distorted features."""

import numpy as np
import pytest
import tiny
import tiny_ctc
import torch
from safetensors.torch import load_file
from stored import read_json
from test_training import Kill

from apgrpo_hf import (
    SpeechGRPOConfig,
    SpeechGRPOTrainer,
    SpeechSelfTrainer,
    SpeechSelfTrainingConfig,
    load_policy,
    prepare,
)
from apgrpo_hf.dataset.columns import anchor_transcript
from apgrpo_hf.dataset.reading import PreparedDataset, waveform
from apgrpo_hf.errors import InputError
from apgrpo_hf.policies.distortion import Distortion
from apgrpo_hf.training.selection import Selection, Validation

LISTENING = {"listen_again": True, "metric_for_best_model": "last", "learning_rate": 0.01}


def test_each_epoch_is_judged_by_what_the_model_then_hears_in_the_clean_clips(listener, tones, tmp_path):
    clips, seen, expected = PreparedDataset.open(tones).split("train").take(4), [], []
    samples = list(map(waveform, clips))

    def shorter(completions, id, anchors, ppg):
        """It sees one step's evidence before the step changes the model."""
        if policy.training:
            first = id.index(clips[0]["id"])
            seen.append((anchor_transcript(anchors[first]), ppg[first][:, 32]))
            with policy.using(distortion=None):
                text, frames = policy.texts(policy.greedy(samples))[0], policy.log_posteriors(samples)[0]
            expected.append((text, frames.max(axis=1)))
        return [-len(text) for text in completions]

    policy = load_policy(listener)
    args = SpeechGRPOConfig(str(tmp_path), num_train_epochs=8, spec_augment=True, beta=0, **LISTENING)
    SpeechGRPOTrainer(policy, shorter, args, clips, clips).train()
    for (text, best), (own_text, own_best) in zip(seen, expected, strict=True):
        assert text == own_text
        np.testing.assert_allclose(best, own_best, atol=0.01)
    assert len(seen) == 8 and np.abs(seen[-1][1] - seen[0][1]).max() > 0.1


@pytest.mark.parametrize("case", ["ctc grpo", "ctc self-training", "whisper grpo"])
def test_a_run_that_is_stopped_within_an_epoch_resumes_exactly(request, case, tmp_path):
    names = ("listener", "tones") if "ctc" in case else ("whisper", "prepared")
    model, dataset = map(request.getfixturevalue, names)
    settings = {"max_steps": 7, "save_strategy": "steps", "save_steps": 3, "per_device_train_batch_size": 4}
    settings |= LISTENING | {"spec_augment": True, "eval_strategy": "no"}

    def trainer(name, callbacks=None, **changes):
        keys = settings | changes | {"output_dir": str(tmp_path / name)}
        if "grpo" in case:
            args = SpeechGRPOConfig(anchor_sample=True, num_generations=3, **keys)
            return SpeechGRPOTrainer(model, "default", args, dataset, callbacks=callbacks)
        return SpeechSelfTrainer(model, SpeechSelfTrainingConfig(**keys), dataset, callbacks=callbacks)

    trainer("unbroken").train()
    with pytest.raises(KeyboardInterrupt):
        trainer("killed", [Kill()]).train()
    trainer("killed").train(resume_from_checkpoint=True)
    killed, unbroken = (tmp_path / run / "checkpoint-7" for run in ("killed", "unbroken"))
    torch.testing.assert_close(*(load_file(run / "adapter_model.safetensors") for run in (killed, unbroken)))
    assert read_json(killed / "heard.json") == read_json(unbroken / "heard.json")
    assert read_json(killed / "heard.json")["epoch"] == 1


@pytest.mark.parametrize("kind", ["parakeet_ctc", "wav2vec2", "wav2vec2-bert"])
def test_a_clips_distortion_goes_by_the_seed_and_not_by_its_batch(tmp_path, kind):
    policy = load_policy(tiny_ctc.make_model(tmp_path, kind))
    clips = [tiny_ctc.utterance(seed)[0] for seed in range(3)]

    def heard(seed, clips):
        with policy.using(distortion=seed and Distortion(seed)):
            return policy.log_posteriors(clips)[0]

    np.testing.assert_allclose(heard(1, clips), heard(1, clips[:1]), atol=1e-4)
    assert len({heard(seed, clips).tobytes() for seed in (None, 1, 2)}) == 3


def test_what_cannot_work_is_refused_before_weights_load(parakeet, qwen, ctc, tones, tmp_path, no_weights):
    with pytest.raises(InputError, match="made evidence for"):
        SpeechGRPOTrainer(parakeet, "default", SpeechGRPOConfig(str(tmp_path), **LISTENING), tones)
    with pytest.raises(InputError, match="spec_augment"):
        SpeechGRPOTrainer(qwen, "default", SpeechGRPOConfig(str(tmp_path), spec_augment=True), tones)
    with pytest.raises(InputError, match="cannot take `tempo`"):
        SpeechGRPOTrainer(ctc, "default", SpeechGRPOConfig(str(tmp_path), tempo=1.25), tones)
    with pytest.raises(InputError, match="last or wer"):
        SpeechGRPOConfig(str(tmp_path), listen_again=True)


@pytest.mark.parametrize("stride", [1, 4])
def test_whispers_distortion_goes_by_the_seed_and_not_by_its_batch(whisper, stride):
    policy = load_policy(whisper)
    # The second fills the window, and so has no room to slow down.
    clips = [tiny.sound(0), tiny.sound(1, policy.max_samples / 16_000)]

    def scored(distortion, clips):
        with torch.no_grad(), policy.using(distortion=distortion, padding_stride=stride, revisits_clips=True):
            return policy(clips, policy.completions_of(["red"] * len(clips))).log_probs[0].numpy()

    for seed in range(4):
        np.testing.assert_allclose(
            scored(Distortion(seed), clips), scored(Distortion(seed), clips[:1]), atol=1e-4
        )
    assert len({scored(each, clips).tobytes() for each in (None, Distortion(1), Distortion(2))}) == 3


def test_a_weaker_distortion_masks_less():
    clip = tiny.sound(0, 3)
    masked = [
        np.mean(
            [
                (Distortion(seed, strength)(torch.ones(300, 80), clip) == 0).float().mean()
                for seed in range(40)
            ]
        )
        for strength in (0, 0.4, 1)
    ]
    assert masked[0] == 0 and 0.15 < masked[1] < 0.4 and 0.5 < masked[2] < 0.75


def test_it_stops_once_listening_again_changes_nothing(listener, tones, tmp_path):
    keys = LISTENING | {"learning_rate": 1e-6, "least_change": 0.01, "per_device_train_batch_size": 8}
    trainer = SpeechSelfTrainer(
        listener, SpeechSelfTrainingConfig(str(tmp_path), max_steps=20, **keys), tones
    )
    trainer.train()
    # An epoch is two steps, and the step that was begun is finished.
    assert trainer.state.global_step == read_json(tmp_path / "run.json")["best_step"] == 3


def test_fewer_words_are_no_collapse_but_silence_twice_over_is():
    selection = Selection("last")
    for step, (words, has_collapsed) in enumerate([(10, False), (8, False), (1, False), (0, True)]):
        selection.add(Validation(step, {}, [words] * 6))
        assert selection.has_collapsed == has_collapsed
    assert selection.best.step == 1


@pytest.mark.parametrize("use_transcripts", [False, True])
def test_self_training_takes_transcripts_only_if_told_to(biased, tones, tmp_path, use_transcripts):
    data = prepare("folder", tones.parent / "in", tmp_path / "data", anchor_model=biased, ctc_model=biased)
    keys = LISTENING | {"use_transcripts": use_transcripts, "per_device_train_batch_size": 4}
    args = SpeechSelfTrainingConfig(str(tmp_path / "run"), max_steps=32, **keys)
    trainer = SpeechSelfTrainer(biased, args, data["train"], data["validation"])
    trainer.train()
    assert (trainer.predict(data["test"]).metrics["test_wer"] < 0.2) == use_transcripts


def test_a_clip_without_a_label_teaches_nothing_until_it_has_one(listener, tones, tmp_path):
    clips = PreparedDataset.open(tones).split("train").with_format(None)
    clips = clips.map(lambda row: {"anchors": []}, features=clips.features, keep_in_memory=True)
    args = SpeechSelfTrainingConfig(
        str(tmp_path), max_steps=4, logging_steps=1, spec_augment=True, **LISTENING
    )
    trainer = SpeechSelfTrainer(listener, args, clips, clips)
    trainer.train()
    gradients = [entry["grad_norm"] for entry in trainer.state.log_history if "loss" in entry]
    assert [bool(norm) for norm in gradients] == [False, False, True, True]
