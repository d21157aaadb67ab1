"""The one seam between the models and the recurrence: which implementation runs, laid out for which device."""

from collections.abc import Callable, Sequence
from functools import partial

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float

from rnncore_jax.native.build import GRU_LIBRARY, instruction_set
from rnncore_jax.native.calls import serves
from rnncore_jax.nn import joint, plain
from rnncore_jax.nn.arrays import AnyArray
from rnncore_jax.nn.embedding import Lookup
from rnncore_jax.nn.gru import GRU
from rnncore_jax.nn.kernels import cpu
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
) -> Float[Array, "batch time width"]:
    """Return the states of a forward GRU, or those of a forward and a backward one side by side.

    The state starts at zero. Wherever `mask` is false it is the direction's gap state, or else zero. So padding changes
    nothing, and one row can hold several independent texts, each with its first state in the gap before it.
    """
    arguments = directions, inputs, jnp.asarray(mask), gap_states[: len(directions)]
    has_cpu_kernel = scan.wants_kernel and directions[0].dtype == jnp.float32 and serves(GRU_LIBRARY, arguments)
    fused = partial(joint.states, walk=Loop(scan.unroll))
    usual = plain.states if jax.default_backend() == "cpu" else fused
    layouts: dict[str, Callable[..., Array]] = {"auto": usual, "fused": fused, "kernel": _checked_pallas}
    if has_cpu_kernel:
        layouts["auto"] = cpu.states
        layouts["kernel"] = partial(lax.platform_dependent, cpu=cpu.states, default=pallas)
    return layouts.get(scan.layout, plain.states)(*arguments).astype(directions[0].dtype)


def pallas(directions: Sequence[GRU], inputs: AnyArray | Lookup, mask: Array, gap_states: _GapStates) -> Array:
    """Run a layer with the kernel of a GPU or a TPU."""
    from rnncore_jax.nn.kernels.choice import walk  # Pallas is slow to import, and its API is still changing.

    return joint.states(directions, inputs, mask, gap_states, walk)


def _checked_pallas(directions: Sequence[GRU], inputs: AnyArray | Lookup, mask: Array, gap_states: _GapStates) -> Array:
    gru, has_gap_states = directions[0], any(one is not None for one in gap_states)
    variant = Variant(len(directions), gru.hidden, gru.resets_after, has_gap_states, gru.dtype.name)
    check_on_first_use(pallas, plain.states, variant)
    return pallas(directions, inputs, mask, gap_states)
