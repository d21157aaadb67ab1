"""When memory is collected, kept and returned. The PyTorch twins share this module, so it has no JAX."""

import atexit
import ctypes
import gc
import platform


def collect_garbage_rarely() -> None:
    """Make Python look for cycles less often, and not at all as it exits. It is for a program that owns its process.

    Importing, reading a corpus and tracing make millions of objects that last, and each search goes over them again.
    """
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)


def keep_freed_memory() -> None:
    """Make glibc reuse large blocks. By default it unmaps them, and every step faults its temporaries in again."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_max, arena_max = -1, -4, -8
        for setting, value in ((trim_threshold, 2**31 - 1), (mmap_max, 0), (arena_max, 1)):
            ctypes.CDLL(None).mallopt(setting, value)


def return_freed_memory() -> None:
    """glibc holds on to what was freed between blocks that are still in use. After compiling, that is gigabytes."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
