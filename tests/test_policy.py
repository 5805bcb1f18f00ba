import pytest
import torch
from peft import LoraConfig
from plain import plain_log_probs
from tiny import sound

from apgrpo_hf import load_policy
from apgrpo_hf.errors import InputError
from apgrpo_hf.policies.base import Usage
from apgrpo_hf.policies.sampling import draw_tokens
from apgrpo_hf.policies.whisper.attention import attend

CLIPS, SEEDS = [sound(0, 0.5), sound(1, 3), sound(2, 1)], [5, 6, 7]


def adapted(name, targets="all", dtype=None):
    policy = load_policy(name, dtype=dtype)
    policy.usage = Usage(revisits_clips=True)
    torch.manual_seed(0)
    policy.add_adapter(LoraConfig(r=2, lora_alpha=1, target_modules=targets, init_lora_weights=False))
    return policy


def gradients(policy, log_probs):
    policy.zero_grad()
    weights = torch.randn(log_probs.shape, generator=torch.Generator().manual_seed(0))
    (log_probs * weights).sum().backward()
    return {name: weight.grad.clone() for name, weight in policy.named_parameters() if weight.requires_grad}


@pytest.mark.parametrize(("targets", "temperature"), [("all", 0.7), ("decoder", 0.0), ("decoder", 1.3)])
def test_sampler_and_scorer_agree(any_backbone, targets, temperature):
    policy = adapted(any_backbone, targets)
    completions = policy.sample(CLIPS, 4, temperature, SEEDS)
    assert len(completions.mask.sum(-1).unique()) > 1 or not temperature
    torch.testing.assert_close(policy(CLIPS, completions).log_probs, completions.log_probs, atol=1e-4, rtol=0)


@pytest.mark.parametrize(("targets", "checkpointing"), [("all", True), ("all", False), ("decoder", True)])
def test_shared_encoding_gives_the_plain_values_and_gradients(any_backbone, targets, checkpointing):
    policy = adapted(any_backbone, targets).train()
    # Cold enough that some samples agree for a while, and so share their states.
    completions = policy.sample(CLIPS, 4, 0.25, SEEDS)
    assert any(len(first.unique()) < 4 for first in completions.tokens[..., 0])
    plain = plain_log_probs(policy, CLIPS, completions)
    expected = gradients(policy, plain)
    if checkpointing:
        policy.activation_checkpointing_enable()
    shared = policy(CLIPS, completions).log_probs
    torch.testing.assert_close(shared, plain, atol=1e-4, rtol=0)
    torch.testing.assert_close(gradients(policy, shared), expected, atol=1e-3, rtol=1e-3)
    assert all(gradient.any() for gradient in expected.values())


@pytest.mark.parametrize(
    ("targets", "scored_next", "encodings"),
    [("all", False, [3, 3]), ("all", True, [3]), ("decoder", False, [3])],
)
def test_a_clip_is_encoded_once_for_its_group(whisper, targets, scored_next, encodings):
    policy, encoded, projected = adapted(whisper, targets), [], []
    first = policy.model.get_encoder().conv1
    first.register_forward_hook(lambda _, inputs, __: encoded.append(len(inputs[0])))
    keys = policy.model.get_decoder().layers[0].encoder_attn.k_proj
    keys.register_forward_hook(lambda _, inputs, __: projected.append(len(inputs[0])))
    policy(CLIPS, policy.sample(CLIPS, 8, 1.0, SEEDS, scored_next=scored_next))
    assert encoded == encodings and projected == [3 * 200] * 2


def test_a_clips_samples_do_not_depend_on_its_batch(any_backbone):
    policy = load_policy(any_backbone)
    together = policy.texts(policy.sample(CLIPS, 4, 1.0, SEEDS))
    assert together[8:] == policy.texts(policy.sample(CLIPS[2:], 4, 1.0, SEEDS[2:]))
    assert len(set(together)) > 6


