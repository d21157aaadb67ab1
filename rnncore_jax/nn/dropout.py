"""Dropout whose rate may be traced, so that each member of an ensemble can have its own."""

import zlib
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray, UInt32


class Dropout(NamedTuple):
    seed: UInt32[Array, ""]
    rate: Float[Array, ""] | float


def dropout_from(key: PRNGKeyArray | None, rate: Float[Array, ""] | float, word_rate: float) -> Dropout | None:
    """No key, or rates known to be zero, mean no dropout."""
    if key is None or (isinstance(rate, float) and rate == word_rate == 0):
        return None
    return Dropout(jax.random.bits(key), rate)


def _mix(x: Array) -> Array:
    """MurmurHash3's finaliser: every input bit flips every output bit about half the time."""
    x = (x ^ (x >> 16)) * jnp.uint32(0x85EBCA6B)
    x = (x ^ (x >> 13)) * jnp.uint32(0xC2B2AE35)
    return x ^ (x >> 16)


def kept(dropout: Dropout, shape: tuple[int, ...], site: str, rate: Float[Array, ""] | float) -> Array:
    """A mask that hashes the seed, the site's name and each element's coordinates.

    Unlike `jax.random.bernoulli` it fuses into its consumer on a CPU, and it does not change with the padding.
    """
    bits = dropout.seed ^ jnp.uint32(zlib.crc32(site.encode()))
    for size in shape:
        bits = _mix(bits[..., None] + jnp.arange(size, dtype=jnp.uint32) * jnp.uint32(0x9E3779B9))
    return (bits >> 8).astype(jnp.int32) >= jnp.asarray(rate * 2**24).astype(jnp.int32)


def drop(x: Float[Array, "*shape"], dropout: Dropout | None, site: str) -> Float[Array, "*shape"]:
    """Zero each element with probability `dropout.rate`, and rescale the rest."""
    if dropout is None:
        return x
    scale = jnp.asarray(1 / (1 - dropout.rate), x.dtype)
    return jnp.where(kept(dropout, x.shape, site, dropout.rate), x * scale, 0)
