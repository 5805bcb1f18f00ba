"""Dynamic programmes: arrays in, arrays out."""

from apgrpo_hf.kernels.ctc import ctc_align, ctc_divide, ctc_log_likelihood
from apgrpo_hf.kernels.matching import best_ordered_matching
from apgrpo_hf.kernels.softdtw import soft_dtw

__all__ = ["best_ordered_matching", "ctc_align", "ctc_divide", "ctc_log_likelihood", "soft_dtw"]
