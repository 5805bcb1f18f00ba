import numpy as np
import one_step
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from peft import LoraConfig
from plain import plain_log_probs
from safetensors.torch import load_file
from test_training import Kill, share_of_e

from apgrpo_hf import SpeechPPOConfig, SpeechPPOTrainer, load_policy
from apgrpo_hf.dataset.reading import PreparedDataset
from apgrpo_hf.training import objective
from apgrpo_hf.training.batches import collate


@pytest.fixture
def ppo(whisper, prepared, tmp_path):
    def make(reward, name="run", callbacks=None, policy=None, clips=None, **settings):
        data = PreparedDataset.open(prepared)
        settings = {"per_device_train_batch_size": 4, "logging_steps": 1} | settings
        args = SpeechPPOConfig(output_dir=str(tmp_path / name), **settings)
        splits = clips or data.split("train"), data.split("validation")
        return SpeechPPOTrainer(policy or load_policy(whisper), reward, args, *splits, callbacks=callbacks)

    return make


def by_definition(rewards, values, discount, lam):
    """GAE as the weighted mean of the k-step returns, less the value."""
    found = []
    for start, steps in enumerate(range(len(rewards), 0, -1)):
        returns = [
            sum(discount**i * rewards[start + i] for i in range(k)) + discount**k * [*values, 0][start + k]
            for k in range(1, steps + 1)
        ]
        weights = [(1 - lam) * lam**k for k in range(steps - 1)] + [lam ** (steps - 1)]
        found.append(np.dot(weights, returns) - values[start])
    return found


@given(
    st.lists(st.tuples(st.floats(-3, 3), st.floats(-3, 3)), min_size=1, max_size=7),
    st.floats(0, 1),
    st.floats(0, 1),
)
def test_gae_matches_its_definition(steps, discount, lam):
    rewards, values = torch.tensor([*steps, (0, 0)], dtype=torch.float64).T
    expected = by_definition(*map(list, zip(*steps, strict=True)), discount, lam)
    assert objective.generalised_advantages(rewards, values, discount, lam).tolist() == pytest.approx(
        [*expected, 0], abs=1e-9
    )


def test_the_value_loss_by_hand():
    values, returns = torch.tensor([0.1, 0.9, -0.9]), torch.ones(3)
    loss = objective.value_loss(values, torch.zeros(3), returns, 0.2)
    assert loss.tolist() == pytest.approx([0.9**2 / 2, 0.8**2 / 2, 1.9**2 / 2])


@pytest.mark.parametrize("group", [1, 3])
def test_advantages_and_losses_match_a_token_by_token_account(ppo, whisper, group):
    policy = load_policy(whisper)
    torch.manual_seed(0)
    policy.add_adapter(LoraConfig(r=2, lora_alpha=1, init_lora_weights=False))
    settings = {"num_generations": group, "beta": 0.3, "discount": 0.9, "lam": 0.8, "vf_coef": 0.5}
    trainer = ppo(share_of_e, policy=policy, **settings)
    head, batch, states = policy.value_head, collate(list(trainer.train_dataset.take(2))), []
    policy.model.get_output_embeddings().register_forward_hook(lambda _, given, __: states.append(given[0]))

    def drift():
        for weight in policy.parameters():
            size = 0.05 if weight.shape[0] == 1 else 0.15
            weight.data += size * weight.requires_grad * torch.randn_like(weight)

    @torch.no_grad()
    def plain():
        """From the model's own forward pass, a list for each text."""
        log_probs = plain_log_probs(policy, batch.clips, sampled).flatten(0, 1)
        values = head(torch.nn.functional.layer_norm(states[-1][:, 3:], (16,)))[..., 0]
        return (
            [row[:n].tolist() for row, n in zip(each, lengths, strict=True)] for each in (log_probs, values)
        )

    drift()
    (inputs,) = trainer._make_inputs([batch])
    sampled = inputs["completions"]
    lengths, scores = (
        sampled.mask.sum(-1).flatten(),
        np.reshape(share_of_e(policy.texts(sampled)), (2, group)),
    )
    scores = (scores - (scores.mean(1, keepdims=True) if group > 1 else 0)).ravel()
    old, old_values = plain()
    with policy.as_reference():
        reference, _ = plain()
    advantages = []
    for score, own, start, values in zip(scores, old, reference, old_values, strict=True):
        rewards = [-0.3 * (a - b) for a, b in zip(own, start, strict=True)]
        rewards[-1] += score
        advantages += by_definition(rewards, values, 0.9, 0.8)
    whitened = (advantages - np.mean(advantages)) / np.std(advantages)
    np.testing.assert_allclose(inputs["advantages"][sampled.mask], whitened, atol=1e-3)

    drift()
    expected, clipped = 0, set()
    tokens = zip(*map(np.concatenate, (*plain(), old, old_values)), advantages, whitened, strict=True)
    for log_prob, value, old_log_prob, old_value, raw, advantage in tokens:
        ratio, target = np.exp(log_prob - old_log_prob), raw + old_value
        expected -= advantage * (min(ratio, 1.2) if advantage > 0 else max(ratio, 0.8))
        near = old_value + np.clip(value - old_value, -0.2, 0.2)
        expected += 0.5 * max((value - target) ** 2, (near - target) ** 2) / 2
        clipped.add((abs(ratio - 1) > 0.2, abs(value - old_value) > 0.2))
    assert len(clipped) == 4 and trainer._summed_loss(policy, inputs).item() == pytest.approx(
        expected, rel=1e-3
    )


