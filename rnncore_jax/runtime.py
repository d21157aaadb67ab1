"""How programs are compiled, and where results are cached."""

import os
from collections.abc import Callable
from pathlib import Path

import jax
from jax.sharding import Sharding
from jax.stages import Wrapped


def compiled(
    function: Callable[..., object],
    donate_argnums: tuple[int, ...] = (),
    out_shardings: tuple[Sharding, ...] | None = None,
) -> Wrapped:
    """`jax.jit` for an outermost function, with full-width vector instructions on a CPU that has them."""
    options = {"xla_cpu_prefer_vector_width": 512}
    return jax.jit(function, donate_argnums=donate_argnums, out_shardings=out_shardings, compiler_options=options)


def cache_folder() -> Path:
    """Where compiled programs, encoder features and downloads are kept. Safe to delete."""
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "segbot-amrnn-jax"
    return Path(os.environ.get("SEGBOT_AMRNN_CACHE") or default)