def test_tokens_are_drawn_by_their_probabilities():
    probabilities = torch.tensor([0, 0.2, 0, 0.5, 0.3, 0])
    drawn = draw_tokens(
        probabilities.log()[None], torch.zeros(1000, dtype=torch.long), torch.arange(1000) / 1000
    )
    assert (drawn.bincount(minlength=6) / 1000).tolist() == pytest.approx(probabilities.tolist(), abs=0.002)


def test_transcripts_may_hold_tokens_that_the_sampler_bans(any_backbone):
    policy = load_policy(any_backbone)
    texts = ['He said "no" <|en|> <|im_end|> <sound>', "hi"]
    completions = policy.completions_of(texts)
    assert policy.texts(completions) == texts
    assert policy(CLIPS[:2], completions).log_probs.isfinite().all()


def test_the_reference_is_the_adapter_that_training_started_from(any_backbone, tmp_path):
    policy = adapted(any_backbone)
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

    policy.save(tmp_path)
    torch.testing.assert_close(load_policy(tmp_path)(CLIPS, completions), policy(CLIPS, completions))


def test_audio_past_the_window_is_refused(whisper):
    with pytest.raises(InputError, match="window"):
        load_policy(whisper).greedy([sound(0, 4.1)])


def test_clips_of_unequal_length_score_as_they_do_alone(any_backbone):
    policy, texts = adapted(any_backbone), ["red", "the kettle is boiling", "open it"]
    together = policy(CLIPS, policy.completions_of(texts)).log_probs
    for row, clip, text in zip(together, CLIPS, texts, strict=True):
        alone = adapted(any_backbone)([clip], policy.completions_of([text])).log_probs[0]
        torch.testing.assert_close(row[:, : alone.shape[1]], alone, atol=1e-4, rtol=0)


def test_bfloat16_stays_close_and_has_gradients(any_backbone):
    exact, policy = adapted(any_backbone), adapted(any_backbone, dtype=torch.bfloat16).train()
    policy.activation_checkpointing_enable()
    with torch.autocast("cpu", torch.bfloat16):
        completions = policy.sample(CLIPS, 2, 1.0, SEEDS)
        log_probs = policy(CLIPS, completions).log_probs
    for expected in (completions.log_probs, exact(CLIPS, completions).log_probs):
        assert (log_probs - expected)[completions.mask].abs().mean() < 0.1
    assert all(
        gradient.any() and gradient.isfinite().all() for gradient in gradients(policy, log_probs).values()
    )


def test_large_biases_cost_no_more_in_bfloat16_than_in_the_models_own_pass(audio_lm):
    """Qwen2.5-7B's keys reach ±170 and its queries ±66, in the features that rotate most slowly."""
    exact, rounded = (load_policy(audio_lm, dtype=torch.bfloat16) for _ in range(2))
    for layer in (*exact._decoder.layers, *rounded._decoder.layers):
        for projection, size in ((layer.self_attn.k_proj, 170), (layer.self_attn.q_proj, 66)):
            projection.bias = torch.nn.Parameter(torch.zeros_like(projection.weight[:, 0]))
            projection.bias.data[3::8] = size
        layer.self_attn.k_proj.weight.data[3::8] = 0
    completions = exact.float().sample(CLIPS, 4, 1.0, SEEDS)
    with torch.no_grad(), torch.autocast("cpu", torch.bfloat16):
        sampled = rounded.sample(CLIPS, 4, 1.0, SEEDS)
        ours, plain = rounded(CLIPS, completions).log_probs, plain_log_probs(rounded, CLIPS, completions)
    own_error = (plain - completions.log_probs)[completions.mask].abs().mean()
    assert (ours - completions.log_probs)[completions.mask].abs().mean() < 1.5 * own_error < 0.1
    assert (sampled.log_probs - exact(CLIPS, sampled).log_probs)[sampled.mask].abs().mean() < 1.5 * own_error


