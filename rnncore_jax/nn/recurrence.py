"""The one seam between the models and the scan: which implementation runs, laid out for which device."""

from collections.abc import Callable
from functools import partial
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float

from rnncore_jax.nn import sweep
from rnncore_jax.nn.embedding import Lookup
from rnncore_jax.nn.gru import GRU, Gates, cell, project
from rnncore_jax.nn.sweep import Sweep

Layout = Literal["auto", "split", "fused", "plain"]


class Scan(NamedTuple):
    """How to run a recurrence. Every choice gives the same numbers up to rounding.

    `split` suits a CPU: a product per gate, and a scan per direction, which XLA runs on different cores.
    `fused` suits an accelerator, where launches dominate: one product a step for all gates and both directions.
    `auto` picks between those two when the program is lowered; `unroll` applies to `fused` alone.
    `plain` is `lax.scan` over `cell` under ordinary autodiff: the oracle, and the only one with a forward mode.
    """

    layout: Layout = "auto"
    unroll: int = 4


def recur(
    directions: tuple[GRU, ...],
    inputs: Float[Array, "batch time features"] | Lookup,
    mask: Bool[Array, "batch time"],
    scan: Scan,
    resting: Float[Array, "batch time hidden"] | None = None,
) -> tuple[Float[Array, "batch time hidden"], ...]:
    """The states of a forward GRU, or of a forward and a backward one.

    The state starts at zero. Wherever `mask` is false it is `resting`, or else zero. So padding changes nothing,
    and one row can hold several independent texts, each with its first state in the gap before it.
    """
    real, resting = mask.T[..., None], None if resting is None else resting.swapaxes(0, 1)
    sweeps = []
    for gru in directions:
        if isinstance(inputs, Lookup):  # Each distinct token is projected once.
            gates = Gates(
                *(rows.at[inputs.indices.T].get(mode="promise_in_bounds") for rows in project(gru, inputs.rows))
            )
        else:
            gates = project(gru, inputs.swapaxes(0, 1))
        sweeps.append(Sweep(gru.recurrent, gru.bias, gru.recurrent_bias, gates, resting))
    if scan.layout == "plain":
        states = [_plain(gru, one, real, reverse) for gru, one, reverse in zip(directions, sweeps, (False, True))]
    else:
        states = _tuned(scan, sweeps, real)
    return tuple(one.swapaxes(0, 1) for one in states)


def _plain(gru: GRU, one: Sweep, real: Array, reverse: bool) -> Array:
    def step(h: Array, now: tuple[Gates, Array, Array | None]) -> tuple[Array, Array]:
        inputs, real, resting = now
        h = jnp.where(real, cell(gru, h, inputs), 0 if resting is None else resting)
        return h, h

    return lax.scan(step, jnp.zeros_like(one.inputs.new[0]), (one.inputs, real, one.resting), reverse=reverse)[1]


def _flip(tree: Any) -> Any:
    """Reverse time in every sequence of a tree; weights have no time axis."""

    def flip(x: Any) -> Any:
        return x._replace(inputs=_flip(x.inputs), resting=_flip(x.resting)) if isinstance(x, Sweep) else x[::-1]

    return jax.tree.map(flip, tree, is_leaf=lambda x: isinstance(x, Sweep))


@partial(jax.jit, static_argnums=(0, 1))
def _lay_out(run: Callable[..., Any], scan: Scan, directions: list[Any], real: Array) -> list[Any]:
    """Apply `sweep.forward` or `sweep.backward` to each direction."""

    def split() -> list[Any]:
        return [run(one, real, reverse, False, 1) for one, reverse in zip(directions, (False, True))]

    def fused() -> list[Any]:
        def turned(trees: list[Any]) -> list[Any]:
            return [trees[0], *map(_flip, trees[1:])]

        stacked = jax.tree.map(lambda *x: jnp.stack(x), *turned([(one, real) for one in directions]))
        results = jax.vmap(lambda pair: run(*pair, False, True, scan.unroll))(stacked)
        return turned([jax.tree.map(lambda x, i=i: x[i], results) for i in range(len(directions))])

    if scan.layout == "auto":
        return lax.platform_dependent(cpu=split, default=fused)
    return split() if scan.layout == "split" else fused()


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def _tuned(scan: Scan, sweeps: list[Sweep], real: Array) -> list[Array]:
    return _tuned_forward(scan, sweeps, real)[0]


def _tuned_forward(scan: Scan, sweeps: list[Sweep], real: Array) -> tuple[list[Array], Any]:
    traces = _lay_out(sweep.forward, scan, sweeps, real)
    return [trace.states for trace in traces], (sweeps, traces, real)


def _tuned_backward(scan: Scan, saved: Any, d_states: list[Array]) -> tuple[list[Sweep], None]:
    sweeps, traces, real = saved
    return _lay_out(sweep.backward, scan, list(zip(sweeps, traces, d_states)), real), None


_tuned.defvjp(_tuned_forward, _tuned_backward)
