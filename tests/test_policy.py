import pytest
import torch
from peft import LoraConfig
from plain import plain_log_probs
from tiny import sound

from apgrpo_hf import load_policy
from apgrpo_hf.errors import InputError
from apgrpo_hf.policies.sampling import draw_tokens

CLIPS, SEEDS = [sound(0, 0.5), sound(1, 3), sound(2, 1)], [5, 6, 7]


def adapted(name, targets="all"):
    policy = load_policy(name)
    policy.revisits_clips = True
    torch.manual_seed(0)
    policy.add_adapter(LoraConfig(r=2, lora_alpha=1, target_modules=targets, init_lora_weights=False))
    return policy


def gradients(policy, log_probs):
    policy.zero_grad()
    weights = torch.randn(log_probs.shape, generator=torch.Generator().manual_seed(0))
    (log_probs * weights).sum().backward()
    return {name: weight.grad.clone() for name, weight in policy.named_parameters() if weight.requires_grad}


@pytest.mark.parametrize("targets", ["all", "decoder"])
@pytest.mark.parametrize("temperature", [0.0, 0.7, 1.3])
def test_sampler_and_scorer_agree(whisper, targets, temperature):
    policy = adapted(whisper, targets)
    completions = policy.sample(CLIPS, 4, temperature, SEEDS)
    assert len(completions.mask.sum(-1).unique()) > 1
    torch.testing.assert_close(policy(CLIPS, completions).log_probs, completions.log_probs, atol=1e-4, rtol=0)


@pytest.mark.parametrize("targets", ["all", "decoder"])
@pytest.mark.parametrize("checkpointing", [False, True])
def test_shared_encoding_gives_the_plain_values_and_gradients(whisper, targets, checkpointing):
    policy = adapted(whisper, targets).train()
    completions = policy.sample(CLIPS, 4, 0.8, SEEDS)
    plain = plain_log_probs(policy, CLIPS, completions)
    expected = gradients(policy, plain)
    if checkpointing:
        policy.activation_checkpointing_enable()
    shared = policy(CLIPS, completions).log_probs
    torch.testing.assert_close(shared, plain, atol=1e-4, rtol=0)
    torch.testing.assert_close(gradients(policy, shared), expected, atol=1e-3, rtol=1e-3)
    assert all(gradient.any() for gradient in expected.values())


@pytest.mark.parametrize(("targets", "encodings"), [("all", [3, 3]), ("decoder", [3])])
def test_a_clip_is_encoded_once_for_its_group(whisper, targets, encodings):
    policy, encoded, projected = adapted(whisper, targets), [], []
    policy.model.get_encoder().register_forward_hook(lambda _, inputs, __: encoded.append(len(inputs[0])))
    keys = policy.model.get_decoder().layers[0].encoder_attn.k_proj
    keys.register_forward_hook(lambda _, inputs, __: projected.append(len(inputs[0])))
    scores = policy(CLIPS, policy.sample(CLIPS, 8, 1.0, SEEDS), output_hidden_states=True)
    assert encoded == encodings and projected == [3, 3]
    assert scores.hidden_states.shape == (*scores.log_probs.shape, 16)


def test_a_clips_samples_do_not_depend_on_its_batch(whisper):
    policy = load_policy(whisper)
    together = policy.texts(policy.sample(CLIPS, 4, 1.0, SEEDS))
    assert together[8:] == policy.texts(policy.sample(CLIPS[2:], 4, 1.0, SEEDS[2:]))
    assert len(set(together)) > 6


def test_tokens_are_drawn_by_their_probabilities():
    probabilities = torch.tensor([0, 0.2, 0, 0.5, 0.3, 0])
    drawn = draw_tokens(
        probabilities.log()[None], torch.zeros(1000, dtype=torch.long), torch.arange(1000) / 1000
    )
    assert (drawn.bincount(minlength=6) / 1000).tolist() == pytest.approx(probabilities.tolist(), abs=0.002)


def test_transcripts_may_hold_tokens_that_the_sampler_bans(whisper):
    policy = load_policy(whisper)
    texts = ['He said "no" <|en|>', "hi"]
    completions = policy.completions_of(texts)
    assert policy.texts(completions) == texts
    assert policy(CLIPS[:2], completions).log_probs.isfinite().all()


def test_the_reference_is_the_adapter_that_training_started_from(whisper, tmp_path):
    policy = adapted(whisper)
    completions = policy.sample(CLIPS, 2, 1.0, SEEDS)
    trainable = [weight for weight in policy.parameters() if weight.requires_grad]
    policy.freeze_reference()
    for weight in trainable:
        weight.data *= 2
    with policy.as_reference():
        torch.testing.assert_close(
            policy(CLIPS, completions).log_probs, completions.log_probs, atol=1e-4, rtol=0
        )
    assert not torch.allclose(policy(CLIPS, completions).log_probs, completions.log_probs, atol=0.01)
    assert {id(weight) for weight in policy.parameters() if weight.requires_grad} == set(map(id, trainable))

    policy.save_adapter(tmp_path)
    torch.testing.assert_close(load_policy(tmp_path)(CLIPS, completions), policy(CLIPS, completions))


def test_audio_past_the_window_is_refused(whisper):
    with pytest.raises(InputError, match="window"):
        load_policy(whisper).greedy([sound(0, 4.1)])
