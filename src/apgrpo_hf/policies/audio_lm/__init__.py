"""Audio language models."""