@pytest.mark.parametrize("group", [1, 4])
def test_a_few_steps_raise_a_known_reward(ppo, group):
    settings = {
        "max_steps": 40,
        "learning_rate": 0.01,
        "beta": 0,
        "eval_strategy": "no",
        "save_strategy": "no",
    }
    trainer = ppo(share_of_e, num_generations=group, per_device_train_batch_size=16 // group, **settings)
    trainer.train()
    rewards = [entry["reward"] for entry in trainer.state.log_history if "reward" in entry]
    assert len(rewards) == 20 and np.mean(rewards[-3:]) > np.mean(rewards[:3]) + 0.2


def test_each_epoch_rolls_out_every_transcribed_clip_in_a_new_order(ppo, prepared):
    clips, asked = PreparedDataset.open(prepared).split("train").take(7), []

    def supervised(completions, text, id):
        asked.append(id)
        return share_of_e(completions)

    clips = clips.map(lambda row, index: {"text": row["text"] if index else None}, with_indices=True)
    trainer = ppo(supervised, clips=clips, num_train_epochs=2, num_generations=1, eval_strategy="no")
    trainer.train()
    first, second = asked[1] + asked[2], asked[3] + asked[4]
    assert (
        set(first) == set(second) == set(clips["id"][1:])
        and first != second
        and trainer.state.global_step == 8
    )


def test_it_resumes_exactly_from_a_save_that_fell_within_a_rollout(ppo, tmp_path):
    settings = {"max_steps": 9, "learning_rate": 0.01, "save_strategy": "steps", "save_steps": 2}
    settings |= {"num_ppo_epochs": 3, "gradient_accumulation_steps": 2, "kl_target": 0.01, "kl_interval": 2}
    (unbroken := ppo(one_step.Vowels(), "unbroken", **settings)).train()
    with pytest.raises(KeyboardInterrupt):
        ppo(one_step.Vowels(), callbacks=[Kill()], **settings).train()
    assert [path.name for path in tmp_path.glob("run/checkpoint-*")] == ["checkpoint-3"]
    (resumed := ppo(one_step.Vowels(), **settings)).train(resume_from_checkpoint=True)
    assert resumed.kl_weight == unbroken.kl_weight and resumed.selection == unbroken.selection
    for name in ("adapter_model", "value_head"):
        ours, theirs = (
            load_file(tmp_path / run / f"checkpoint-9/{name}.safetensors") for run in ("run", "unbroken")
        )
        torch.testing.assert_close(ours, theirs, atol=0, rtol=0)
        assert all(weight.any() for weight in ours.values())
