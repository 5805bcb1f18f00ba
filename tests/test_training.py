import json

import numpy as np
import one_step
import pytest
import torch
from datasets import concatenate_datasets
from safetensors.torch import load_file
from transformers import TrainerCallback

from apgrpo_hf import (
    SpeechGRPOConfig,
    SpeechGRPOTrainer,
    SpeechSelfTrainer,
    SpeechSelfTrainingConfig,
    SpeechSFTConfig,
    SpeechSFTTrainer,
    load_policy,
)
from apgrpo_hf.dataset.reading import PreparedDataset, waveform
from apgrpo_hf.errors import InputError
from apgrpo_hf.training import objective
from apgrpo_hf.training.batches import collate
from apgrpo_hf.training.controllers import CoverageMultiplier, KLWeight
from apgrpo_hf.training.selection import Selection, Validation


@pytest.fixture
def grpo(whisper, prepared, tmp_path):
    def make(reward, callbacks=None, **settings):
        data = PreparedDataset.open(prepared)
        settings = {"max_steps": 2, "per_device_train_batch_size": 4, "logging_steps": 1} | settings
        args = SpeechGRPOConfig(output_dir=str(tmp_path / "run"), **settings)
        splits = data.split("train"), data.split("validation")
        return SpeechGRPOTrainer(load_policy(whisper), reward, args, *splits, callbacks=callbacks)

    return make


def share_of_e(completions):
    return [text.count("e") / max(len(text), 1) for text in completions]


def test_a_few_steps_raise_a_known_reward(grpo):
    trainer = grpo(share_of_e, max_steps=20, learning_rate=0.02, beta=0)
    trainer.train()
    rewards = [entry["reward"] for entry in trainer.state.log_history if "reward" in entry]
    assert np.mean(rewards[-3:]) > np.mean(rewards[:3]) + 0.3


def test_a_run_that_learns_nothing_says_so_and_keeps_step_0(grpo, tmp_path, caplog):
    def only_samples_score(completions, id):
        return share_of_e(completions) if len(set(id)) < len(id) else [0.0] * len(id)

    grpo(only_samples_score, learning_rate=0.05).train()
    assert "Training did not help" in caplog.text
    assert json.loads((tmp_path / "run/run.json").read_text())["helped"] is False
    for folder, is_trained in (("run", False), ("run/checkpoint-2", True)):
        weights = load_file(tmp_path / folder / "adapter_model.safetensors")
        assert any(weight.any() for name, weight in weights.items() if "lora_B" in name) == is_trained


def test_text_reaches_only_a_reward_that_names_it(grpo):
    seen = {}

    def curious(completions, **columns):
        seen["curious"] = set(columns)
        return [0.0] * len(completions)

    def supervised(completions, text):
        seen["supervised"] = text
        return [0.0] * len(completions)

    alone = grpo(curious)
    assert "text" not in alone.train_dataset.column_names
    grpo([curious, supervised], max_steps=1).train()
    assert "anchors" in seen["curious"] and "text" not in seen["curious"]
    assert all(seen["supervised"])


def test_a_tracker_gets_the_figures_when_asked(grpo, tmp_path):
    grpo(one_step.Vowels(), report_to="tensorboard", max_steps=1).train()
    (events,) = tmp_path.glob("run/runs/*/events*")
    assert b"train/mu" in events.read_bytes() and b"eval/reward" in events.read_bytes()


def test_a_nan_reward_stops_the_run(grpo):
    with pytest.raises(InputError, match="NaN or infinity for the clip clip"):
        grpo(lambda completions: [float("nan")] * len(completions)).train()


class Kill(TrainerCallback):
    def on_step_begin(self, args, state, control, **_):
        if state.global_step == 4:
            raise KeyboardInterrupt


def test_a_resumed_run_equals_an_unbroken_one(grpo, tmp_path):
    settings = {"max_steps": 6, "learning_rate": 0.01, "save_strategy": "steps", "save_steps": 3}
    settings |= {"kl_target": 0.01, "kl_interval": 2}
    unbroken = grpo(one_step.Vowels(), **settings)
    unbroken.train()
    (tmp_path / "run").rename(tmp_path / "unbroken")
    with pytest.raises(KeyboardInterrupt):
        grpo(one_step.Vowels(), [Kill()], **settings).train()
    resumed = grpo(one_step.Vowels(), **settings)
    resumed.train(resume_from_checkpoint=True)
    assert resumed.summary() == unbroken.summary() and resumed.multiplier == unbroken.multiplier
    assert resumed.kl_weight == unbroken.kl_weight and resumed.kl_weight.value != 0.02
    for name in ("adapter_model.safetensors", "checkpoint-6/adapter_model.safetensors"):
        torch.testing.assert_close(
            load_file(tmp_path / "run" / name), load_file(tmp_path / "unbroken" / name)
        )


