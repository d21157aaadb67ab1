"""This module normalises arrays in ways that ignore padding. Gradients stay finite on empty rows and zero vectors."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Shaped

from rnncore_jax.nn.arrays import AnyArray
from rnncore_jax.nn.precision import at_least_float32

IMPOSSIBLE = -1e30  # A logit whose probability is exactly zero. With -inf, an empty row would give NaN.
_MIN_SQUARED_NORM = 1e-12  # A shorter vector is divided by the root of this, in place of its own norm.
_VARIANCE_EPSILON = 1e-5  # It is added to a variance, so that a constant feature is not divided by zero.


def masked_log_softmax(logits: Float[Array, "*batch n"], mask: Bool[AnyArray, "*#batch n"]) -> Float[Array, "*batch n"]:
    """Take the log softmax in float32 or better. Masked entries, and so all of an empty row, are `IMPOSSIBLE`."""
    return jnp.where(mask, jax.nn.log_softmax(jnp.where(mask, at_least_float32(logits), IMPOSSIBLE)), IMPOSSIBLE)


def masked_softmax(logits: Float[Array, "*batch n"], mask: Bool[AnyArray, "*#batch n"]) -> Float[Array, "*batch n"]:
    """Take the softmax in float32 or better. Masked entries, and so all of an empty row, are zero."""
    return jnp.where(mask, jax.nn.softmax(jnp.where(mask, at_least_float32(logits), IMPOSSIBLE)), 0)


def weighted_mean(
    sums: Float[Array, "*rows"], weights: Float[AnyArray, "*rows"], counts: Shaped[AnyArray, "*rows"]
) -> Float[Array, ""]:
    """Return the weighted mean over all items, given each row's sum over its `counts` items.

        mean = Σ weights · sums / Σ weights · counts

    So a weight of 2 acts as a second copy of its row. The mean of no items is zero.
    """
    items = jnp.sum(weights * counts)
    return jnp.sum(weights * sums) / jnp.where(items > 0, items, 1)


def inverse_norm(x: Float[Array, "*batch width"]) -> Float[Array, "*batch"]:
    """Return 1 / ‖x‖ over the last axis, capped so that a zero vector has cosine zero with everything."""
    return jax.lax.rsqrt(jnp.maximum(jnp.sum(x * x, axis=-1), _MIN_SQUARED_NORM))


def standardize(
    x: Float[Array, "batch time width"], mask: Bool[AnyArray, "batch time"]
) -> Float[Array, "batch time width"]:
    """Give each feature zero mean and unit variance over the real steps of each row [batch, time, width].

        y_t = (x_t - mean) / sqrt(variance + ε)

    The variance is the biased one. A row of one word is left as it is.
    """
    real = mask[..., None]
    count = jnp.maximum(real.sum(1, keepdims=True), 1).astype(x.dtype)
    centred = x - jnp.sum(x * real, 1, keepdims=True) / count
    variance = jnp.sum(centred**2 * real, 1, keepdims=True) / count
    return jnp.where(count > 1, centred * jax.lax.rsqrt(variance + _VARIANCE_EPSILON), x)


def hazard_logits(
    u: Float[Array, "segments units"], candidates: Bool[AnyArray, "segments units"], offset: float
) -> Float[Array, "segments units"]:
    """Turn a pointer's scores u into the log probability that each segment ends at each unit j [segments, units].

        p(end at j) = sigmoid(u_j - offset) · Π_{i<j} sigmoid(offset - u_i)

    So u_j - offset is the log odds of ending at j, given no earlier end. The last candidate takes all the probability
    that is left. The result is meaningless outside the `candidates`.

    This is not in the SegBot paper, whose scores have to rank the next boundary above all later ones. Such a ranking
    does not carry over to longer inputs.
    """
    before_last = candidates & jnp.pad(candidates[:, 1:], ((0, 0), (0, 1)))
    log_odds = jnp.where(before_last, u - offset, 0)  # u has no bias, and most units end nothing.
    log_goes_on = jnp.where(before_last, jax.nn.log_sigmoid(-log_odds), 0)
    return log_odds + jnp.cumsum(log_goes_on, axis=1)
