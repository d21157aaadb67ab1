"""Process-wide settings that make the commands faster. The library itself changes nothing global."""

import os

import jax

from rnncore_jax.allocator import keep_freed_memory
from rnncore_jax.runtime import cache_folder


def _keep_compilations() -> None:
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


def compile_small_loops() -> None:
    """Let XLA's CPU back end compile a light loop, such as a GRU on one row, as one function, not a call per operation.

    XLA reads this only from the environment, and only before its first computation.
    """
    flags = os.environ.get("XLA_FLAGS", "")
    if "xla_backend_extra_options" not in flags:
        os.environ["XLA_FLAGS"] = f"{flags} --xla_backend_extra_options=xla_cpu_small_while_loop_byte_threshold=300000"


def set_up_process(distributed: bool = False) -> None:
    """For a program that owns its process.

    Several hosts get no compilation cache. Only the first would fill it, and on GPUs the others would then wait for it
    to take its share in compiling a program that it already has.
    """
    keep_freed_memory()
    compile_small_loops()
    if not distributed:
        _keep_compilations()
