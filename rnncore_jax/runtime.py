"""Compiler and process settings that make the same program run faster."""

import ctypes
import os
import platform
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax


def compiled(function: Callable[..., Any], **options: Any) -> Any:
    """`jax.jit` for an outermost function, with full-width vector instructions on a CPU that has them."""
    return jax.jit(function, compiler_options={"xla_cpu_prefer_vector_width": 512}, **options)


def cache_folder() -> Path:
    """Where compiled programs, encoder features and downloads are kept. Safe to delete."""
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "segbot-amrnn-jax"
    return Path(os.environ.get("SEGBOT_AMRNN_CACHE") or default)


def keep_compilations() -> None:
    """Turn on JAX's persistent cache, unless the user has set one up or the folder is read-only."""
    if jax.config.jax_compilation_cache_dir:  # type: ignore[attr-defined]
        return
    folder = cache_folder() / "compiled"
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError:
        return
    jax.config.update("jax_compilation_cache_dir", str(folder))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)


def keep_freed_memory() -> None:
    """Make glibc reuse large blocks. By default it unmaps them, and every step faults its temporaries in again."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_max, arena_max = -1, -4, -8
        for setting, value in ((trim_threshold, 2**31 - 1), (mmap_max, 0), (arena_max, 1)):
            ctypes.CDLL(None).mallopt(setting, value)
