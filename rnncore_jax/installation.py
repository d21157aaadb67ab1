"""The package's version, and the folder where it caches results. Neither needs JAX, or the package to be installed."""

import os
from pathlib import Path

VERSION = "0.1.0"  # pyproject.toml reads it from here.


def cache_folder() -> Path:
    """Return the folder that keeps kernels, compiled programs, encoder features and downloads. It is safe to delete.

    Raise `OSError` for a user who has no home folder, as for any other cache that cannot be written.
    """
    if chosen := os.environ.get("SEGBOT_AMRNN_CACHE"):
        return Path(chosen)
    try:
        return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "segbot-amrnn-jax"
    except RuntimeError as error:
        raise OSError("there is no home folder for the cache; set SEGBOT_AMRNN_CACHE") from error
