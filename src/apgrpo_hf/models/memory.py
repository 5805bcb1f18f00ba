"""How glibc treats the memory of tensors that were freed."""

import ctypes
import platform

_IS_GLIBC = platform.libc_ver()[0] == "glibc"
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def release_freed_memory() -> None:
    """Between batches. glibc keeps what tensors of changing sizes have left: for a large model, gigabytes."""
    if _IS_GLIBC:
        ctypes.CDLL(None).malloc_trim(0)


def reuse_freed_memory() -> None:
    """For the rest of the process. Fresh pages for each large tensor take a tenth of a model's time."""
    for setting in (_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD) if _IS_GLIBC else ():
        ctypes.CDLL(None).mallopt(setting, 2**30)
