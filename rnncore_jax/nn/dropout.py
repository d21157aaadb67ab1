"""Dropout whose rate may be traced, so that each member of an ensemble can have its own."""

from typing import NamedTuple, Self

import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from rnncore_jax.nn.arrays import AnyArray, Coordinates, Key, Rate, is_known_zero
from rnncore_jax.nn.noise import noise


class Dropout(NamedTuple):
    """Without a key it changes nothing."""

    key: Key | None = None
    rate: Rate = 0.0
    word_rate: Rate = 0.0
    unsharded: Coordinates = ()

    def __call__(self, x: Float[Array, "*shape"], site: str) -> Float[Array, "*shape"]:
        """Zero each element with probability `rate`, and rescale the rest. Each `site` has its own mask."""
        if self.key is None:
            return x
        kept = noise(self.key, site, x.shape, self.unsharded) >= self.rate
        return jnp.where(kept, x * jnp.asarray(1 / (1 - self.rate), x.dtype), 0)

    def words(self, ids: Int[AnyArray, "distinct features"], unknown: int) -> Int[AnyArray, "distinct features"]:
        """Make each word unknown with probability `word_rate`. Its affixes and shape stay."""
        if self.key is None or is_known_zero(self.word_rate):
            return ids
        known = noise(self.key, "words", ids.shape[:1], self.unsharded) >= self.word_rate
        return jnp.asarray(ids).at[:, 0].set(jnp.where(known, ids[:, 0], unknown))

    def at(self, unsharded: Coordinates) -> Self:
        """For a shard's arrays: the masks that they have in the whole batch, however many devices share it."""
        return self._replace(unsharded=unsharded)


NO_DROPOUT = Dropout()
