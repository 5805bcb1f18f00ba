"""Writes a model in the formats of runtimes that need neither torch nor this package."""
