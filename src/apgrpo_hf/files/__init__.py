"""Reads what users write, and owns the folders that commands write."""
