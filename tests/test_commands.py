import json
import shutil
import subprocess
import sys

import jiwer
import numpy as np
import pytest
import soundfile
import tiny
from peft import PeftModel
from stored import read_json, read_lines
from transformers import WhisperForConditionalGeneration

from apgrpo_hf.errors import InputError
from apgrpo_hf.inference.subtitles import FORMATS, Segment, speech_times
from apgrpo_hf.metrics import normalise
from apgrpo_hf.workflows import adapt


def test_help_imports_nothing_heavy():
    script = "import sys, apgrpo_hf.cli as c; c.build_parser(); sys.exit('numpy' in sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)


def test_evaluate(apgrpo, whisper, prepared, tmp_path):
    command = ["evaluate", whisper, prepared, tmp_path, "--split", "train", "--baseline", whisper]
    assert "no change" in apgrpo(*command).out
    rows, metrics = (
        read_lines(tmp_path / "predictions.jsonl"),
        json.loads((tmp_path / "metrics.json").read_text()),
    )
    texts = ([normalise(row[key]) for row in rows] for key in ("reference", "prediction"))
    assert len(rows) == 16 and metrics["wer"] == pytest.approx(jiwer.wer(*texts))
    assert metrics["anchor_model"]["wer"] == metrics["wer"]
    assert metrics["change"]["wer"] == {"difference": 0, "interval": [0, 0]}
    assert "not empty" in apgrpo(*command, status=2).err
    assert "no split 'dev'" in apgrpo(*command, "--overwrite", "--split", "dev", status=2).err


def test_transcribe_goes_on_past_a_bad_file(apgrpo, whisper, tmp_path):
    folder = tiny.make_folder(tmp_path, 1)
    soundfile.write(folder / "silent.wav", [0.0] * 9000, 16_000)
    alone = apgrpo("transcribe", whisper, folder / "clip00.wav").out
    printed = apgrpo(
        "transcribe", whisper, folder / "silent.wav", folder / "no.wav", folder / "clip00.wav", status=2
    )
    assert alone.strip() and printed.out == f"{folder / 'clip00.wav'}\t{alone}"
    assert "silent.wav: silence" in printed.err and "no.wav: file not found" in printed.err


def test_reranking_is_seeded_and_the_same_in_both_commands(apgrpo, whisper, ctc, prepared, tmp_path):
    apgrpo("evaluate", whisper, prepared, tmp_path, "--rerank", "--baseline", whisper)
    row = next(
        row for row in read_lines(tmp_path / "predictions.jsonl") if row["prediction"] != row["baseline"]
    )
    recording = prepared.parent / f"recordings/{row['id']}.wav"
    printed = apgrpo("transcribe", whisper, recording, "--rerank", "--ctc-model", ctc)
    assert printed.out.split() == row["prediction"].split()


def test_score(apgrpo, prepared, tmp_path, no_weights):
    lines = [{"id": "clip03", "text": text, "note": 1} for text in ("red", "red " * 40)]
    (tmp_path / "c.jsonl").write_text("\n".join(map(json.dumps, lines)))
    short, loop = map(json.loads, apgrpo("score", prepared, tmp_path / "c.jsonl").out.splitlines())
    assert lines[0].items() <= short.items()
    assert short["reward"] == pytest.approx(sum(short["parts"].values())) and short["reward"] > loop["reward"]
    (tmp_path / "c.jsonl").write_text('\n{"id": "clip99", "text": ""}')
    assert "c.jsonl, line 2" in apgrpo("score", prepared, tmp_path / "c.jsonl", status=2).err


@pytest.mark.parametrize(
    ("clips", "transcribed", "stages", "chosen_by", "tested"),
    [
        (14, 0, ["grpo"], "reward", 0),
        (16, 6, ["grpo", "sft"], "last", 2),
        (40, 40, ["sft", "grpo"], "wer", 6),
    ],
)
def test_adapt_with_another_anchor_model(
    apgrpo, whisper, spare_whisper, ctc, tmp_path, clips, transcribed, stages, chosen_by, tested
):
    folder, output = tiny.make_folder(tmp_path / "in", clips, transcribed), tmp_path / "out"
    command = ["adapt", folder, output, "--model", whisper, "--max-steps", 2]
    command += ["--anchor-model", spare_whisper, "--ctc-model", ctc]
    printed = apgrpo(*command)
    run, metrics = (json.loads((output / name).read_text()) for name in ("run.json", "metrics.json"))
    measured = read_json(output / "stages" / stages[-1].replace("grpo", "apgrpo") / "run.json")
    assert ([stage["method"] for stage in measured["stages"]], measured["chosen_by"]) == (stages, chosen_by)
    assert metrics["clips_with_reference"] == tested and (run["helped"] is not None or not tested)
    assert "too few anchors" in printed.err and f"besides the time for {spare_whisper} to" in printed.err
    assert ("WER is unknown" in printed.out) == (metrics["wer"] is None) == (tested == 0)
    assert "Anchor model" in (output / "report.html").read_text()

    row, model = read_lines(output / "predictions.jsonl")[0], output
    if metrics.get("before_final_fit"):
        model = output / "stages" / stages[-1].replace("grpo", "apgrpo")
    assert apgrpo("transcribe", model, folder / f"{row['id']}.wav").out.split() == row["prediction"].split()
    PeftModel.from_pretrained(WhisperForConditionalGeneration.from_pretrained(whisper), output)
    assert "not empty" in apgrpo(*command, status=2).err


