"""The real whisper-tiny and wav2vec2, on a synthetic voice."""

import json
from functools import partial

import numpy as np
import pytest
import soundfile
import torch

from apgrpo_hf import audio, load_policy
from apgrpo_hf.demo.speaker import Speaker
from apgrpo_hf.evidence.source import LETTER_MODEL
from apgrpo_hf.inference.predicting import Prediction
from apgrpo_hf.inference.reranking import Reranker
from apgrpo_hf.metrics import count_word_errors
from apgrpo_hf.policies.completions import Word
from apgrpo_hf.workflows import demo

pytestmark = pytest.mark.network
MODEL = "openai/whisper-tiny"
SENTENCES = [
    "Please open the kitchen window before dinner.",
    "My brother lives in a small house near the river.",
    "The children are playing football in the garden.",
]


@pytest.fixture(scope="module")
def speech():
    speaker = Speaker()
    return [speaker.say(sentence) for sentence in SENTENCES]


@pytest.mark.parametrize(("name", "options"), [(MODEL, {"language": "en"}), (f"{MODEL}.en", {})])
def test_greedy_text_equals_generate(speech, name, options):
    policy = load_policy(name)
    features = policy.processor(speech, sampling_rate=16_000, return_tensors="pt").input_features
    expected = policy.processor.batch_decode(
        policy.model.generate(features, **options), skip_special_tokens=True
    )
    assert policy.texts(policy.greedy(speech)) == [text.strip() for text in expected]
    completions = policy.sample(speech, 2, 0.8, [0, 1, 2])
    with torch.no_grad():
        torch.testing.assert_close(
            policy(speech, completions).log_probs, completions.log_probs, atol=1e-3, rtol=0
        )


def test_a_long_recording_is_transcribed_to_its_end(apgrpo, speech, tmp_path):
    recording = np.concatenate([part for clip in speech * 4 for part in (clip, np.zeros(12_000))])
    assert len(recording) > 40 * audio.SAMPLE_RATE
    soundfile.write(tmp_path / "long.ogg", recording, audio.SAMPLE_RATE)
    text = apgrpo("transcribe", MODEL, tmp_path / "long.ogg").out
    assert count_word_errors([" ".join(SENTENCES * 4)], [text]).wer < 0.1


def test_reranking_takes_the_candidate_that_was_said(speech):
    reranker = Reranker(MODEL, LETTER_MODEL, "en")
    texts = [SENTENCES[0].replace("window", "door"), SENTENCES[0], SENTENCES[0].replace("kitchen ", "")]
    candidates = [Prediction(text, False, [Word(word, 0.5) for word in text.split()]) for text in texts]
    assert reranker._choose(candidates, *reranker._posteriors(speech[:1]), len(speech[0])) == candidates[1]


def test_real_evidence_prefers_what_was_said(apgrpo, speech, tmp_path):
    (tmp_path / "in").mkdir()
    soundfile.write(tmp_path / "in/a.wav", speech[0], audio.SAMPLE_RATE)
    apgrpo("prepare", "folder", tmp_path / "in", tmp_path / "out", "--anchor-model", MODEL)
    texts = [SENTENCES[0], SENTENCES[0].replace("window", "door"), SENTENCES[1]]
    (tmp_path / "c.jsonl").write_text("\n".join(json.dumps({"id": "a", "text": text}) for text in texts))
    right, near, wrong = map(
        json.loads, apgrpo("score", tmp_path / "out", tmp_path / "c.jsonl").out.splitlines()
    )
    assert right["reward"] > near["reward"] > wrong["reward"]
    assert (right["missed_anchors"], near["missed_anchors"]) == ([], ["window"])


def test_the_demo_runs_and_says_that_it_is_synthetic(apgrpo, parakeet, tmp_path, monkeypatch):
    monkeypatch.setattr("apgrpo_hf.demo.speaker.CLIPS", {"train": 8, "validation": 2, "test": 2})
    monkeypatch.setattr(
        demo,
        "adapt",
        partial(demo.adapt, model=parakeet, anchor_model=parakeet, ctc_model=parakeet, max_steps=1),
    )
    printed = apgrpo("demo", tmp_path / "demo").out
    assert "synthetic speech" in printed and "WER went from" in printed
    assert json.loads((tmp_path / "demo/metrics.json").read_text())["clips_with_reference"] == 2
    assert "not empty" in apgrpo("demo", tmp_path / "demo", status=2).err
