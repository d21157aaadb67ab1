"""The GRU's weights and its cell: equations 1 to 4 of the SegBot paper. Every scan and decoder runs this one cell."""

from collections.abc import Sequence
from typing import NamedTuple, Self, TypeVar

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Float

from rnncore_jax.nn.arrays import AnyArray, Key
from rnncore_jax.nn.noise import initial

Weights = TypeVar("Weights")


class Gates(NamedTuple):
    """One array per gate, in PyTorch's order. XLA's CPU code is far slower on slices of one wide array."""

    reset: Array
    update: Array
    new: Array


class GRU(struct.PyTreeNode):
    """One layer in one direction. The leading axis of each weight follows `Gates`.

    PyTorch and cuDNN reset after the recurrent product, r * (R h + b), and have two biases or none.
    The paper resets before it, R (r * h), and has `bias` alone. No mapping of weights turns one form into the other.
    """

    input: Float[AnyArray, "3 features hidden"]
    recurrent: Float[AnyArray, "3 hidden hidden"]
    bias: Float[AnyArray, "3 hidden"] | None
    recurrent_bias: Float[AnyArray, "3 hidden"] | None


class Cell(NamedTuple):
    """The weights that a time step needs, gate by gate. Without a `recurrent_bias` it resets before the product."""

    recurrent: Gates
    bias: Gates
    recurrent_bias: Gates | None

    @classmethod
    def of(cls, gru: GRU) -> Self:
        recurrent = _by_gate(gru.recurrent)
        dtype = state_dtype(recurrent.new)
        if gru.bias is None:
            zeros = _by_gate(jnp.zeros((3, len(recurrent.new)), dtype))
            return cls(recurrent, zeros, zeros)
        recurrent_bias = None if gru.recurrent_bias is None else _by_gate(gru.recurrent_bias.astype(dtype))
        return cls(recurrent, _by_gate(gru.bias.astype(dtype)), recurrent_bias)


class Step(NamedTuple):
    """The new state, and what its derivative needs. `recalled` is R h + b, for a reset after the product."""

    state: Float[Array, "*batch hidden"]
    gates: Gates
    recalled: Float[Array, "*batch hidden"] | None


def init_gru(key: Key, name: str, features: int, hidden: int, reset_after: bool, update_bias: float = 0.0) -> GRU:
    """A positive `update_bias` starts the cell with a longer memory."""
    zeros = jnp.zeros((3, hidden))
    return GRU(
        input=initial(key, f"{name} input", (3, features, hidden), hidden),
        recurrent=initial(key, f"{name} recurrent", (3, hidden, hidden), hidden),
        bias=zeros.at[1].set(update_bias),
        recurrent_bias=zeros if reset_after else None,
    )


def project(gru: GRU, x: Float[AnyArray, "*batch features"]) -> Gates:
    """W x for each gate: the part of a step that does not depend on the state."""
    return Gates(*(jnp.asarray(x, weight.dtype) @ weight for weight in _by_gate(gru.input)))


def step(cell: Cell, h: Float[Array, "*batch hidden"], projected: Gates, fused: bool = False) -> Step:
    """The next state, from the last one and `project(gru, x)`."""
    x = Gates(*(part + bias for part, bias in zip(projected, cell.bias)))
    if cell.recurrent_bias is None:
        from_state = _products(h, cell.recurrent[:2], fused)
    else:
        from_state = [part + bias for part, bias in zip(_products(h, cell.recurrent, fused), cell.recurrent_bias)]
    r = _sigmoid(x.reset + from_state[0])
    z = _sigmoid(x.update + from_state[1])
    recalled = None if cell.recurrent_bias is None else from_state[2]
    n = jnp.tanh(x.new + (product(r * h, cell.recurrent.new) if recalled is None else r * recalled))
    return Step(n + z * (h - n), Gates(r, z, n), recalled)


def advance(
    gru: GRU, x: Float[Array, "*batch features"], h: Float[Array, "*batch hidden"] | None
) -> Float[Array, "*batch hidden"]:
    """The state after one more input. A state of None is zero."""
    cell, projected = Cell.of(gru), project(gru, x)
    dtype = state_dtype(projected.new)
    return step(cell, jnp.zeros_like(projected.new, dtype) if h is None else h.astype(dtype), projected).state


def state_dtype(like: Array) -> jnp.dtype:
    """At least float32. In bfloat16 a state stops moving once a step changes it by less than 0.4%."""
    return jnp.promote_types(like.dtype, jnp.float32)


def product(h: Float[Array, "*batch rows"], weight: Float[Array, "rows columns"]) -> Float[Array, "*batch columns"]:
    """Computed in the weight's precision, and returned in the state's."""
    return (h.astype(weight.dtype) @ weight).astype(h.dtype)


def split_gates(tree: Weights) -> Weights:
    """For prediction: each GRU's matrices as one array per gate, which XLA would otherwise copy out at every use."""

    def split(node: object) -> object:
        if not isinstance(node, GRU) or isinstance(node.input, Gates):
            return node
        by_gate = [[matrices[..., gate, :, :] for gate in range(3)] for matrices in (node.input, node.recurrent)]
        return node.replace(input=Gates._make(by_gate[0]), recurrent=Gates._make(by_gate[1]))

    return jax.tree.map(split, tree, is_leaf=lambda node: isinstance(node, GRU))


def _by_gate(weight: AnyArray | Gates) -> Gates:
    return weight if isinstance(weight, Gates) else Gates(*jnp.unstack(jnp.asarray(weight)))


def _products(h: Array, weights: Sequence[Array], fused: bool) -> Sequence[Array]:
    """h R for each gate. `fused` makes them one wide product."""
    if fused:
        return jnp.split(product(h, jnp.concatenate(weights, axis=1)), len(weights), axis=-1)
    return [product(h, weight) for weight in weights]


def _sigmoid(x: Array) -> Array:
    return 0.5 * jnp.tanh(0.5 * x) + 0.5  # No division, and XLA fuses it.
