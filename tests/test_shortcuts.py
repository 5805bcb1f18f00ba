"""The approximations and the batching that make a CPU fast."""

import platform
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
import soundfile
import tiny_ctc
import torch
from stored import read_json
from test_exports import with_adapter
from tiny import sound

from apgrpo_hf import Recogniser, load_policy, prepare
from apgrpo_hf.audio.decoding import BadAudio
from apgrpo_hf.hardware.defaults import room_for_activations
from apgrpo_hf.hardware.devices import has_fast_bfloat16_cpu
from apgrpo_hf.inference.predicting import predictions_of
from apgrpo_hf.models.memory import release_freed_memory
from apgrpo_hf.policies import shortcuts
from apgrpo_hf.policies.loading import PolicySource, load_for_inference
from apgrpo_hf.policies.packing import can_pack, pack_linear_layers


@pytest.fixture
def all_are_large(monkeypatch):
    monkeypatch.setattr(shortcuts, "_LEAST_WIDTH", 1)
    monkeypatch.setattr(shortcuts, "has_fast_bfloat16_cpu", lambda: True)
    monkeypatch.setenv("APGRPO_EXACT", "0")
    # Any CPU can multiply in bfloat16, if slowly, but oneDNN packs it only for those that are fast at it.
    if not has_fast_bfloat16_cpu():
        monkeypatch.setattr(shortcuts, "can_pack", lambda: False)


def test_approximate_evidence_is_marked_and_never_taken_for_exact(
    apgrpo, all_are_large, whisper, listener, tmp_path
):
    folder = tiny_ctc.make_folder(tmp_path / "in")
    quick = prepare("folder", folder, tmp_path / "quick", anchor_model=whisper, ctc_model=listener)
    marks = read_json(tmp_path / "quick/apgrpo.json")["evidence"]["shortcuts"]
    assert sorted(marks.values()) == [["bfloat16"], ["bfloat16", "pooled padding"]]
    assert "approximate" in (tmp_path / "quick/README.md").read_text()
    flags = ["--anchor-model", whisper, "--ctc-model", listener, "--exact"]
    assert "Reusing" not in apgrpo("prepare", "folder", folder, tmp_path / "exact", *flags).err
    assert read_json(tmp_path / "exact/apgrpo.json")["evidence"]["shortcuts"] == {}
    exact = prepare("folder", folder, tmp_path / "again", anchor_model=whisper, ctc_model=listener)
    assert quick["test"][0]["ppg"] != exact["test"][0]["ppg"]


def test_a_gpu_takes_no_shortcut(all_are_large):
    assert shortcuts.shortcuts({"model_type": "whisper", "d_model": 1280}, torch.device("cuda")) == []


@pytest.mark.parametrize("seconds_at_once", [4, 300])
def test_files_that_share_batches_get_their_own_texts_in_order(
    listener, tmp_path, monkeypatch, seconds_at_once
):
    monkeypatch.setattr("apgrpo_hf.inference.recogniser._SECONDS_AT_ONCE", seconds_at_once)
    paths = [tmp_path / f"{index}.wav" for index in range(22)]
    for index, path in enumerate(paths):
        parts = [tiny_ctc.utterance(index + each)[0] for each in range(40 if index == 5 else 1)]
        soundfile.write(path, np.concatenate(parts) * (index != 9), 16_000)
    recogniser = Recogniser(listener)
    together = list(recogniser.segments_of_each(paths))
    assert isinstance(together.pop(9), BadAudio) and paths.pop(9) and len(together[5]) > 1
    assert [" ".join(each.text for each in own) for own in together] == list(map(recogniser, paths))


@pytest.mark.parametrize("family", ["listener", "ctc"])
def test_a_ctc_model_with_rounded_products_stays_near_the_exact_one(all_are_large, request, family):
    model, clips = request.getfixturevalue(family), [tiny_ctc.utterance(seed)[0] for seed in range(4)]
    quick, exact = (
        np.exp(np.concatenate(policy.log_posteriors(clips)))
        for policy in (load_for_inference(PolicySource(model)), load_policy(model))
    )
    assert 0 < np.abs(quick - exact).max() < 0.05


