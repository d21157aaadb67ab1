"""The one exception that bad input raises."""

import importlib
from types import ModuleType


class InputError(ValueError):
    """A file, folder or setting that cannot be used. The message names it and the cause."""


def require(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise InputError(
            f'{module} is not installed; in a clone of segbot-amrnn-jax, run: pip install ".[{extra}]"'
        ) from error
