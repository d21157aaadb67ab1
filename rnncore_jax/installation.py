"""The package's version, and the folder where it caches results. Neither needs JAX, or the package to be installed."""

import os
from pathlib import Path

VERSION = "0.1.0"  # pyproject.toml reads it from here.


def cache_folder() -> Path:
    """Return the folder that keeps kernels, compiled programs, encoder features and downloads. It is safe to delete."""
    if chosen := os.environ.get("SEGBOT_AMRNN_CACHE"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "segbot-amrnn-jax"
