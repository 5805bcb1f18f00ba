"""Each export, in the runtime that it is for."""

import os
import shutil
import subprocess

import numpy as np
import pytest
import soundfile
import tiny_ctc
import torch
from peft import LoraConfig
from stored import read_json

from apgrpo_hf import Recogniser, load_policy
from apgrpo_hf.demo.speaker import Speaker
from apgrpo_hf.metrics import normalise
from apgrpo_hf.policies.tempo import set_tempo

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
WHISPER_CPP = shutil.which("whisper-cli")


def with_adapter(model, folder, strength, tempo=None):
    policy = load_policy(model)
    torch.manual_seed(0)
    policy.add_adapter(LoraConfig(r=2))
    for name, weight in policy.named_parameters():
        if "lora_B" in name:
            torch.nn.init.normal_(weight, std=strength)
    if tempo:
        set_tempo(policy.processor.feature_extractor, tempo)
    policy.save(folder)
    return folder


@pytest.mark.parametrize(("family", "flags"), [("listener", []), ("listener", ["--int8"]), ("ctc", [])])
def test_onnx_hears_samples_of_any_length_as_the_run_does(apgrpo, request, tmp_path, family, flags):
    import onnxruntime

    run = with_adapter(request.getfixturevalue(family), tmp_path / "run", 0.01, 1.25 * (family == "listener"))
    apgrpo("export", run, tmp_path / "out", "--format=onnx", *flags)
    session, policy = onnxruntime.InferenceSession(tmp_path / "out/model.onnx"), load_policy(run)
    units = read_json(tmp_path / "out/units.json")
    for words in (1, 3, 30):
        clip = tiny_ctc.utterance(words, ["open", "red", "water"] * words)[0][: -37 * words]
        (logits,) = session.run(None, {"samples": clip})
        own = np.exp(policy.log_posteriors([clip])[0])
        assert np.abs(torch.tensor(logits).softmax(-1).numpy() - own).max() < (0.2 if flags else 2e-3)
        if not flags:
            path = logits.argmax(-1)
            text = "".join(units[unit] for unit in path[np.diff(path, prepend=-1) != 0])
            assert text.split() == policy.texts(policy.greedy([clip]))[0].split()
    assert b"site-packages" not in (tmp_path / "out/model.onnx").read_bytes()


@pytest.fixture(scope="module")
def spoken(tmp_path_factory):
    """whisper-tiny with an adapter, a sentence, and what `transcribe` makes of it."""
    root = tmp_path_factory.mktemp("spoken")
    soundfile.write(root / "clip.wav", Speaker().say("Please open the kitchen window before dinner."), 16_000)
    run = with_adapter("openai/whisper-tiny", root / "run", 0.002)
    return run, root / "clip.wav", normalise(Recogniser(run)(root / "clip.wav"))


@pytest.mark.network
def test_faster_whisper_runs_the_ctranslate2_export(apgrpo, spoken, tmp_path):
    from faster_whisper import WhisperModel

    run, clip, text = spoken
    apgrpo("export", run, tmp_path / "out", "--format=ctranslate2", "--int8")
    assert {"tokenizer.json", "preprocessor_config.json"} <= {
        path.name for path in (tmp_path / "out").iterdir()
    }
    model = WhisperModel(str(tmp_path / "out"), device="cpu")
    segments, _ = model.transcribe(
        soundfile.read(clip, dtype="float32")[0], "en", beam_size=1, without_timestamps=True
    )
    assert normalise("".join(each.text for each in segments)) == text != ""


@pytest.mark.network
@pytest.mark.skipif(not WHISPER_CPP and not os.environ.get("CI"), reason="needs whisper.cpp")
def test_whisper_cpp_runs_the_ggml_export(apgrpo, spoken, tmp_path):
    run, clip, text = spoken
    apgrpo("export", run, tmp_path / "out", "--format=ggml")
    # A build without AVX takes half a minute over a whole window, so it gets a third of one.
    quickly = ["--threads", "1", "--beam-size", "1", "--no-flash-attn", "--audio-ctx", "512"]
    command = [WHISPER_CPP, "-m", tmp_path / "out/ggml-model.bin", *quickly, "-nt", clip]
    assert normalise(subprocess.run(command, capture_output=True, text=True, check=True).stdout) == text != ""


@pytest.mark.parametrize(
    ("family", "flags", "cause"),
    [
        ("whisper", ["--format=onnx"], "only as transformers or ctranslate2 or ggml"),
        ("parakeet", ["--format=ggml"], "only as transformers or onnx"),
        ("whisper", ["--format=ggml", "--int8"], "whisper-quantize"),
    ],
)
def test_a_format_that_does_not_fit_is_refused_at_once(
    apgrpo, request, tmp_path, no_weights, family, flags, cause
):
    assert cause in apgrpo("export", request.getfixturevalue(family), tmp_path / "out", *flags, status=2).err
    assert not (tmp_path / "out").exists()
