"""Decodes, cuts and distorts sound. Everywhere else, a clip is a float32 array of mono samples."""

SAMPLE_RATE = 16_000
MAX_CLIP_SECONDS = 30.0
MIN_CLIP_SECONDS = 0.1
