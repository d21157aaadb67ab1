"""The one seam between the models and the recurrence: which implementation runs, laid out for which device."""

from collections.abc import Callable, Sequence
from functools import partial

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float

from rnncore_jax.nn import joint, split
from rnncore_jax.nn.arrays import AnyArray
from rnncore_jax.nn.embedding import Lookup
from rnncore_jax.nn.gru import GRU, REVERSED, state_dtype
from rnncore_jax.nn.kernels.check import Variant, check_on_first_use
from rnncore_jax.nn.layouts import Scan
from rnncore_jax.nn.walk import Loop

_GapStates = Sequence[Float[Array, "batch time hidden"] | None]


def recur(
    directions: Sequence[GRU],
    inputs: Float[AnyArray, "batch time features"] | Lookup,
    mask: Bool[AnyArray, "batch time"],
    scan: Scan,
    gap_states: _GapStates = (None, None),
) -> tuple[Float[Array, "batch time hidden"], ...]:
    """The states of a forward GRU, or of a forward and a backward one.

    The state starts at zero. Wherever `mask` is false it is the direction's gap state, or else zero. So padding changes
    nothing, and one row can hold several independent texts, each with its first state in the gap before it.
    """
    fused = partial(joint.states, walk=Loop(scan.unroll))
    layouts: dict[str, Callable[..., list[Array]]] = {
        "auto": partial(lax.platform_dependent, cpu=_split, default=fused),
        "split": _split,
        "fused": fused,
        "kernel": _checked_kernel,
        "plain": plain,
    }
    states = layouts[scan.layout](directions, inputs, jnp.asarray(mask), gap_states[: len(directions)])
    return tuple(one.swapaxes(0, 1).astype(directions[0].dtype) for one in states)


def _by_direction(
    scan: Callable[..., Array],
    directions: Sequence[GRU],
    inputs: AnyArray | Lookup,
    mask: Array,
    gap_states: _GapStates,
) -> list[Array]:
    return [
        scan(_time_major(gru, inputs, gap_state), mask.T[..., None], reverse)
        for gru, gap_state, reverse in zip(directions, gap_states, REVERSED)
    ]


_split = partial(_by_direction, split.states)
plain = partial(_by_direction, split.plain)


def kernel(directions: Sequence[GRU], inputs: AnyArray | Lookup, mask: Array, gap_states: _GapStates) -> list[Array]:
    from rnncore_jax.nn.kernels.choice import walk  # Pallas is slow to import, and its API is still changing.

    return joint.states(directions, inputs, mask, gap_states, walk)


def _checked_kernel(
    directions: Sequence[GRU], inputs: AnyArray | Lookup, mask: Array, gap_states: _GapStates
) -> list[Array]:
    gru, has_gap_states = directions[0], any(one is not None for one in gap_states)
    variant = Variant(len(directions), gru.hidden, gru.resets_after, has_gap_states, gru.dtype.name)
    check_on_first_use(kernel, plain, variant)
    return kernel(directions, inputs, mask, gap_states)


def _time_major(gru: GRU, inputs: AnyArray | Lookup, gap_state: Array | None) -> split.Direction:
    inputs = inputs._replace(indices=inputs.indices.T) if isinstance(inputs, Lookup) else inputs.swapaxes(0, 1)
    if gap_state is not None:
        gap_state = gap_state.swapaxes(0, 1).astype(state_dtype(gru))
    return split.Direction(gru, inputs, gap_state)
