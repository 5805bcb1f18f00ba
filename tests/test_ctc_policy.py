"""CTC models as policies, against sums over paths and against transformers' own passes."""

from collections import Counter, defaultdict
from itertools import groupby, product

import numpy as np
import pytest
import tiny
import tiny_ctc
import torch
from hypothesis import given
from hypothesis import strategies as st
from peft import LoraConfig
from test_policy import CLIPS, SEEDS, adapted, gradients
from transformers import pipeline
from transformers.models.auto.modeling_auto import MODEL_FOR_CTC_MAPPING_NAMES

from apgrpo_hf import load_policy
from apgrpo_hf.errors import InputError
from apgrpo_hf.policies.completions import Completions


@pytest.fixture(scope="module")
def policy(parakeet):
    return load_policy(parakeet)


def by_brute_force(probabilities, units, blank):
    """Each label sequence's probability, summed over every path of these units."""
    totals = defaultdict(float)
    for path in product(units, repeat=len(probabilities)):
        labels = tuple(unit for unit, _ in groupby(path) if unit != blank)
        totals[labels] = totals[labels] + probabilities[range(len(path)), path].prod()
    return totals


def own_logits(policy, clip):
    inputs = policy.processor.feature_extractor(clip, sampling_rate=16_000, return_tensors="pt")
    return policy.model(**inputs).logits[0]