def test_a_group_shares_one_prompt_and_logits_are_for_completions_only(audio_lm):
    policy, rows = adapted(audio_lm), {"mlp": [], "lm_head": []}
    for name, module in (("mlp", policy._decoder.layers[0].mlp), ("lm_head", policy.model.lm_head)):
        module.register_forward_hook(
            lambda _, given, __, name=name: rows[name].append(given[0][..., 0].numel())
        )
    completions = policy.sample(CLIPS[:1], 8, 1.0, SEEDS[:1])
    prompt, written = policy.inputs(CLIPS[:1])["input_ids"].numel(), int(completions.mask.sum())
    assert rows["mlp"][0] == prompt and sum(rows["mlp"][1:]) == written - 8
    rows["lm_head"].clear()
    policy(CLIPS[:1], completions)
    assert rows["mlp"][-1] == prompt + written - 8
    assert sum(rows["lm_head"]) <= written


def test_flamingos_wrapping_sentence_is_no_part_of_the_transcript(flamingo):
    policy = load_policy(flamingo)
    tokens = policy.token_ids('The spoken content of the audio is "open it".')
    assert policy.transcript(tokens) == "open it"
    assert [word.text for word in policy._words(tokens, [1.0] * len(tokens))] == ['"open', 'it".']


@pytest.mark.parametrize("checkpointing", [False, True])
def test_pooled_padding_is_exact_where_the_padding_frames_are_alike(whisper, checkpointing):
    policy, clips = adapted(whisper).train(), [*CLIPS, sound(3, 3.9)]
    # Without the place embeddings, which alone tell one padding frame from the next.
    policy.model.get_encoder().embed_positions.weight.data[41:184] = 0.3
    completions = policy.sample(clips, 3, 0.5, [*SEEDS, 8])
    expected = gradients(policy, policy(clips, completions).log_probs)
    if checkpointing:
        policy.activation_checkpointing_enable()
    with policy.using(padding_stride=12):
        assert [len(encoding) for encoding in policy._encode(clips)] == [79, 189, 101, 200]
        log_probs = policy(clips, completions).log_probs
        assert policy.texts(policy.sample(clips, 3, 0.5, [*SEEDS, 8])) == policy.texts(completions)
    torch.testing.assert_close(log_probs, completions.log_probs, atol=1e-3, rtol=0)
    torch.testing.assert_close(gradients(policy, log_probs), expected, atol=1e-2, rtol=1e-2)


def test_an_encoder_that_lacks_room_keeps_less_for_the_same_gradients(whisper):
    policy = adapted(whisper, "encoder").train()
    completions = policy.sample(CLIPS, 1, 1.0, SEEDS)

    def kept_and_gradients(room):
        sizes = []
        saving = torch.autograd.graph.saved_tensors_hooks(
            lambda each: sizes.append(each.nbytes) or each, lambda each: each
        )
        with policy.using(activation_bytes=room), saving:
            log_probs = policy(CLIPS, completions).log_probs
        return sum(sizes), gradients(policy, log_probs)

    (much, expected), (little, found) = map(kept_and_gradients, (float("inf"), 0))
    assert little < 0.6 * much
    torch.testing.assert_close(found, expected)


def test_a_pooled_encoding_is_never_taken_for_a_whole_one(whisper):
    policy = adapted(whisper, "decoder")
    with policy.using(padding_stride=12):
        policy.greedy(CLIPS)
    torch.testing.assert_close(
        policy.greedy(CLIPS).log_probs, adapted(whisper, "decoder").greedy(CLIPS).log_probs
    )


@pytest.mark.parametrize("places", [7, 900])
def test_attention_in_bfloat16_matches_torchs(places):
    generator = torch.Generator().manual_seed(0)
    parts, bias = (
        torch.randn(3, 1, 6, places, 8, generator=generator),
        torch.randn(1, places, generator=generator),
    )
    expected = torch.nn.functional.scaled_dot_product_attention(*parts, bias)
    torch.testing.assert_close(
        attend(*parts.bfloat16(), bias.bfloat16()).float(), expected, atol=0.04, rtol=0
    )
