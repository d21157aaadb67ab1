"""SegBot: split text into discourse units or topics."""

from rnncore_jax.errors import InputError
from rnncore_jax.plots import plot_training
from segbot_jax.config import Config
from segbot_jax.decoding import decode
from segbot_jax.documents import Document
from segbot_jax.formats import read
from segbot_jax.model import init, log_probabilities, loss
from segbot_jax.segmenter import Segment, Segmenter, load
from segbot_jax.torch_weights import import_torch, state_dict
from segbot_jax.training import fit, prepare

stack = Segmenter.stack

__all__ = [
    "Config",
    "Document",
    "InputError",
    "Segment",
    "Segmenter",
    "decode",
    "fit",
    "import_torch",
    "init",
    "load",
    "log_probabilities",
    "loss",
    "plot_training",
    "prepare",
    "read",
    "stack",
    "state_dict",
]
