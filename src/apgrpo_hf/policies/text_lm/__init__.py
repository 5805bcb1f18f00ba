"""Text language models that read audio tokens."""
