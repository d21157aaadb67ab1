"""The one seam between the models and the recurrence: which implementation runs, laid out for which device."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Literal

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float

from rnncore_jax.native.build import GRU_LIBRARY, instruction_set
from rnncore_jax.native.calls import serves
from rnncore_jax.nn import joint, plain
from rnncore_jax.nn.arrays import AnyArray, Tree
from rnncore_jax.nn.embedding import Lookup
from rnncore_jax.nn.gru import GRU
from rnncore_jax.nn.kernels import cpu
from rnncore_jax.nn.kernels.check import Variant, check_on_first_use
from rnncore_jax.nn.layouts import Scan
from rnncore_jax.nn.walk import Loop, Walk

Implementation = Literal["cpu kernel", "pallas", "fused", "plain"]
_GapStates = Sequence[Float[Array, "batch time hidden"] | None]


def recur(
    directions: Sequence[GRU],
    inputs: Float[AnyArray, "batch time features"] | Lookup,
    mask: Bool[AnyArray, "batch time"],
    scan: Scan,
    gap_states: _GapStates = (None, None),
) -> Float[Array, "batch time width"]:
    """Return the states of a forward GRU, or those of a forward and a backward one side by side.

    The state starts at zero. Wherever `mask` is false it is the direction's gap state, or else zero. So padding changes
    nothing, and one row can hold several independent texts, each with its first state in the gap before it.
    """
    arguments = directions, inputs, jnp.asarray(mask, bool), gap_states[: len(directions)]
    dtype = directions[0].dtype
    walk = _pallas_walk() if scan.layout == "kernel" else Loop(scan.unroll)
    implementations: dict[Implementation, Callable[..., Array]] = {
        "cpu kernel": partial(cpu.states, walk=walk),
        "pallas": _checked_pallas,
        "fused": partial(joint.states, walk=walk),
        "plain": plain.states,
    }
    return implementations[implementation(scan, dtype, arguments)](*arguments).astype(dtype)


def implementation(scan: Scan, dtype: DTypeLike, arrays: Tree = None) -> Implementation:
    """Return what runs a GRU whose weights have this dtype, on these arrays and JAX's default device."""
    if scan.wants_kernel and jnp.dtype(dtype) == jnp.float32 and serves(GRU_LIBRARY, arrays):
        return "cpu kernel"
    if scan.layout == "auto":
        return "plain" if jax.default_backend() == "cpu" else "fused"
    return "pallas" if scan.layout == "kernel" else scan.layout


def describe(scan: Scan, dtype: DTypeLike) -> str:
    """Name that implementation for a user, such as "CPU kernel (AVX2)"."""
    names: dict[Implementation, str] = {
        "cpu kernel": f"CPU kernel ({instruction_set().name})",
        "pallas": "Pallas kernel" + " (interpreted)" * (jax.default_backend() == "cpu"),
        "fused": "fused scan",
        "plain": "plain scan",
    }
    return names[implementation(scan, dtype)]


def pallas(directions: Sequence[GRU], inputs: AnyArray | Lookup, mask: Array, gap_states: _GapStates) -> Array:
    """Run a layer with the kernel of a GPU or a TPU."""
    return joint.states(directions, inputs, mask, gap_states, _pallas_walk())


def _pallas_walk() -> Walk:
    from rnncore_jax.nn.kernels.choice import walk  # Pallas is slow to import, and its API is still changing.

    return walk


def _checked_pallas(directions: Sequence[GRU], inputs: AnyArray | Lookup, mask: Array, gap_states: _GapStates) -> Array:
    gru, has_gap_states = directions[0], any(one is not None for one in gap_states)
    variant = Variant(len(directions), gru.hidden, gru.resets_after, has_gap_states, gru.dtype.name)
    check_on_first_use(pallas, plain.states, variant)
    return pallas(directions, inputs, mask, gap_states)
