"""Where each public name comes from."""

from rnncore_jax.errors import InputError
from rnncore_jax.plots import plot_sweep, plot_training
from rnncore_jax.process import speed_up
from segbot_jax.config import Config
from segbot_jax.decoding import decode
from segbot_jax.distillation import distil
from segbot_jax.documents import Document
from segbot_jax.formats import read
from segbot_jax.layout import Batch
from segbot_jax.metrics import score
from segbot_jax.model import init, log_probabilities, loss
from segbot_jax.own_pointer import Pointer
from segbot_jax.segmenter import Segmenter, load
from segbot_jax.segments import Segment
from segbot_jax.torch_weights import import_torch, state_dict
from segbot_jax.training import fit, new, prepare
from segbot_jax.validation import compare, cross_validate

stack = Segmenter.stack
