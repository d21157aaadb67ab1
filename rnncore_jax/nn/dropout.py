"""Dropout whose rate may be traced, so that each member of an ensemble can have its own."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from rnncore_jax.nn.noise import noise


class Dropout(NamedTuple):
    key: PRNGKeyArray
    rate: Float[Array, ""] | float


def dropout_from(key: PRNGKeyArray | None, rate: Float[Array, ""] | float, word_rate: float) -> Dropout | None:
    """No key, or rates known to be zero, mean no dropout."""
    if key is None or (isinstance(rate, float) and rate == word_rate == 0):
        return None
    return Dropout(key, rate)


def drop(x: Float[Array, "*shape"], dropout: Dropout | None, site: str) -> Float[Array, "*shape"]:
    """Zero each element with probability `dropout.rate`, and rescale the rest."""
    if dropout is None:
        return x
    scale = jnp.asarray(1 / (1 - dropout.rate), x.dtype)
    return jnp.where(noise(dropout.key, site, x.shape) >= dropout.rate, x * scale, 0)
