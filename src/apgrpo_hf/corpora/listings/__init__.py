"""Readers of other toolkits' lists of clips, wherever the audio lies."""
