"""AMRNN: answer multiple-choice questions on a story."""

from typing import TYPE_CHECKING

from rnncore_jax.exports import on_first_use

__all__ = [
    "Answer",
    "Batch",
    "Config",
    "Hop",
    "InputError",
    "Question",
    "Reader",
    "Transcript",
    "compare",
    "cross_validate",
    "distil",
    "fit",
    "forward",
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
    "read_story",
    "score",
    "speed_up",
    "stack",
    "state_dict",
]

if TYPE_CHECKING:
    from amrnn_jax.api import *
else:
    __getattr__ = on_first_use(__name__, __all__)


def __dir__() -> list[str]:
    return __all__