@pytest.mark.parametrize("family", ["whisper", "listener"])
def test_rounding_keeps_an_adapter_that_is_finer_than_bfloat16(
    all_are_large, request, tmp_path, monkeypatch, family
):
    monkeypatch.setattr(shortcuts, "pack_linear_layers", lambda model: None)
    model = request.getfixturevalue(family)
    run = with_adapter(model, tmp_path / "run", 1e-4)

    def weights(policy):
        layers = (weight for name, weight in policy.model.named_parameters() if name.endswith("_proj.weight"))
        return torch.cat([weight.detach().float().flatten() for weight in layers])

    (merged := load_policy(run)).merge_adapter()
    learnt = weights(merged) - weights(load_policy(model))
    kept = weights(load_for_inference(PolicySource(run))) - weights(load_for_inference(PolicySource(model)))
    assert (kept @ learnt / (learnt @ learnt)).item() == pytest.approx(1, abs=0.3)


@pytest.mark.skipif(not can_pack(), reason="packing needs an x86 processor")
@pytest.mark.parametrize("family", ["whisper", "listener", "ctc"])
def test_packed_weights_change_only_the_order_of_sums(all_are_large, request, tmp_path, monkeypatch, family):
    monkeypatch.setattr(shortcuts, "can_pack", can_pack)
    monkeypatch.setenv("APGRPO_EXACT", "1")
    run = with_adapter(request.getfixturevalue(family), tmp_path / "run", 0.02)
    clips = [tiny_ctc.utterance(seed)[0] for seed in range(3)]
    packed, plain = load_for_inference(PolicySource(run)), load_policy(run)
    assert not any(type(module) is torch.nn.Linear for module in packed.modules())
    ours, theirs = packed.greedy(clips), plain.greedy(clips)
    assert packed.texts(ours) == plain.texts(theirs)
    torch.testing.assert_close(ours.log_probs, theirs.log_probs, atol=1e-3, rtol=0)
    if family == "whisper":
        assert packed.texts(packed.beam_search(clips, 2)) == plain.texts(plain.beam_search(clips, 2))


def test_a_clip_that_loops_with_pooled_padding_is_heard_again_whole(all_are_large, whisper, monkeypatch):
    monkeypatch.setattr(shortcuts, "has_fast_bfloat16_cpu", lambda: False)
    clips = [sound(seed, 0.5) for seed in range(12)]
    policy = load_policy(whisper)
    whole = predictions_of(policy, policy.greedy(clips))
    with policy.using(padding_stride=policy.usual_padding_stride):
        pooled = predictions_of(policy, policy.greedy(clips))
    found = Recogniser(whisper).predict(clips)
    assert {each.looping for each in pooled} == {True, False}
    for heard, exact, quick in zip(found, whole, pooled, strict=True):
        own, *others = (each.words[0].probability for each in (heard, quick, exact))
        assert np.abs(np.subtract(others, own)).argmin() == quick.looping


@pytest.mark.skipif(not can_pack() or platform.libc_ver()[0] != "glibc", reason="needs x86 and glibc")
def test_packing_does_not_hold_the_weights_twice():
    """transformers loads weights in threads. Once a large block was freed, glibc keeps theirs."""
    torch.empty(2**22).clone()
    with ThreadPoolExecutor(1) as loader:
        layers = loader.submit(lambda: [torch.nn.Linear(1024, 1024) for _ in range(32)]).result()
    model = torch.nn.Sequential(*layers)
    layers.clear()
    release_freed_memory()
    before, weights = psutil.Process().memory_info().rss, 32 * model[0].weight.nbytes
    pack_linear_layers(model)
    assert psutil.Process().memory_info().rss - before < weights / 3


@pytest.mark.parametrize(("memory", "weights", "room"), [(8, 3, 1), (8, 1.5, 2), (64, 3, 2), (4, 3, 0)])
def test_a_small_machine_keeps_fewer_activations(monkeypatch, memory, weights, room):
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(total=memory * 1e9))
    assert room_for_activations(weights * 1e9) == room * 1e9
