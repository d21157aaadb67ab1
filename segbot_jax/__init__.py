"""SegBot: split text into discourse units or topics."""

from typing import TYPE_CHECKING

from rnncore_jax.exports import on_first_use

__all__ = [
    "Batch",
    "Config",
    "Document",
    "InputError",
    "Pointer",
    "Segment",
    "Segmenter",
    "compare",
    "cross_validate",
    "decode",
    "distil",
    "fit",
    "import_torch",
    "init",
    "load",
    "log_probabilities",
    "loss",
    "new",
    "plot_sweep",
    "plot_training",
    "prepare",
    "read",
    "score",
    "speed_up",
    "stack",
    "state_dict",
]

if TYPE_CHECKING:
    from segbot_jax.api import *
else:
    __getattr__ = on_first_use(__name__, __all__)


def __dir__() -> list[str]:
    return __all__
