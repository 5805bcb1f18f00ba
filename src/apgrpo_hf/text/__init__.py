"""Marks in transcripts, and users' text in Markdown."""
