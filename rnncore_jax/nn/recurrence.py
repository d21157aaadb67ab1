"""The one seam between the models and the scan: which implementation runs, laid out for which device."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Literal, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float

from rnncore_jax.nn import tuned
from rnncore_jax.nn.arrays import AnyArray
from rnncore_jax.nn.embedding import Lookup
from rnncore_jax.nn.gru import GRU, Cell, Gates, Step, project, state_dtype
from rnncore_jax.nn.tuned import Direction, Saved

Layout = Literal["auto", "split", "fused", "plain"]
Read = TypeVar("Read")
Written = TypeVar("Written")
_REVERSED = (False, True)  # The first direction runs forward, and the second backward.


class Scan(NamedTuple):
    """How to run a recurrence. Every choice gives the same numbers up to rounding.

    `split` suits a CPU: a product per gate, and a scan per direction, which XLA runs on different cores.
    `fused` suits an accelerator, where launches dominate: one product a step for all gates and both directions.
    `auto` picks between those two when the program is lowered; `unroll` applies to `fused` alone.
    `plain` is the scan under ordinary autodiff: the derivative's oracle, and the only one with a forward mode.
    """

    layout: Layout = "auto"
    unroll: int = 4


def recur(
    directions: Sequence[GRU],
    inputs: Float[AnyArray, "batch time features"] | Lookup,
    mask: Bool[AnyArray, "batch time"],
    scan: Scan,
    gap_states: Sequence[Float[Array, "batch time hidden"] | None] = (None, None),
) -> tuple[Float[Array, "batch time hidden"], ...]:
    """The states of a forward GRU, or of a forward and a backward one.

    The state starts at zero. Wherever `mask` is false it is the direction's gap state, or else zero. So padding changes
    nothing, and one row can hold several independent texts, each with its first state in the gap before it.
    """
    real = jnp.asarray(mask).T[..., None]
    prepared = [_time_major(gru, inputs, gap_state) for gru, gap_state in zip(directions, gap_states)]
    if scan.layout == "plain":
        states = [_plain(one, real, reverse) for one, reverse in zip(prepared, _REVERSED)]
    else:
        states = _tuned(scan, prepared, real)
    return tuple(one.swapaxes(0, 1).astype(prepared[0].inputs.new.dtype) for one in states)


def _time_major(gru: GRU, inputs: AnyArray | Lookup, gap_state: Array | None) -> Direction:
    if isinstance(inputs, Lookup):  # Each distinct token is projected once.
        projected = Gates(*(x.at[inputs.indices.T].get(mode="promise_in_bounds") for x in project(gru, inputs.rows)))
    else:
        projected = project(gru, inputs.swapaxes(0, 1))
    if gap_state is not None:
        gap_state = gap_state.swapaxes(0, 1).astype(state_dtype(projected.new))
    return Direction(Cell.of(gru), projected, gap_state)


def _plain(direction: Direction, real: Array, reverse: bool) -> Array:
    """Autodiff sums the weights' gradients step by step, in their own precision, which bfloat16 is too coarse for."""
    cell = jax.tree.map(lambda weight: weight.astype(state_dtype(weight)), direction.cell)
    return tuned.forward(direction._replace(cell=cell), real, reverse).state


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def _tuned(scan: Scan, directions: list[Direction], real: Array) -> list[Array]:
    return _tuned_forward(scan, directions, real)[0]


def _tuned_forward(
    scan: Scan, directions: list[Direction], real: Array
) -> tuple[list[Array], tuple[list[Direction], list[Step], Array]]:
    steps = _lay_out(tuned.forward, scan, directions, real)
    return [one.state for one in steps], (directions, steps, real)


def _tuned_backward(
    scan: Scan, kept: tuple[list[Direction], list[Step], Array], d_states: list[Array]
) -> tuple[list[Direction], None]:
    directions, steps, real = kept
    return _lay_out(tuned.backward, scan, list(map(Saved, directions, steps, d_states)), real), None


_tuned.defvjp(_tuned_forward, _tuned_backward)


@partial(jax.jit, static_argnums=(0, 1))
def _lay_out(
    run: Callable[[Read, Array, bool, bool, int], Written], scan: Scan, directions: list[Read], real: Array
) -> list[Written]:
    """Apply `tuned.forward` or `tuned.backward` to each direction."""

    def split() -> list[Written]:
        return [run(one, real, reverse, False, 1) for one, reverse in zip(directions, _REVERSED)]

    def fused() -> list[Written]:
        all_forward = _flip_second([(one, real) for one in directions])
        stacked = jax.tree.map(lambda *leaves: jnp.stack(leaves), *all_forward)
        results = jax.vmap(lambda one, real: run(one, real, False, True, scan.unroll))(*stacked)
        return _flip_second([jax.tree.map(lambda x, i=i: x[i], results) for i in range(len(directions))])

    if scan.layout == "auto":
        return lax.platform_dependent(cpu=split, default=fused)
    return split() if scan.layout == "split" else fused()


def _flip_second(directions: list[Read]) -> list[Read]:
    """Reverse time in the backward direction, if there is one. A cell's weights have no time axis."""

    def flip(node: Array | Cell) -> Array | Cell:
        return node if isinstance(node, Cell) else node[::-1]

    return directions[:1] + jax.tree.map(flip, directions[1:], is_leaf=lambda node: isinstance(node, Cell))
