"""AMRNN: answer multiple-choice questions on a story."""

from amrnn_jax.config import Config
from amrnn_jax.formats import read
from amrnn_jax.model import forward, init, loss
from amrnn_jax.questions import Question
from amrnn_jax.reader import Answer, Reader, load
from amrnn_jax.torch_weights import state_dict
from amrnn_jax.training import fit, prepare
from rnncore_jax.errors import InputError
from rnncore_jax.plots import plot_training

stack = Reader.stack

__all__ = [
    "Answer",
    "Config",
    "InputError",
    "Question",
    "Reader",
    "fit",
    "forward",
    "init",
    "load",
    "loss",
    "plot_training",
    "prepare",
    "read",
    "stack",
    "state_dict",
]
