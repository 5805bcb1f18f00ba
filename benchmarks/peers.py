"""Other runtimes, as a careful user would call them. Each prints a line of text for each 16 kHz WAV file.

python benchmarks/peers.py RUNTIME MODEL SETTING FILE...
"""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import soundfile

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
THREADS = len(os.sched_getaffinity(0))


def faster_whisper(model, setting, paths, clips):
    """`setting` is the batch size and the compute type. Greedy, without retries, and batched across files."""
    from faster_whisper import BatchedInferencePipeline, WhisperModel

    batch, compute_type = setting.split(",")
    whisper = WhisperModel(model, device="cpu", compute_type=compute_type, cpu_threads=THREADS)
    options = {"language": "en", "beam_size": 1, "temperature": 0, "without_timestamps": True}
    batched = BatchedInferencePipeline(whisper)
    if max(map(len, clips)) > 30 * 16_000:
        heard = (batched.transcribe(clip, batch_size=int(batch), **options)[0] for clip in clips)
        return ["".join(each.text for each in segments) for segments in heard]
    ends = np.cumsum([len(clip) / 16_000 for clip in clips])
    spans = [{"start": start, "end": end} for start, end in zip([0, *ends], ends, strict=False)]
    segments, _ = batched.transcribe(
        np.concatenate(clips), clip_timestamps=spans, batch_size=int(batch), **options
    )
    texts = [""] * len(clips)
    for each in segments:
        texts[np.searchsorted(ends, each.start + 0.05)] += each.text
    return texts


def pipeline(model, setting, paths, clips):
    """`setting` is the batch size and the dtype. The clips are sorted by length."""
    import transformers

    batch, dtype = setting.split(",")
    recognise = transformers.pipeline("automatic-speech-recognition", model, dtype=dtype)
    order = np.argsort(list(map(len, clips)))
    heard = recognise([clips[index] for index in order], batch_size=int(batch))
    return [heard[index]["text"] for index in np.argsort(order)]


def whisper_cpp(model, setting, paths, clips):
    flags = ["-t", str(THREADS), "-l", "en", "-bs", "1", "-nf", "-nt", "-sns", "-otxt"]
    subprocess.run(
        ["whisper-cli", "-m", Path(model, "ggml-model.bin"), *flags, *paths], check=True, capture_output=True
    )
    return [Path(f"{path}.txt").read_text() for path in paths]


def onnxruntime(model, setting, paths, clips):
    from onnxruntime import InferenceSession

    session, units = (
        InferenceSession(Path(model, "model.onnx")),
        json.loads(Path(model, "units.json").read_text()),
    )
    best = (session.run(None, {"samples": clip})[0].argmax(axis=1) for clip in clips)
    return ["".join(units[unit] for unit in path[np.diff(path, prepend=-1) != 0]) for path in best]


if __name__ == "__main__":
    runtime, model, setting, *paths = sys.argv[1:]
    clips = [soundfile.read(path, dtype="float32")[0] for path in paths]
    for text in globals()[runtime](model, setting, paths, clips):
        print(" ".join(text.split()))
