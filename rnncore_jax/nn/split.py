"""The recurrence as a CPU likes it: a scan per direction, and its hand-written derivative. Arrays are time-major.

Both scans of training work in place on one tape. The weights' gradients are large products with it afterwards.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float

from rnncore_jax.nn.arrays import AnyArray, Tree
from rnncore_jax.nn.embedding import Lookup
from rnncore_jax.nn.fusion import kept_apart
from rnncore_jax.nn.gru import GRU, Cell, Gates, project, state_dtype, step, step_back
from rnncore_jax.nn.products import WIDE

Mask = Bool[Array, "time batch 1"]
States = Float[Array, "time batch hidden"]


class Direction(NamedTuple):
    """What the scan of one direction reads."""

    gru: GRU
    inputs: Float[AnyArray, "time batch features"] | Lookup
    gap_state: States | None  # The state wherever the mask is false. None is zero.


class _Tape(NamedTuple):
    """The forward scan turns W x into the gates, and the backward scan turns each field into its gradient."""

    gates: Float[Array, "*time batch wide"]  # All three, side by side.
    recalled: Float[Array, "*time batch hidden"] | None
    states: Float[Array, "*time batch hidden"]  # Their gradient is kept only in the gaps.


_Kept = tuple[Direction, Mask, _Tape]
_IN_RANGE = {"allow_negative_indices": False}


@partial(jax.jit, static_argnums=2)
def plain(direction: Direction, mask: Mask, reverse: bool) -> States:
    """For ordinary autodiff, which sums the weights' gradients step by step. bfloat16 is too coarse for that."""
    gru, inputs, gap_state = direction
    cell = jax.tree.map(lambda weight: weight.astype(state_dtype(weight)), Cell.of(gru))
    projected = Gates(*(_in_order(x, inputs) for x in project(gru, _rows(inputs))))

    def advance(h: Array, now: tuple[Gates, Array, Array | None]) -> tuple[Array, Array]:
        projected, real, gap_state = now
        h = jnp.where(real, step(cell, h, projected).state, 0 if gap_state is None else gap_state)
        return h, h

    zero = jnp.zeros(projected.new.shape[1:], state_dtype(projected.new))
    return lax.scan(advance, zero, (projected, mask, gap_state), reverse=reverse)[1]


@partial(jax.custom_vjp, nondiff_argnums=(2,))
def states(direction: Direction, mask: Mask, reverse: bool) -> States:
    return _forward(direction, mask, reverse)


@partial(jax.jit, static_argnums=2)
def _forward(direction: Direction, mask: Mask, reverse: bool) -> States:
    """With nothing kept for a derivative."""
    projected, advance = _projected(direction), _advancing(direction.gru)

    def turn(h: Array, now: tuple[tuple[Array, Array | None], Array]) -> tuple[Array, Array]:
        h = kept_apart(lambda *inputs: advance(*inputs)[0])(h, *now)
        return h, h

    zero = jnp.zeros((projected.shape[1], direction.gru.hidden), state_dtype(projected))
    return _mapped_axis_first(lax.scan(turn, zero, ((mask, direction.gap_state), projected), reverse=reverse)[1])


@partial(jax.jit, static_argnums=2)
def _forward_and_keep(direction: Direction, mask: Mask, reverse: bool) -> tuple[States, _Kept]:
    gru, projected, advance = direction.gru, _projected(direction), _advancing(direction.gru)
    blank = jnp.zeros((*projected.shape[:2], gru.hidden), state_dtype(projected))
    tape = _Tape(projected.astype(blank.dtype), blank if gru.resets_after else None, blank)
    tape = _rewrite(lambda h, now, entry: advance(h, now, entry.gates), (mask, direction.gap_state), tape, reverse)
    return _mapped_axis_first(tape.states), (direction, mask, tape)


def _projected(direction: Direction) -> Float[Array, "time batch wide"]:
    """W x, for all three gates."""
    gru, inputs, _ = direction
    return _in_order(jnp.asarray(_rows(inputs), gru.dtype) @ _side_by_side(gru.input), inputs)


def _advancing(gru: GRU) -> Callable[..., tuple[Array, _Tape]]:
    """One time step, with one product for all the gates."""
    cell, recurrent = Cell.of(gru), _side_by_side(gru.recurrent)

    def advance(h: Array, now: tuple[Array, Array | None], projected: Array) -> tuple[Array, _Tape]:
        real, gap_state = now
        taken = step(cell._replace(recurrent=_apart(recurrent)), h, _apart(projected), WIDE)
        h = jnp.where(real, taken.state, 0 if gap_state is None else gap_state)
        return h, _Tape(jnp.concatenate(taken.gates, axis=-1), taken.recalled, h)

    return advance


