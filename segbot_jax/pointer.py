"""The pointer: a score u_j for each unit that could end a segment, and a distribution over those units."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from rnncore_jax.nn.masking import masked_log_softmax
from segbot_jax.config import Config

_ELEMENTS = 2**22  # The most of the [pairs, width] tensor that exists at once.


def _selu(x: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """`jax.nn.selu` with exp in place of expm1, which is several times slower on a CPU."""
    return 1.0507009873554805 * jnp.where(x > 0, x, 1.6732632423543772 * (jnp.exp(jnp.minimum(x, 0)) - 1))


@jax.named_scope("pointer")
def score(config: Config, v: Float[Array, "width"], mixed: Float[Array, "*pairs width"]) -> Float[Array, "*pairs"]:
    """u = v · tanh(W1 h + W2 d), from the sum in the brackets."""
    u = _selu(_selu(mixed) @ v) if config.pointer == "selu" else jnp.tanh(mixed) @ v
    return u.astype(jnp.float32)


def score_pairs(
    config: Config,
    v: Float[Array, "width"],
    keys: Float[Array, "units width"],
    queries: Float[Array, "segments width"],
    unit: Int[Array, "pairs"],
    segment: Int[Array, "pairs"],
) -> Float[Array, "pairs"]:
    """`score` for chosen pairs of W1 h and W2 d. Many pairs go in parts, which the gradient computes again."""

    def some(pairs: Array) -> Array:
        key, query = (x.at[at].get(mode="promise_in_bounds") for x, at in zip((keys, queries), pairs.T))
        return score(config, v, key + query)

    pairs, at_once = jnp.stack([unit, segment], axis=1), max(1, _ELEMENTS // len(v))
    if len(pairs) <= at_once:
        return some(pairs)
    parts = jnp.pad(pairs, ((0, -len(pairs) % at_once), (0, 0))).reshape(-1, at_once, 2)
    return jax.lax.map(jax.checkpoint(some), parts).ravel()[: len(pairs)]


@jax.named_scope("pointer")
def point(
    config: Config, u: Float[Array, "batch units"], start: Int[Array, "batch"], count: Int[Array, "batch"]
) -> Float[Array, "batch units"]:
    """log softmax(u), over the units from the segment's start to the last of `count`."""
    position = jnp.arange(u.shape[1])
    candidates = (position >= start[:, None]) & (position < count[:, None])
    if config.pointer == "hazard":
        # Not in the paper: u_j is the log odds of ending at j, given no earlier end. The paper's scores have to
        # rank the next boundary above all later ones, which does not carry over to longer inputs.
        inner = candidates & (position < count[:, None] - 1)
        odds = jnp.where(inner, u - 2, 0)  # Most units end nothing.
        u = odds + jnp.cumsum(jnp.where(inner, jax.nn.log_sigmoid(-odds), 0), axis=1)
    return masked_log_softmax(u, candidates)
