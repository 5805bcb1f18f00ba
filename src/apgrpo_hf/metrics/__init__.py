"""Plain functions of text and counts."""

from apgrpo_hf.metrics.bootstrap import paired_interval
from apgrpo_hf.metrics.loops import is_looping
from apgrpo_hf.metrics.normaliser import normalise
from apgrpo_hf.metrics.word_errors import WordErrors, count_word_errors

__all__ = ["WordErrors", "count_word_errors", "is_looping", "normalise", "paired_interval"]
