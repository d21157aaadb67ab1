"""A batch's ragged rows, packed into a few full lines so that a scan spends next to nothing on padding.

    rows      a a a a        lines      . a a a a
              b b                       . b b . c
              c

A gap (.) comes before each row, and resets the state. A slot is an index into the lines laid end to end, so c is in
slot 9. `data.packing` decides which row goes where.
"""

from typing import NamedTuple, Self

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Int, Shaped

from rnncore_jax.nn.arrays import AnyArray, Coordinates


class Lines(NamedTuple):
    row: Int[AnyArray, "lines length"]  # Whose element each slot holds. A gap belongs to the row after it.
    position: Int[AnyArray, "lines length"]  # Of that element in its row, or -1 in a gap.
    first: Int[AnyArray, "*rows"]  # The slot of each row's first element.
    last: Int[AnyArray, "*rows"]  # And of its last.
    unsharded: Coordinates = ()  # In a shard: each slot's line and column, had the batch been packed whole.

    @classmethod
    def one_per_row(cls, mask: Bool[AnyArray, "rows time"]) -> Self:
        """No packing, and so no work on the host: this layout can be made under `jit`."""
        rows, time = mask.shape
        position = jnp.pad(jnp.where(mask, jnp.arange(time), -1), ((0, 0), (1, 0)), constant_values=-1)
        row = jnp.broadcast_to(jnp.arange(rows)[:, None], position.shape)
        first = jnp.arange(rows) * (time + 1) + 1
        return cls(row, position, first, first + mask.sum(1) - 1)

    @property
    def mask(self) -> Bool[AnyArray, "lines length"]:
        return self.position >= 0

    def pack(self, x: Shaped[AnyArray, "rows time ..."]) -> Shaped[Array, "lines length ..."]:
        return jnp.asarray(x).at[self.row, jnp.maximum(self.position, 0)].get(mode="promise_in_bounds")

    def unpack(self, x: Shaped[Array, "lines length ..."], time: int) -> Shaped[Array, "rows time ..."]:
        """What follows a row's end is arbitrary."""
        return self.at(x, self.first[:, None] + jnp.arange(time))

    def at(self, x: Shaped[Array, "lines length ..."], slots: Int[AnyArray, "..."]) -> Shaped[Array, "..."]:
        return jnp.take(lax.collapse(x, 0, 2), slots, axis=0, mode="clip")
