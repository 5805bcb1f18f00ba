"""Runs in WhisperX's own environment, where apgrpo_hf cannot be imported.

Each line in is a clip with its words. Each line out holds, for every word, [start, end, score] or null.
"""

import json
import sys
from base64 import b64decode


def serve(language: str, model_name: str) -> None:
    # WhisperX logs to standard output.
    replies, sys.stdout = sys.stdout, sys.stderr
    import numpy as np
    import torch
    import whisperx.alignment
    from nltk.tokenize import PunktSentenceTokenizer

    # WhisperX would download a sentence splitter, which has nothing to do: our words have no punctuation.
    whisperx.alignment.nltk_load = lambda name: PunktSentenceTokenizer()
    device = "cuda" if torch.cuda.is_available() else "cpu"
    model, metadata = whisperx.load_align_model(language, device, model_name or None)
    for line in sys.stdin:
        request = json.loads(line)
        words, samples = request["words"], np.frombuffer(b64decode(request["audio"]), np.float32).copy()
        segment = {"start": 0.0, "end": len(samples) / 16_000, "text": " ".join(words)}
        aligned = whisperx.align([segment], model, metadata, samples, device)["word_segments"]
        # A word without a score has no times either, or only its neighbour's.
        timings = [
            [word[key] for key in ("start", "end", "score")] if "score" in word else None for word in aligned
        ]
        print(
            json.dumps(timings if len(timings) == len(words) else [None] * len(words)),
            file=replies,
            flush=True,
        )


if __name__ == "__main__":
    serve(*sys.argv[1:])
