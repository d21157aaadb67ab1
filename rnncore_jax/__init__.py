"""The GRU alone, as `torch.nn.GRU(batch_first=True)` has it. The rest, which both models share, is internal."""

from typing import TYPE_CHECKING

from rnncore_jax.exports import on_first_use

__all__ = ["InputError", "gru_from_torch", "gru_to_torch", "init_gru", "run_gru", "scan_cell", "speed_up"]

if TYPE_CHECKING:
    from rnncore_jax.api import *
else:
    __getattr__ = on_first_use(__name__, __all__)


def __dir__() -> list[str]:
    return __all__
