"""How `adapt` chooses its start, uses transcripts, and never ends behind a download."""

import re
from itertools import product
from unittest.mock import Mock

import numpy as np
import pytest
import soundfile
import tiny_ctc
from peft import LoraConfig, get_peft_model
from safetensors.torch import load_file
from stored import read_json, read_lines
from transformers import AutoFeatureExtractor, pipeline

from apgrpo_hf import Recogniser, adapt, load_policy
from apgrpo_hf.corpora.records import Record
from apgrpo_hf.dataset.reading import PreparedDataset
from apgrpo_hf.hardware.defaults import Defaults
from apgrpo_hf.planning.adaptation import Adaptation
from apgrpo_hf.planning.audition import Audition, Sample, audition, best_of
from apgrpo_hf.policies.loading import PolicySource


def recordings(folder, clips, transcribed):
    folder.mkdir()
    sentences = list(product(tiny_ctc.PITCHES, repeat=4))
    for seed, index in enumerate(np.random.default_rng(0).permutation(len(sentences))[:clips]):
        clip, text = tiny_ctc.utterance(seed, sentences[index])
        # Clips of much the same tones and the same length would be taken for one recording.
        soundfile.write(
            folder / f"{seed}.wav", np.concatenate([clip, np.tile(clip[:1600], seed % 16)]), 16_000
        )
        if seed < transcribed:
            (folder / f"{seed}.txt").write_text(text)
    return folder


@pytest.fixture
def downloads(monkeypatch):
    return lambda *models: monkeypatch.setattr(Defaults, "downloads", lambda self, language: list(models))


@pytest.mark.parametrize("transcribed", [0, 9])
def test_it_starts_from_the_better_download_and_reports_both(
    downloads, whisper, listener, tmp_path, transcribed, caplog
):
    downloads(whisper, listener)
    caplog.set_level("INFO", "apgrpo_hf")
    result = adapt(recordings(tmp_path / "in", 20, transcribed), tmp_path / "out", max_steps=2)
    assert read_json(result.model / "adapter_config.json")["base_model_name_or_path"] == listener
    assert read_json(result.model / "dataset/apgrpo.json")["evidence"]["anchor_model"] == listener
    assert (result.metrics["baseline"]["model"], result.metrics["other_download"]["model"]) == (
        listener,
        whisper,
    )
    assert "self-training" in [each["method"] for each in read_json(result.model / "run.json")["stages"]]
    assert "Other download" in (result.model / "report.html").read_text()
    assert re.search(r"about \d+ min", caplog.text)


@pytest.mark.parametrize(("transcribed", "is_heard"), [(20, False), (19, True)])
def test_whisper_makes_no_anchors_where_every_training_clip_has_a_transcript(
    downloads, whisper, listener, tmp_path, monkeypatch, transcribed, is_heard
):
    downloads(whisper, listener)
    monkeypatch.setattr("apgrpo_hf.planning.casting.best_of", lambda auditions: auditions[0])
    result = adapt(recordings(tmp_path / "in", 20, transcribed), tmp_path / "out", max_steps=1)
    dataset = PreparedDataset.open(result.model / "dataset")
    assert all(dataset.split("train")["text"]) != is_heard
    assert dataset.evidence().anchor_model == (whisper if is_heard else listener)
    stage = read_json(result.model / "stages/self-training/run.json")["stages"][-1]
    assert stage["data"]["training_clips"] == dataset.manifest.clips["train"]
    assert not any(line.startswith("The anchor model") for line in result.findings)


def test_the_estimate_counts_whispers_evidence_only_where_it_makes_some(
    downloads, whisper, listener, tmp_path, monkeypatch
):
    downloads(whisper, listener)
    # A minute for each second heard. The run is stopped once it has said how long it will take.
    monkeypatch.setattr("apgrpo_hf.planning.casting.audition", lambda *_: Audition(whisper, 0, 0, None, 60))
    monkeypatch.setattr("apgrpo_hf.workflows.adapt.logger.info", said := Mock(side_effect=KeyboardInterrupt))
    folder = recordings(tmp_path / "in", 14, 14)
    for index, anchor_model in enumerate((None, whisper)):
        with pytest.raises(KeyboardInterrupt):
            adapt(folder, tmp_path / str(index), anchor_model=anchor_model)
    spared, heard = (call.args[2] for call in said.call_args_list)
    seconds = sum(soundfile.info(path).duration for path in folder.glob("*.wav"))
    assert heard - spared == pytest.approx(seconds, abs=1)


@pytest.mark.parametrize(
    ("first", "second", "winner"),
    [
        ((0.09, 0), (0.08, 0), 0),
        ((0.6, 0), (0.5, 0), 1),
        ((0.5, 0.4), (0.7, 0), 1),
        ((0.7, 0.5), (0.5, 0.4), 1),
    ],
    ids=["a close call", "fewer errors", "another language", "both fail"],
)
def test_the_winner(first, second, winner):
    auditions = [Audition(str(index), *each, None, 1) for index, each in enumerate((first, second))]
    assert best_of(auditions) is auditions[winner]


