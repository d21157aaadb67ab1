"""A batch's ragged rows, packed into a few full lines with a gap before each row. `text.packing` lays them out."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Int, Shaped


class Lines(NamedTuple):
    row: Int[Array, "lines length"]  # Whose element each place holds. A gap belongs to the row after it.
    position: Int[Array, "lines length"]  # Of that element in its row, or -1 in a gap.
    first: Int[Array, "batch"]  # The place of each row's first element, with the lines laid end to end.

    @property
    def mask(self) -> Bool[Array, "lines length"]:
        return self.position >= 0

    def pack(self, x: Shaped[Array, "batch time ..."]) -> Shaped[Array, "lines length ..."]:
        return jnp.asarray(x).at[self.row, jnp.maximum(self.position, 0)].get(mode="promise_in_bounds")

    def unpack(self, x: Shaped[Array, "places ..."], time: int) -> Shaped[Array, "batch time ..."]:
        """From the lines laid end to end. What follows a row's end is arbitrary."""
        return jnp.take(x, self.first[:, None] + jnp.arange(time), axis=0, mode="clip")
