"""The tuned scan of one GRU direction, and its derivative. Arrays are time-major.

The backward scan carries only the state's gradient. The weights' gradients are large products after it.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float

from rnncore_jax.nn.gru import Gates


class Sweep(NamedTuple):
    """What one direction reads."""

    recurrent: Float[Array, "3 hidden hidden"]
    bias: Float[Array, "3 hidden"]
    recurrent_bias: Float[Array, "3 hidden"] | None
    inputs: Gates
    resting: Float[Array, "time batch hidden"] | None  # The state in a gap. None is zero.


class Trace(NamedTuple):
    """What one direction writes. `recalled` is R h + b, which only a reset after the product needs again."""

    states: Float[Array, "time batch hidden"]
    gates: Gates
    recalled: Float[Array, "time batch hidden"] | None


def _sigmoid(x: Array) -> Array:
    return 0.5 * jnp.tanh(0.5 * x) + 0.5  # No division, and XLA fuses it.


def _fan_out(h: Array, weights: Sequence[Array], fused: bool) -> Sequence[Array]:
    if fused:
        return jnp.split(h @ jnp.concatenate(weights, axis=1), len(weights), axis=-1)
    return [h @ weight for weight in weights]


def _fan_in(parts: Sequence[Array], weights: Sequence[Array], fused: bool) -> Array:
    if fused:
        return jnp.concatenate(parts, axis=-1) @ jnp.concatenate(weights)
    return sum((part @ weight for part, weight in zip(parts[1:], weights[1:])), parts[0] @ weights[0])


def forward(sweep: Sweep, mask: Bool[Array, "time batch 1"], reverse: bool, fused: bool, unroll: int) -> Trace:
    """Scan the cell. `fused` makes one wide product a step in place of one per gate."""
    weights = tuple(sweep.recurrent)
    bias = jnp.unstack(sweep.bias)
    second = None if sweep.recurrent_bias is None else jnp.unstack(sweep.recurrent_bias)

    def step(h: Array, now: tuple[Gates, Array, Array | None]) -> tuple[Array, Trace]:
        inputs, real, resting = now
        x = Gates(*(part + b for part, b in zip(inputs, bias)))
        if second is None:
            reset, update = _fan_out(h, weights[:2], fused)
            r, z, recalled = _sigmoid(x.reset + reset), _sigmoid(x.update + update), None
            n = jnp.tanh(x.new + (r * h) @ weights[2])
        else:
            reset, update, recalled = (part + b for part, b in zip(_fan_out(h, weights, fused), second))
            r, z = _sigmoid(x.reset + reset), _sigmoid(x.update + update)
            n = jnp.tanh(x.new + r * recalled)
        h = jnp.where(real, n + z * (h - n), 0 if resting is None else resting)
        return h, Trace(h, Gates(r, z, n), recalled)

    zero = jnp.zeros_like(sweep.inputs.new[0])
    return lax.scan(step, zero, (sweep.inputs, mask, sweep.resting), reverse=reverse, unroll=unroll)[1]


def backward(
    saved: tuple[Sweep, Trace, Array], mask: Bool[Array, "time batch 1"], reverse: bool, fused: bool, unroll: int
) -> Sweep:
    """The gradient of a sweep, from its trace and the gradient of its states."""
    sweep, (states, gates, recalled), d_states = saved
    weights = jnp.unstack(sweep.recurrent.mT)
    zero = jnp.zeros_like(states[0])
    previous = jnp.concatenate([states[1:], zero[None]] if reverse else [zero[None], states[:-1]])

    def step(d_h: Array, now: tuple[Array, Array, Gates, Array | None, Array]) -> tuple[Array, Any]:
        d_state, h, (r, z, n), recalled, real = now
        d_resting = None if sweep.resting is None else jnp.where(real, 0, d_h + d_state)
        d_h = jnp.where(real, d_h + d_state, 0)
        d_new = d_h * (1 - z) * (1 - n * n)
        d_update = d_h * (h - n) * z * (1 - z)
        if recalled is None:
            d_gated = d_new @ weights[2]
            d_reset = d_gated * h * r * (1 - r)
            d_h = d_h * z + d_gated * r + _fan_in([d_reset, d_update], weights[:2], fused)
        else:
            d_reset = d_new * recalled * r * (1 - r)
            d_h = d_h * z + _fan_in([d_reset, d_update, d_new * r], weights, fused)
        return d_h, (Gates(d_reset, d_update, d_new), d_resting)

    history = (d_states, previous, gates, recalled, mask)
    d, d_resting = lax.scan(step, zero, history, reverse=not reverse, unroll=unroll)[1]
    if recalled is None:
        read, written = (previous, previous, gates.reset * previous), d
    else:
        read, written = (previous,) * 3, d._replace(new=d.new * gates.reset)
    d_recurrent = jnp.stack([lax.collapse(h, 0, 2).T @ lax.collapse(part, 0, 2) for h, part in zip(read, written)])
    d_bias, d_second = (jnp.stack([part.sum((0, 1)) for part in parts]) for parts in (d, written))
    return Sweep(d_recurrent, d_bias, None if recalled is None else d_second, d, d_resting)
