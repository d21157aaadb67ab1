"""Weights under the names and in the layout of PyTorch's `nn.GRU`. PyTorch itself is needed only to read `.pt`."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from rnncore_jax.errors import InputError, require
from rnncore_jax.nn.embedding import Embedding
from rnncore_jax.nn.gru import GRU
from rnncore_jax.text.files import extension
from rnncore_jax.train.storage import read_arrays

StateDict = dict[str, np.ndarray]
_SIDES = ("", "_reverse")


def export_gru(name: str, layers: Sequence[Sequence[GRU]]) -> StateDict:
    """The state of an `nn.GRU` called `name`, from each layer's one or two directions."""
    state: dict[str, Any] = {}
    for depth, directions in enumerate(layers):
        for side, gru in zip(_SIDES, directions):
            if gru.recurrent_bias is None:
                raise InputError(
                    "PyTorch's GRU resets after the product; a model with reset 'before' has no equal there"
                )
            for part, weight, bias in (("ih", gru.input, gru.bias), ("hh", gru.recurrent, gru.recurrent_bias)):
                state[f"{name}.weight_{part}_l{depth}{side}"] = np.concatenate(np.asarray(weight).mT)
                state[f"{name}.bias_{part}_l{depth}{side}"] = np.ravel(bias)
    return state


def import_gru(name: str, state: Mapping[str, Any], layers: int, directions: int) -> tuple[Any, ...]:
    def one(suffix: str) -> GRU:
        weights = [state[f"{name}.weight_{part}_{suffix}"] for part in ("ih", "hh")]
        biases = [state[f"{name}.bias_{part}_{suffix}"].reshape(3, -1) for part in ("ih", "hh")]
        return GRU(*(weight.reshape(3, -1, weight.shape[1]).mT for weight in weights), *biases)

    return tuple(tuple(one(f"l{depth}{side}") for side in _SIDES[:directions]) for depth in range(layers))


def export_embedding(name: str, embedding: Embedding) -> StateDict:
    if embedding.encoder is not None or embedding.offsets is not None:
        raise InputError("a model with fine-tuned vectors or a fine-tuned encoder cannot be exported")
    return {} if embedding.table is None else {f"{name}.weight": np.asarray(embedding.table)}


def read_state_dict(path: Path) -> StateDict:
    """From safetensors, or from `torch.save` with `weights_only`, which runs no code from the file."""
    if extension(path) == "safetensors":
        state = read_arrays(path)[0]
    else:
        torch = require("torch", "torch")
        try:
            saved = torch.load(path, map_location="cpu", weights_only=True)
            state = {name: tensor.detach().float().numpy() for name, tensor in saved.get("state_dict", saved).items()}
        except OSError:
            raise
        except Exception as error:  # Unpickling can raise anything.
            raise InputError(f"{path}: not a state dict of plain tensors; save model.state_dict()") from error
    return {name.removeprefix("module."): array.astype(np.float32) for name, array in state.items()}
