"""Checkpoints and runs: what is known of them, and loading their weights."""
