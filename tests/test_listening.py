"""A model that makes its own evidence again as it learns, and hears distorted features."""

import numpy as np
import pytest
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
)
from apgrpo_hf.dataset.columns import anchor_transcript
from apgrpo_hf.dataset.reading import PreparedDataset, waveform
from apgrpo_hf.errors import InputError

LISTENING = {"listen_again": True, "metric_for_best_model": "last", "learning_rate": 0.01}


def test_each_epoch_is_judged_by_what_the_model_then_hears_in_the_clean_clips(listener, tones, tmp_path):
    clips, seen, expected = PreparedDataset.open(tones).split("train").take(4), [], []
    samples = list(map(waveform, clips))

    def shorter(completions, id, anchors, ppg):
        """It sees one step's evidence before the step changes the model."""
        if policy.training:
            first = id.index(clips[0]["id"])
            seen.append((anchor_transcript(anchors[first]), ppg[first][:, 32]))
            with policy.using(distortion_seed=None):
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
    settings |= LISTENING | {"spec_augment": "ctc" in case, "eval_strategy": "no"}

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
        with policy.using(distortion_seed=seed):
            return policy.log_posteriors(clips)[0]

    np.testing.assert_allclose(heard(1, clips), heard(1, clips[:1]), atol=1e-4)
    assert len({heard(seed, clips).tobytes() for seed in (None, 1, 2)}) == 3


def test_what_cannot_work_is_refused_before_weights_load(parakeet, whisper, tones, tmp_path, no_weights):
    with pytest.raises(InputError, match="made evidence for"):
        SpeechGRPOTrainer(parakeet, "default", SpeechGRPOConfig(str(tmp_path), **LISTENING), tones)
    with pytest.raises(InputError, match="spec_augment"):
        SpeechGRPOTrainer(whisper, "default", SpeechGRPOConfig(str(tmp_path), spec_augment=True), tones)
    with pytest.raises(InputError, match="last or wer"):
        SpeechGRPOConfig(str(tmp_path), listen_again=True)
