"""Whole jobs, each wiring the other packages together for one command."""
