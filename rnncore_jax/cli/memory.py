"""The allocator setting that the commands use. It does not import JAX, so the PyTorch twins can share it."""

import ctypes
import platform


def keep_freed_memory() -> None:
    """Make glibc reuse large blocks. By default it unmaps them, and every step faults its temporaries in again."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_max, arena_max = -1, -4, -8
        for setting, value in ((trim_threshold, 2**31 - 1), (mmap_max, 0), (arena_max, 1)):
            ctypes.CDLL(None).mallopt(setting, value)
