"""The GRU's weights and its cell: equations 1 to 4 of the SegBot paper."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Float, PRNGKeyArray

from rnncore_jax.nn.noise import initial


class Gates(NamedTuple):
    """One array per gate, in PyTorch's order. XLA's CPU code is far slower on slices of one wide array."""

    reset: Array
    update: Array
    new: Array


class GRU(struct.PyTreeNode):
    """One layer in one direction. The leading axis of each weight follows `Gates`.

    With a `recurrent_bias` the reset gate acts after the recurrent product, r * (R h + b), as in PyTorch and cuDNN.
    Without one it acts before, R (r * h), as in the paper. No mapping of weights turns one form into the other.
    """

    input: Float[Array, "3 features hidden"]
    recurrent: Float[Array, "3 hidden hidden"]
    bias: Float[Array, "3 hidden"]
    recurrent_bias: Float[Array, "3 hidden"] | None


def init_gru(
    key: PRNGKeyArray, name: str, features: int, hidden: int, reset_after: bool, update_bias: float = 0.0
) -> GRU:
    """A positive `update_bias` starts the cell with a longer memory."""
    zeros = jnp.zeros((3, hidden))
    return GRU(
        input=initial(key, f"{name} input", (3, features, hidden), hidden),
        recurrent=initial(key, f"{name} recurrent", (3, hidden, hidden), hidden),
        bias=zeros.at[1].set(update_bias),
        recurrent_bias=zeros if reset_after else None,
    )


def split_gates(tree: Any) -> Any:
    """For prediction: each GRU's matrices as one array per gate, which XLA would otherwise copy out at every use."""

    def split(node: Any) -> Any:
        if not isinstance(node, GRU) or isinstance(node.input, Gates):
            return node
        wide, recurrent = (Gates(*(x[..., i, :, :] for i in range(3))) for x in (node.input, node.recurrent))
        return node.replace(input=wide, recurrent=recurrent)

    return jax.tree.map(split, tree, is_leaf=lambda node: isinstance(node, GRU))


def project(gru: GRU, x: Float[Array, "*batch features"]) -> Gates:
    """W x for each gate: the part of a step that does not depend on the state."""
    return Gates(*(x @ weight for weight in gru.input))


def cell(gru: GRU, h: Float[Array, "*batch hidden"], x: Gates) -> Float[Array, "*batch hidden"]:
    """The next state, from the last one and `project(gru, input)`."""
    weight, bias = Gates(*gru.recurrent), Gates(*gru.bias)
    second = Gates(*(jnp.zeros_like(gru.bias) if gru.recurrent_bias is None else gru.recurrent_bias))
    r = jax.nn.sigmoid(x.reset + h @ weight.reset + bias.reset + second.reset)
    z = jax.nn.sigmoid(x.update + h @ weight.update + bias.update + second.update)
    recalled = (r * h) @ weight.new if gru.recurrent_bias is None else r * (h @ weight.new + second.new)
    return z * h + (1 - z) * jnp.tanh(x.new + recalled + bias.new)
