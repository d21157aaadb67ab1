"""Process-wide settings that make the commands faster. The library changes nothing global unless it is asked to."""

import os
import warnings

import jax
from jax._src.xla_bridge import backends_are_initialized

from rnncore_jax.allocator import keep_freed_memory
from rnncore_jax.installation import cache_folder


def speed_up(*, cache: bool = True) -> None:
    """Give this process the speed of the commands. Call it before JAX's first computation.

    It makes glibc reuse freed memory, lets XLA compile light loops whole and, with `cache`, keeps compiled programs on
    disk. Several hosts need `cache=False`: only the first would fill it, and on GPUs the others would then wait for it
    to take its share in compiling a program that it already has.
    """
    keep_freed_memory()
    _compile_small_loops()
    if cache:
        _keep_compilations()


def _compile_small_loops() -> None:
    """Let XLA's CPU back end compile a light loop, such as a GRU on one row, as one function, not a call per operation.

    XLA reads this only from the environment, and only once.
    """
    flags = os.environ.get("XLA_FLAGS", "")
    if "xla_backend_extra_options" in flags:
        return
    if backends_are_initialized():
        warnings.warn("JAX has already started, so single inputs stay slower; call speed_up first", stacklevel=3)
        return
    os.environ["XLA_FLAGS"] = f"{flags} --xla_backend_extra_options=xla_cpu_small_while_loop_byte_threshold=300000"


def _keep_compilations() -> None:
    """Turn on JAX's persistent cache, unless the user has set one up or the folder is read-only."""
    if jax.config.jax_compilation_cache_dir:  # type: ignore[attr-defined]
        return
    try:
        folder = cache_folder() / "compiled"
        folder.mkdir(parents=True, exist_ok=True)
    except OSError:
        return
    jax.config.update("jax_compilation_cache_dir", str(folder))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)
