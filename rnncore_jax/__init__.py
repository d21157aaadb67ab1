"""The GRU alone, as `torch.nn.GRU(batch_first=True)` has it. The rest, which both models share, is internal."""

import importlib
from typing import TYPE_CHECKING

from rnncore_jax.errors import InputError

if TYPE_CHECKING:
    from rnncore_jax.nn.layer import init_gru, run_gru, scan_cell
    from rnncore_jax.nn.torch_names import gru_from_torch, gru_to_torch

__all__ = ["InputError", "gru_from_torch", "gru_to_torch", "init_gru", "run_gru", "scan_cell"]
_MODULES = {"gru_from_torch": "torch_names", "gru_to_torch": "torch_names"}
_MODULES |= {"init_gru": "layer", "run_gru": "layer", "scan_cell": "layer"}


def __getattr__(name: str) -> object:
    """JAX is imported on first use, so that the benchmark's PyTorch process can share `allocator` without it."""
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"rnncore_jax.nn.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
