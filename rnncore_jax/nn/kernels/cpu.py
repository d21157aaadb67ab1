"""One GRU layer as one call of native/gru.cc forward, and one backward."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from rnncore_jax.native.build import GRU_LIBRARY
from rnncore_jax.native.calls import call
from rnncore_jax.native.kernel import Arrays, run_kernel
from rnncore_jax.nn import plain
from rnncore_jax.nn.arrays import AnyArray
from rnncore_jax.nn.embedding import Lookup
from rnncore_jax.nn.gru import GRU

_TAPE_PARTS = 5  # For each time step, the tape has the three gates, the recalled state and the previous one.


def states(
    directions: Sequence[GRU],
    inputs: Float[AnyArray, "batch time features"] | Lookup,
    mask: Bool[Array, "batch time"],
    gap_states: Sequence[Float[Array, "batch time hidden"] | None],
) -> Float[Array, "batch time width"]:
    """Return what `plain.states` does, for float32 weights."""
    if not isinstance(inputs, Lookup):
        rows = jnp.reshape(inputs, (mask.size, inputs.shape[-1]))
        inputs = Lookup(rows, jnp.arange(mask.size).reshape(mask.shape))
    gaps = [None if one is None else one.astype(jnp.float32) for one in gap_states]
    layer = Layer(inputs.rows.astype(jnp.float32), jnp.asarray(inputs.indices, jnp.int32), mask, list(directions), gaps)
    return run_kernel(LayerKernel(), layer)[0]


class Layer(NamedTuple):
    """All that a layer reads."""

    rows: Float[Array, "distinct features"]
    indices: Int[Array, "batch time"]
    mask: Bool[Array, "batch time"]
    directions: list[GRU]
    gap_states: list[Float[Array, "batch time hidden"] | None]

    def by_direction(self) -> list[Array | None]:
        """List each direction's five arrays, in the handlers' order. A GRU without biases gets zeros for both."""
        arrays: list[Array | None] = []
        for gru, gap_state in zip(self.directions, self.gap_states):
            biases = [jnp.zeros((3, gru.hidden), jnp.float32)] * 2 if gru.bias is None else [gru.bias, gru.recurrent_bias]
            arrays += [gru.input, gru.recurrent, *biases, gap_state]  # type: ignore[list-item]
        return arrays


@dataclass(frozen=True)
class LayerKernel:
    """The `Kernel` of a layer."""

    def definition(self, layer: Layer) -> Arrays:
        return [plain.states(layer.directions, Lookup(layer.rows, layer.indices), layer.mask, layer.gap_states)]

    def forward(self, layer: Layer, keep: bool) -> tuple[Arrays, Arrays]:
        directions = len(layer.directions)
        hidden = layer.directions[0].hidden
        tape_shape = (directions, layer.mask.size, _TAPE_PARTS * hidden) if keep else None
        arguments = [layer.rows, layer.indices, layer.mask, *layer.by_direction()]
        states, tape = call(GRU_LIBRARY, "gru_forward", arguments, [(*layer.mask.shape, directions * hidden), tape_shape])
        return [states], [tape] if keep else []

    def backward(self, layer: Layer, tape: Arrays, d_outputs: Arrays, wanted: Layer) -> Layer:
        own = layer.by_direction()
        shapes = [None if x is None else x.shape for x in (*own, layer.rows if wanted.rows else None)]
        arguments = [layer.rows, layer.indices, layer.mask, *own, *tape, *d_outputs]
        *d_own, d_rows = call(GRU_LIBRARY, "gru_backward", arguments, shapes)
        d_directions = [GRU(*d_own[first : first + 4]) for first in range(0, len(own), 5)]
        for i, gru in enumerate(layer.directions):
            if gru.bias is None:
                d_directions[i] = d_directions[i].replace(bias=None, recurrent_bias=None)
        return Layer(d_rows, None, None, d_directions, d_own[4::5])
