"""Transcribe, compare and report."""
