"""The prepared dataset on disk: its columns, its manifest, and writing and opening it."""