@given(st.integers(0, 99), st.sampled_from([None, 0.6, 1.5]), st.sampled_from([0.19, 0.27, 0.35]))
def test_log_probabilities_equal_a_sum_over_paths(policy, seed, temperature, seconds):
    clip, blank = tiny.sound(seed, seconds), policy.vocabulary.blank
    with torch.no_grad():
        probabilities = (own_logits(policy, clip).double() / (temperature or 1)).softmax(-1)
    totals = by_brute_force(probabilities, [3, 40, blank], blank)
    too_long = (3,) * (len(probabilities) // 2 + 2)
    completions = Completions.of_rows(
        [[*labels, blank] for labels in (*totals, too_long)] * 2, len(totals) + 1, "cpu"
    )
    completions.temperature = temperature
    # Beside a longer clip, whose padding must not count as frames.
    with policy.using(in_lockstep=True):
        found = policy([clip, tiny.sound(0, 0.9)], completions).log_probs[0].sum(-1).tolist()
    assert () in totals and found == pytest.approx([*np.log(list(totals.values())), -np.inf], abs=1e-3)


def test_the_gradient_is_that_of_the_sum_over_paths(parakeet):
    policy, clip = adapted(parakeet), tiny.sound(0, 0.35)
    blank = policy.vocabulary.blank
    totals = by_brute_force((own_logits(policy, clip).double() / 0.8).softmax(-1), [3, 40, blank], blank)
    texts = [(), (3, 3), (40, 3, 40)]
    expected = gradients(policy, torch.stack([totals[labels].log().float() for labels in texts]))
    completions = Completions.of_rows([[*labels, blank] for labels in texts], 3, "cpu")
    completions.temperature = 0.8
    found = gradients(policy, policy([clip], completions).log_probs.sum(-1)[0])
    torch.testing.assert_close(found, expected, atol=1e-3, rtol=1e-3)


def test_texts_are_drawn_as_often_as_their_log_probabilities_say(policy):
    completions = policy.sample([tiny.sound(0, 0.11)], 4000, 0.25, [0])
    rows = list(map(tuple, completions.rows(completions.tokens)))
    said = dict(zip(rows, completions.log_probs.sum(-1)[0].exp().tolist(), strict=True))
    assert len(said) > 5 and completions.finished.all()
    for row, count in Counter(rows).most_common(5):
        assert count / 4000 == pytest.approx(said[row], abs=0.025)


@pytest.mark.parametrize("kind", MODEL_FOR_CTC_MAPPING_NAMES)
def test_every_architecture_agrees_with_its_own_loss_in_any_batch(kind, tmp_path):
    if kind == "granite_speech5_ctc":
        pytest.importorskip("torchaudio")
    name = tiny_ctc.make_model(tmp_path, kind)
    policy, texts = adapted(name, None).train(), ["red", "open the kettle", ""]
    clips = [tiny.sound(0, 1.1), tiny.sound(1, 2), tiny.sound(2, 1)]
    statistics = {name: value.clone() for name, value in policy.named_buffers()}
    with policy.using(in_lockstep=True):
        together = policy(clips, policy.completions_of(texts)).log_probs
    assert all(gradient.any() for gradient in gradients(policy, together).values())
    torch.testing.assert_close(dict(policy.named_buffers()), statistics)
    model = policy.eval().model
    model.config.ctc_loss_reduction = "sum"
    for clip, text, found in zip(clips[:2], texts, together, strict=False):
        inputs = policy.processor.feature_extractor(
            clip, sampling_rate=16_000, return_tensors="pt", return_attention_mask=True
        )
        labels = policy.tokenizer(text if "ctc" in kind else text.upper(), return_tensors="pt").input_ids
        assert found.sum().item() == pytest.approx(-model(**inputs, labels=labels).loss.item(), rel=1e-4)
    assert policy.texts(policy.sample(clips, 3, 1.0, SEEDS))[6:] == policy.texts(
        policy.sample(clips[2:], 3, 1.0, SEEDS[2:])
    )
    (stack,) = policy.layer_stacks(2, 1)
    assert stack.depth and policy.obstacle("red", 2) is None


@pytest.mark.parametrize("model", ["listener", "ctc"])
def test_greedy_text_is_the_pipelines(model, request):
    name, clip = request.getfixturevalue(model), tiny_ctc.utterance(0)[0]
    policy, expected = load_policy(name), pipeline("automatic-speech-recognition", name)(clip)["text"]
    for special in policy.tokenizer.all_special_tokens:
        expected = expected.replace(special, "")
    assert policy.texts(policy.greedy([clip]))[0].split() == expected.split() != []


def test_one_forward_pass_serves_sampler_and_scorer(parakeet):
    policy, rows = adapted(parakeet).train(), []
    policy.bare_model.ctc_head.register_forward_hook(lambda _, given, __: rows.append(len(given[0])))
    completions = policy.sample(CLIPS, 8, 0.8, SEEDS, scored_next=True)
    log_probs = policy(CLIPS, completions).log_probs
    assert rows == [1] and log_probs.requires_grad
    torch.testing.assert_close(log_probs, completions.log_probs)


@pytest.mark.parametrize("model", ["parakeet", "ctc"])
def test_recomputing_layers_changes_no_gradient(model, request):
    policy, calls = adapted(request.getfixturevalue(model)).train(), []
    completions = policy.sample(CLIPS[:1], 2, 1.0, SEEDS[:1])
    expected = gradients(policy, policy(CLIPS[:1], completions).log_probs)
    policy.activation_checkpointing_enable()
    next(m for name, m in policy.named_modules() if name.endswith("q_proj")).register_forward_hook(
        lambda *_: calls.append(1)
    )
    torch.testing.assert_close(gradients(policy, policy(CLIPS[:1], completions).log_probs), expected)
    assert len(calls) == 2


def test_words_have_the_times_at_which_they_were_said(listener):
    policy, (clip, text) = load_policy(listener), tiny_ctc.utterance(0, ["water", "red", "open"])
    (words,) = policy.words(policy.greedy([clip]))
    assert [word.text for word in words] == text.split()
    for index, word in enumerate(words):
        middle = tiny_ctc.GAP_SECONDS + tiny_ctc.WORD_SECONDS / 2 + index * 0.48
        assert middle - 0.3 < word.start < word.end < middle + 0.3 and 0.8 < word.probability <= 1


@pytest.mark.parametrize(
    ("model", "written"), [("parakeet", "the cafe it's twenty two"), ("ctc", "THE CAFE IT'S TWENTY TWO")]
)
def test_a_transcript_is_learnt_as_the_model_would_write_it(model, written, request):
    policy = load_policy(request.getfixturevalue(model))
    assert policy.texts(policy.completions_of(["The café, [cough] it’s 22!"])) == [written]
    assert "cannot write" in policy.obstacle("red да", 5) and "frames" in policy.obstacle("kettle " * 40, 1)
    with pytest.raises(InputError, match="no units"):
        policy.completions_of(["да"])


def test_a_model_with_case_and_punctuation_keeps_them(tmp_path):
    policy = load_policy(tiny_ctc.make_model(tmp_path, tokenizer=tiny_ctc.make_tokenizer(["Red", ",", "."])))
    assert policy.texts(policy.completions_of(["Red, open.", "Open 2"])) == ["Red, open.", "open two"]


def test_lora_reaches_what_the_trials_trained(policy, parakeet):
    fresh = load_policy(parakeet)
    fresh.add_adapter(LoraConfig())
    targets = {name.split(".")[-1] for name in fresh.model.targeted_module_names}
    assert targets == {"q_proj", "k_proj", "v_proj", "o_proj", "linear2", "linear"}


@pytest.mark.parametrize("targets", ["encoder", ["pointwise_conv1", "relative_k_proj"]])
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-4), (torch.bfloat16, 0.15)])
def test_parakeets_clips_end_to_end_equal_its_own_pass_on_each(parakeet, targets, dtype, tolerance):
    policy = load_policy(parakeet, dtype=dtype)
    torch.manual_seed(0)
    policy.add_adapter(LoraConfig(r=2, target_modules=targets))
    for name, weight in policy.named_parameters():
        if "lora_B" in name or "bias" in name:
            torch.nn.init.normal_(weight, std=0.1)
    clips = [tiny.sound(seed, seconds) for seed, seconds in enumerate((0.1, 2.3, 0.17, 1.0, 1.0))]
    for clip, found in zip(clips, policy.log_posteriors(clips), strict=True):
        inputs = policy.processor.feature_extractor(clip, sampling_rate=16_000, return_tensors="pt")
        own = policy.model(**inputs.to(dtype)).logits[0, : len(found)].float().log_softmax(-1)
        assert np.abs(found - own.detach().numpy()).max() < tolerance