@partial(jax.jit, static_argnums=0)
def _backward(reverse: bool, kept: _Kept, d_states: States) -> tuple[Direction, None]:
    """The gradient of everything that `states` read."""
    (gru, inputs, gap_state), mask, tape = kept
    transposed = lax.collapse(jnp.asarray(gru.recurrent).mT, 0, 2)
    padded = jnp.pad(tape.states, ((1, 1), (0, 0), (0, 0)))
    previous = padded[2:] if reverse else padded[:-2]

    def retreat(d_h: Array, now: tuple[Array, Array, Array], entry: _Tape) -> tuple[Array, _Tape]:
        d_state, h, real = now
        gates, d_gap_state = _apart(entry.gates), jnp.where(real, 0, d_h + d_state)
        d_state = jnp.where(real, d_h + d_state, 0)
        d_h, d_gates = step_back(Gates(*jnp.split(transposed, 3)), d_state, h, gates, entry.recalled, WIDE)
        d_recalled = None if entry.recalled is None else d_gates.new * gates.reset
        return d_h, _Tape(jnp.concatenate(d_gates, axis=-1), d_recalled, d_gap_state)

    gated = _apart(tape.gates).reset * previous
    d_gates, d_recalled, d_in_gaps = _rewrite(retreat, (d_states, previous, mask), tape, not reverse)
    d_gap_state = None if gap_state is None else d_in_gaps
    d_input, d_inputs = _projection_gradients(gru, inputs, d_gates)

    # Each recurrent matrix gets (what it multiplied)ᵀ (the gradient of its product), over all steps and rows.
    d_recurrent, d_bias = _apart(_summed_outer(previous, d_gates, gru.dtype)), _apart(d_gates.sum((0, 1)))
    if d_recalled is None:
        d_new, d_recurrent_bias = _summed_outer(gated, _apart(d_gates).new, gru.dtype), None
    else:
        d_new = _summed_outer(previous, d_recalled, gru.dtype)
        d_recurrent_bias = jnp.stack(d_bias._replace(new=d_recalled.sum((0, 1))))
    d_gru = GRU(
        input=d_input,
        recurrent=jnp.stack(d_recurrent._replace(new=d_new)),
        bias=None if gru.bias is None else jnp.stack(d_bias),
        recurrent_bias=None if gru.recurrent_bias is None else d_recurrent_bias,
    )
    return Direction(jax.tree.map(lambda d, x: d.astype(x.dtype), d_gru, gru), d_inputs, d_gap_state), None


states.defvjp(_forward_and_keep, _backward)


def _projection_gradients(gru: GRU, inputs: AnyArray | Lookup, d_projected: Array) -> tuple[Array, Tree]:
    """Of the input weights, and of the inputs."""
    rows = _rows(inputs)
    if isinstance(inputs, Lookup):
        by_row = jnp.zeros((len(rows), d_projected.shape[-1]), d_projected.dtype)
        d_projected = by_row.at[inputs.indices].add(d_projected, mode="promise_in_bounds")
    d_weights = jnp.stack(_apart(_summed_outer(rows, d_projected, gru.dtype)))
    d_rows = (d_projected.astype(gru.dtype) @ _side_by_side(gru.input).T).astype(rows.dtype)
    return d_weights, Lookup(d_rows, None) if isinstance(inputs, Lookup) else d_rows  # type: ignore[arg-type]


def _rewrite(move: Callable[..., tuple[Array, _Tape]], inputs: Tree, tape: _Tape, reverse: bool) -> _Tape:
    """Scan `move(carry, input, entry) -> (carry, entry)` from a carry of zero, and replace each entry of the tape.

    An entry is read in the turn before its own, after that turn's write. Otherwise XLA would copy the tape every turn.
    """

    def read(arrays: Tree, time: Array) -> Tree:
        return jax.tree.map(partial(lax.dynamic_index_in_dim, index=time, keepdims=False, **_IN_RANGE), arrays)

    def turn(state: tuple[Array, Array, _Tape, _Tape], _: None) -> tuple[tuple[Array, Array, _Tape, _Tape], None]:
        time, carry, entry, tape = state
        carry, entry = kept_apart(move)(carry, read(inputs, time), entry)
        tape = jax.tree.map(partial(lax.dynamic_update_index_in_dim, index=time, axis=0, **_IN_RANGE), tape, entry)
        time = time - 1 if reverse else time + 1
        return (time, carry, read(tape, time), tape), None

    length, *shape = tape.states.shape
    first = jnp.int32(length - 1 if reverse else 0)
    start = first, jnp.zeros(shape, tape.states.dtype), read(tape, first), tape
    return lax.scan(turn, start, length=length)[0][-1]


def _mapped_axis_first(x: States) -> States:
    """Under `vmap`, JAX assumes that both forward passes put the mapped axis in one place. A reshape moves it first."""
    return x.ravel().reshape(x.shape)


def _summed_outer(x: AnyArray, d: Array, dtype: jnp.dtype) -> Array:
    """xᵀ d over all leading axes. XLA's fast kernel takes no transposed operand, so the barrier makes it copy one."""
    x, d = (lax.collapse(jnp.asarray(one, dtype), 0, -1) for one in (x, d))
    return lax.optimization_barrier(x.T) @ d


def _rows(inputs: AnyArray | Lookup) -> AnyArray:
    """What the input weights multiply. Each distinct token of a lookup is projected once."""
    return inputs.rows if isinstance(inputs, Lookup) else inputs


def _in_order(by_row: Array, inputs: AnyArray | Lookup) -> Array:
    return by_row.at[inputs.indices].get(mode="promise_in_bounds") if isinstance(inputs, Lookup) else by_row


def _side_by_side(matrices: Float[AnyArray, "3 size hidden"] | Gates) -> Float[Array, "size wide"]:
    if isinstance(matrices, Gates):
        return jnp.concatenate(matrices, axis=1)
    return lax.collapse(jnp.swapaxes(matrices, 0, 1), 1, 3)


def _apart(wide: Array) -> Gates:
    return Gates(*jnp.split(wide, 3, axis=-1))