def test_sft_learns_its_transcripts(whisper, prepared, tmp_path):
    clips = PreparedDataset.open(prepared).split("train").take(2).map(lambda _: {"text": "red"})
    args = SpeechSFTConfig(output_dir=str(tmp_path), max_steps=30, learning_rate=0.02, save_strategy="no")
    SpeechSFTTrainer(load_policy(whisper), args, clips, clips).train()
    policy = load_policy(tmp_path)
    assert policy.texts(policy.greedy([waveform(clips[0])])) == ["red"]


def test_sft_keeps_what_it_learnt_when_validation_cannot_tell(whisper, prepared, tmp_path):
    clips = PreparedDataset.open(prepared).split("train").take(2)
    args = SpeechSFTConfig(output_dir=str(tmp_path), max_steps=2, learning_rate=1e-9, save_strategy="no")
    SpeechSFTTrainer(load_policy(whisper), args, clips, clips).train()
    run = json.loads((tmp_path / "run.json").read_text())
    assert (run["best_step"], run["helped"]) == (2, None)
    assert "too little to show a gain" in run["verdict"]
    weights = load_file(tmp_path / "adapter_model.safetensors")
    assert any(weight.any() for name, weight in weights.items() if "lora_B" in name)


def with_heard(clips, text, support=1.0):
    word = {"word": text, "start": 0.0, "end": 0.5, "asr_confidence": 1.0, "ctc_confidence": support}
    return clips.map(lambda _: {"anchors": [word]})


def test_self_training_learns_the_anchor_transcript_and_claims_no_gain(whisper, prepared, tmp_path, caplog):
    data = PreparedDataset.open(prepared).split("train")
    clips = concatenate_datasets([with_heard(data.take(2), "red"), with_heard(data.skip(15), "you", 0.01)])
    args = SpeechSelfTrainingConfig(
        output_dir=str(tmp_path), max_steps=30, learning_rate=0.02, save_strategy="no", eval_strategy="no"
    )
    with pytest.MonkeyPatch.context() as patch:
        # The random model's first texts are long, so any right one is shrinking.
        patch.setattr("apgrpo_hf.training.selection.MIN_WORD_SHARE", 0)
        SpeechSelfTrainer(load_policy(whisper), args, clips, clips.take(2)).train()
    policy = load_policy(tmp_path)
    assert policy.texts(policy.greedy([waveform(clips[0])])) == ["red"] and "Skipping 1 clips" in caplog.text
    assert json.loads((tmp_path / "run.json").read_text())["helped"] is None


@pytest.mark.parametrize(("heard", "is_used"), [("red " * 4 + "kettle " * 4, True), ("RED", False)])
def test_the_anchor_transcript_joins_its_group_with_a_plain_gradient(grpo, heard, is_used):
    def length(completions):
        return [len(text) / 20 for text in completions]

    trainer = grpo(length, anchor_sample=True, scale_rewards="none", beta=0.5)
    # Away from the reference, so that the KL has a gradient.
    weights = [weight for weight in trainer.policy.parameters() if weight.requires_grad]
    for weight in weights:
        weight.data += 0.05 * torch.randn_like(weight)
    batch = collate(list(with_heard(trainer.train_dataset.take(2), heard.strip())))
    (inputs,) = trainer._make_inputs([batch])
    texts = trainer.policy.texts(inputs["completions"])
    assert (texts[0] == texts[8] == heard.strip()) == is_used and np.isfinite(inputs["kl"])

    rewards = torch.tensor(length(texts)).view(2, 8, 1)
    log_probs = trainer.policy(batch.clips, inputs["completions"]).log_probs
    with torch.no_grad(), trainer.policy.as_reference():
        reference = trainer.policy(batch.clips, inputs["completions"]).log_probs
    kl = ((reference - log_probs).exp() - (reference - log_probs) - 1)[:, int(is_used) :].sum()
    assert kl > 1 and inputs["kl"] == pytest.approx(kl.item(), rel=1e-3)
    expected = torch.autograd.grad(0.5 * kl - ((rewards - rewards.mean(1, True)) * log_probs).sum(), weights)
    actual = torch.autograd.grad(trainer._summed_loss(trainer.policy, inputs), weights)
    torch.testing.assert_close(actual, expected, atol=2e-3, rtol=1e-3)


def test_distortion_changes_what_the_policy_hears_at_each_step_and_nothing_else(grpo):
    trainer = grpo(share_of_e, augment=True)
    batch = collate(list(trainer.train_dataset.take(1)))
    first, again = trainer._distorted(batch), trainer._distorted(batch)
    trainer.state.global_step = 1
    assert first.rows is batch.rows and np.array_equal(first.clips[0], again.clips[0])
    assert not any(
        np.array_equal(first.clips[0], other.clips[0]) for other in (batch, trainer._distorted(batch))
    )