def test_adapt_goes_on_after_a_kill_and_starts_anew_for_new_transcripts(
    apgrpo, whisper, models, tmp_path, monkeypatch
):
    folder, output = tiny.make_folder(tmp_path / "in", 14), tmp_path / "out"
    command = ["adapt", folder, output, "--model", whisper, *models, "--max-steps", 1]

    def kill(*arguments, **options):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(adapt, "Contest", kill)
        apgrpo(*command, status=130)
    with monkeypatch.context() as patch:
        patch.setattr(adapt, "train", kill)
        assert "WER is unknown" in apgrpo(*command).out

    tiny.make_folder(folder, 14, transcribed=4)
    printed = apgrpo(*command, "--overwrite")
    assert "Reusing the evidence of 14" in printed.err and "WER went from" in printed.out
    assert json.loads((output / "run.json").read_text())["method"] in ("sft", "none")


def test_adapt_refuses_too_few_clips_before_any_model_loads(apgrpo, whisper, models, tmp_path, no_weights):
    command = ["adapt", tiny.make_folder(tmp_path / "in", 5), tmp_path / "out", "--model", whisper, *models]
    assert "too few clips" in apgrpo(*command, status=2).err


def test_transcribe_writes_each_format_and_overwrites_nothing(apgrpo, whisper, tmp_path):
    clips = sorted(tiny.make_folder(tmp_path / "in", 2).iterdir())
    text = apgrpo("transcribe", whisper, clips[0]).out.strip()
    result = json.loads(apgrpo("transcribe", whisper, clips[0], "--format", "json").out)
    assert (result["file"], result["text"], result["segments"][0]["end"]) == (str(clips[0]), text, 0.8)
    command = ["transcribe", whisper, *clips, "--format", "srt"]
    assert "--output-dir" in apgrpo(*command, status=2).err
    apgrpo(*command, "--output-dir", tmp_path / "out")
    assert (tmp_path / "out/clip00.srt").read_text().startswith("1\n00:00:00,0")
    assert "clip00.srt exists" in apgrpo(*command, "--output-dir", tmp_path / "out", status=2).err


def test_subtitles_are_short_cues_of_plain_text_within_the_speech():
    samples = np.concatenate([np.zeros(32_000), tiny.sound(0, 6), np.zeros(32_000)])
    segments = [Segment(3600, 3610, "<b>a</b> & b --> " + "kettle " * 20, False, speech_times(3600, samples))]
    head, first, *rest = FORMATS["vtt"](segments).split("\n\n")
    assert (
        head == "WEBVTT" and first.startswith("01:00:02.0") and "&lt;b&gt;a&lt;/b&gt; &amp; b --&gt;" in first
    )
    assert len(rest) == 1 and " --> 01:00:08." in rest[0]
    srt = FORMATS["srt"](segments)
    assert srt.count("kettle") == 20 and srt.count("-->") == 2 and "<" not in srt
    assert max(map(len, srt.splitlines())) <= 42


@pytest.mark.parametrize(
    ("width", "anchor_model"), [(512, "whisper-small"), (768, "large-v3-turbo"), (1024, "/model")]
)
def test_a_small_model_takes_its_anchors_from_a_larger_one(
    apgrpo, whisper, tmp_path, monkeypatch, width, anchor_model
):
    model = shutil.copytree(whisper, tmp_path / "model")
    (model / "config.json").write_text(json.dumps(read_json(model / "config.json") | {"d_model": width}))

    def name_the_anchor_model(corpus, source, output, options, overwrite):
        raise InputError(f"{options.anchor_models[0]}.")

    monkeypatch.setattr(adapt, "write_dataset", name_the_anchor_model)
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    printed = apgrpo("adapt", tmp_path, tmp_path / "out", "--model", model, status=2)
    assert f"{anchor_model}." in printed.err