def test_every_transcript_teaches_and_none_is_measured_after_it_taught(downloads, biased, tmp_path):
    downloads(biased)
    result = adapt(
        recordings(tmp_path / "in", 30, 12), tmp_path / "out", learning_rate=0.01, spec_augment=False
    )
    metrics, dataset = result.metrics, PreparedDataset.open(result.model / "dataset")
    stages = read_json(result.model / "run.json")["stages"]
    assert [(stage["method"], stage["data"]["training_clips"]) for stage in stages] == [
        ("sft", 8),
        ("self-training", dataset.manifest.clips["train"]),
        ("sft", 12),
    ]
    assert metrics["wer"] < 0.25 < 0.5 < metrics["baseline"]["wer"] and metrics["seen_clips"] == 0
    tested = {mark for marks in dataset.split("test")["fingerprints"] for mark in marks}
    assert tested <= set(read_json(result.model / "seen_takes.json"))
    assert tested.isdisjoint(read_json(result.model / "stages/self-training/seen_takes.json"))
    assert "before its final fit" in (result.model / "README.md").read_text()


def test_a_users_own_test_clips_are_never_learnt(downloads, listener, tmp_path):
    downloads(listener)
    result = adapt(tiny_ctc.make_folder(tmp_path / "in"), tmp_path / "out", max_steps=1, learning_rate=1e-6)
    test = PreparedDataset.open(result.model / "dataset").split("test")
    assert set(read_json(result.model / "seen_takes.json")).isdisjoint(set().union(*test["fingerprints"]))


def test_it_hands_back_the_download_that_training_fell_behind(apgrpo, downloads, listener, tmp_path):
    downloads(listener)
    folder = tiny_ctc.make_folder(tmp_path / "in", transcribed=["train", "test"])
    for path in folder.glob("train/*.txt"):
        path.write_text("red red")
    result = adapt(folder, tmp_path / "out", learning_rate=0.01, max_steps=24, spec_augment=False)
    assert any("Training did not help: on the test clips" in line for line in result.findings)
    run, weights = read_json(result.model / "run.json"), load_file(result.model / "adapter_model.safetensors")
    assert run["helped"] is False and read_json(result.model / "seen_takes.json") == []
    assert not any(weight.any() for name, weight in weights.items() if "lora_B" in name)
    assert all(row["prediction"] == row["baseline"] for row in read_lines(result.model / "predictions.jsonl"))
    apgrpo("push", result.model, "me/adapter", "--dry-run", "--base-model=acme/parakeet")


def test_an_audition_counts_errors_and_gives_no_tempo_to_a_model_that_has_none(listener, ctc):
    samples = [Sample(*tiny_ctc.utterance(seed)) for seed in range(8)]
    assert audition(PolicySource(ctc), samples).tempo is None
    assert audition(PolicySource(listener), samples).errors < 0.2


def test_a_tempo_goes_wherever_the_run_goes(apgrpo, downloads, listener, tmp_path):
    downloads(listener)
    run = adapt(recordings(tmp_path / "in", 14, 0), tmp_path / "run", tempo=1.25, max_steps=1).model
    again = adapt(tmp_path / "in", tmp_path / "again", model=run, anchor_model=run, max_steps=1).model
    apgrpo("export", run, tmp_path / "plain")
    clip = tiny_ctc.utterance(0, ["red"] * 10)[0]
    usual = len(load_policy(listener).log_posteriors([clip])[0])
    for model in (run, again, tmp_path / "plain"):
        step = {} if model.name == "plain" else {"feature_extractor": str(model)}
        assert len(load_policy(model).log_posteriors([clip])[0]) == pytest.approx(usual / 1.25, abs=1)
        plain = pipeline("automatic-speech-recognition", str(model), **step)
        assert (
            plain.feature_extractor.hop_length
            == AutoFeatureExtractor.from_pretrained(model).hop_length
            == 200
        )
    card = (run / "README.md").read_text()
    assert "AutoFeatureExtractor.from_pretrained(name)" in card and "1.25 times as fast" in card
    # Times are those of the recording, not of what the model heard.
    assert Recogniser(run).segments(clip)[-1].words[-1].end > len(clip) / 16_000 / 1.25


@pytest.mark.parametrize(
    ("change", "listenings"), [("nothing", 1), ("a chosen tempo", 2), ("a given tempo", 2), ("an adapter", 2)]
)
def test_the_estimate_counts_only_the_listening_that_is_done(listener, tmp_path, change, listenings):
    model = listener
    if change == "an adapter":
        model = str(tmp_path)
        get_peft_model(load_policy(listener).model, LoraConfig(target_modules=["q_proj"])).save_pretrained(
            model
        )
    start = Audition(model, 0, 0, 1.25 if change == "a chosen tempo" else None, 1)
    records = [
        Record(str(index), str(index), "me", tmp_path / f"{index}.wav", split="train") for index in range(160)
    ]

    def minutes(listen_again):
        keys = {"num_train_epochs": 2, "listen_again": listen_again}
        keys |= {"tempo": 1.25} if change == "a given tempo" else {}
        options = {"recipe": None, "overrides": keys, "may_fit_held_out": False, "seed": 0}
        return Adaptation.of(start, PolicySource(model), ([model], model), records, **options).minutes(
            160, 9600, makes_evidence=True
        )

    assert minutes(True) - minutes(False) == pytest.approx(160 * listenings, abs=1)