def test_sft_refuses_a_transcript_past_the_models_limit(whisper, prepared, tmp_path):
    clips = PreparedDataset.open(prepared).split("test").map(lambda _: {"text": "red " * 99})
    with pytest.raises(InputError, match=r"transcript of clip\d+ has 397 tokens"):
        SpeechSFTTrainer(load_policy(whisper), SpeechSFTConfig(output_dir=str(tmp_path)), clips, clips)


def test_a_nan_gradient_never_reaches_the_weights(grpo):
    trainer = grpo(share_of_e)
    summed_loss = trainer._summed_loss
    weight = next(weight for weight in trainer.policy.parameters() if weight.requires_grad)
    # Finite itself, with an infinite slope.
    trainer._summed_loss = lambda *inputs: summed_loss(*inputs) + (weight - weight.detach()).sum().sqrt()
    with pytest.raises(FloatingPointError, match="gradient"):
        trainer.train()
    assert all(weight.isfinite().all() for weight in trainer.policy.parameters())


def test_the_kl_weight_moves_toward_its_target_once_an_interval():
    weight = KLWeight(0.2, target=30, rate=0.02, interval=2)
    values = [weight.update(kl) or weight.value for kl in (40, 50, 900, 900, 0, 0)]
    assert values == pytest.approx([0.2, 0.202, 0.202, 0.20604, 0.20604, 0.20604 * 0.98])


def test_advantages_standardise_each_part_alone():
    rewards = np.array([[10.0, 20, 30], [5, 5, 5 + 1e-9], [1, 2, 3]])
    coverage = np.array([[0.3, 0.2, 0.1], [0.1, 0.2, 0.3], [np.nan] * 3])
    expected = [[1, 0, -1], [-2, 0, 2], [-1, 0, 1]]
    np.testing.assert_allclose(objective.advantages(rewards, coverage, mu=2), expected, atol=1e-9)
    # 10 from the median is softened to 2 + 8/9.
    unscaled = [[0.2 - 26 / 9, 0, 26 / 9 - 0.2], [-0.2, 0, 0.2], [-1, 0, 1]]
    np.testing.assert_allclose(objective.advantages(rewards, coverage, 2, scaled=False), unscaled, atol=1e-9)


def test_the_ratio_is_clipped_only_where_it_would_gain():
    ratios = torch.tensor([[2.0, 0.5], [2.0, 0.5]])
    loss = objective.clipped_loss(ratios.log(), torch.zeros(2, 2), torch.tensor([[1.0], [-1.0]]), (0.8, 1.2))
    torch.testing.assert_close(loss, torch.tensor([[-1.2, -0.5], [2.0, 0.8]]))


def test_mu_follows_coverage_within_its_bounds():
    multiplier = CoverageMultiplier(1.0, 0.95, 0.1, 0.9, 5.0)
    multiplier.update(0.45)
    multiplier.update(0.45)
    assert multiplier.value == pytest.approx(1 + 0.005 + 0.0095)
    for coverage, bound in ((0.0, 5), (1.0, 0)):
        for _ in range(2000):
            multiplier.update(coverage)
        assert multiplier.value == bound


@pytest.mark.parametrize(
    ("words", "rejected"), [([10, -1, -1], "loops"), ([10, 7, 30], "shrinks"), ([10, 9, 3], None)]
)
def test_a_higher_reward_does_not_excuse_looping_or_shrinking(words, rejected):
    selection = Selection("reward")
    selection.add(Validation(0, {"reward": -2}, [10, 10, -1]))
    assert selection.add(Validation(5, {"reward": -1}, words)) == (rejected is None)
    assert selection.history[-1].rejected == rejected


def test_verdict_owns_up_to_a_better_figure_that_rests_on_one_clip():
    selection = Selection("wer")
    selection.add(Validation(0, {"wer": 0.2}, [5, 5, 5], scores=[-2, -1, 0]))
    selection.add(Validation(1, {"wer": 0.2}, [5, 5, 5], scores=[-2, -1, 0]))
    assert "reached" not in selection.verdict()
    selection.add(Validation(2, {"wer": 1 / 15}, [5, 5, 5], scores=[0, -1, 0]))
    assert selection.best.step == 0
    assert "though one reached 0.067" in selection.verdict()


@pytest.mark.parametrize(
    ("scores", "kept", "helped"),
    [
        ([-2, -1, 0], 1, None),
        ([0, -1, 0], 1, None),
        ([0, 0, 0], 1, True),
        ([-2, -1, -5], 0, False),
        ([-3, -2, 0], 0, False),
    ],
)
def test_a_tie_is_won_only_with_a_figure_no_worse_and_is_not_called_a_gain(scores, kept, helped):
    selection = Selection("wer")
    for step, each in enumerate(([-2, -1, 0], scores)):
        selection.add(Validation(step, {"wer": -sum(each) / 15}, [5] * 3, scores=each, wins_ties=True))
    assert (selection.best.step, selection.helped) == (kept, helped)
