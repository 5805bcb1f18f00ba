"""Adapters, references and other handling of a policy's weights."""
