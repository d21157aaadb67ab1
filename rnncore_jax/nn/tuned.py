"""The scan of one GRU direction, and its hand-written derivative. Arrays are time-major.

The backward scan carries only the state's gradient. The weights' gradients are large products after it.
"""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float

from rnncore_jax.nn.gru import Cell, Gates, Step, product, state_dtype, step


class Direction(NamedTuple):
    """What the scan of one direction reads."""

    cell: Cell
    inputs: Gates  # W x at every time step.
    gap_state: Float[Array, "time batch hidden"] | None  # The state wherever the mask is false. None is zero.


class Saved(NamedTuple):
    """What the derivative of that scan reads."""

    direction: Direction
    steps: Step
    d_states: Float[Array, "time batch hidden"]


def forward(
    direction: Direction, mask: Bool[Array, "time batch 1"], reverse: bool, fused: bool = False, unroll: int = 1
) -> Step:
    """Every time step's state and gates."""

    def advance(h: Array, now: tuple[Gates, Array, Array | None]) -> tuple[Array, Step]:
        inputs, real, gap_state = now
        taken = step(direction.cell, h, inputs, fused)
        h = jnp.where(real, taken.state, 0 if gap_state is None else gap_state)
        return h, taken._replace(state=h)

    zero = jnp.zeros(direction.inputs.new.shape[1:], state_dtype(direction.inputs.new))
    return lax.scan(advance, zero, (direction.inputs, mask, direction.gap_state), reverse=reverse, unroll=unroll)[1]


def backward(saved: Saved, mask: Bool[Array, "time batch 1"], reverse: bool, fused: bool, unroll: int) -> Direction:
    """The gradient of everything that `forward` read. A name that starts with d_ is the gradient of the rest of it."""
    direction, (states, gates, recalled), d_states = saved
    transposed = [weight.T for weight in direction.cell.recurrent]
    zero = jnp.zeros_like(states[0])
    previous = jnp.concatenate([states[1:], zero[None]] if reverse else [zero[None], states[:-1]])

    def retreat(
        d_h: Array, now: tuple[Array, Array, Gates, Array | None, Array]
    ) -> tuple[Array, tuple[Gates, Array | None]]:
        d_state, h, (r, z, n), recalled, real = now
        d_gap_state = None if direction.gap_state is None else jnp.where(real, 0, d_h + d_state)
        d_h = jnp.where(real, d_h + d_state, 0)
        d_new = d_h * (1 - z) * (1 - n * n)
        d_update = d_h * (h - n) * z * (1 - z)
        if recalled is None:
            d_gated = product(d_new, transposed[2])
            d_reset = d_gated * h * r * (1 - r)
            d_h = d_h * z + d_gated * r + _sum_of_products([d_reset, d_update], transposed[:2], fused)
        else:
            d_reset = d_new * recalled * r * (1 - r)
            d_h = d_h * z + _sum_of_products([d_reset, d_update, d_new * r], transposed, fused)
        return d_h, (Gates(d_reset, d_update, d_new), d_gap_state)

    history = (d_states, previous, gates, recalled, mask)
    d_inputs, d_gap_state = lax.scan(retreat, zero, history, reverse=not reverse, unroll=unroll)[1]
    d_cell = _cell_gradient(direction.cell, previous, gates.reset, d_inputs)
    return jax.tree.map(lambda d, x: d.astype(x.dtype), Direction(d_cell, d_inputs, d_gap_state), direction)


def _cell_gradient(cell: Cell, previous: Array, r: Array, d_inputs: Gates) -> Cell:
    """Each recurrent matrix gets (what it multiplied)ᵀ (the gradient of its product), over all steps and rows."""
    if cell.recurrent_bias is None:
        multiplied, d_products = (previous, previous, r * previous), d_inputs
    else:
        multiplied, d_products = (previous, previous, previous), d_inputs._replace(new=d_inputs.new * r)

    def flat(x: Array) -> Array:
        return lax.collapse(x, 0, 2).astype(cell.recurrent.new.dtype)

    return Cell(
        recurrent=Gates(*(flat(h).T @ flat(d) for h, d in zip(multiplied, d_products))),
        bias=Gates(*(d.sum((0, 1)) for d in d_inputs)),
        recurrent_bias=None if cell.recurrent_bias is None else Gates(*(d.sum((0, 1)) for d in d_products)),
    )


def _sum_of_products(parts: Sequence[Array], weights: Sequence[Array], fused: bool) -> Array:
    if fused:
        return product(jnp.concatenate(parts, axis=-1), jnp.concatenate(weights))
    first, *others = map(product, parts, weights)
    return sum(others, first)
