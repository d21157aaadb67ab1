"""Stretches of a story: overlapping passages, which need no punctuation, and sentences."""

from functools import reduce

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Shaped

from amrnn_jax.layout import Batch
from rnncore_jax.nn.arrays import AnyArray
from rnncore_jax.nn.fusion import kept_apart

BLOCK = 8  # Words. Each block is the middle of a passage of every length.
REACHES = (1, 3)  # Blocks on either side of the middle one, so passages have 24 and 56 words.
NO_MATCH = -2.0  # Below every cosine.


def by_block(x: Shaped[AnyArray, "*batch words"], filler: float | bool) -> Shaped[Array, "*batch blocks block"]:
    widths = [(0, 0)] * (x.ndim - 1) + [(0, -x.shape[-1] % BLOCK)]
    return jnp.pad(x, widths, constant_values=filler).reshape(*x.shape[:-1], -1, BLOCK)


def best_in_passages(
    cosines: Float[Array, "stories text_words words"], mask: Bool[AnyArray, "stories words"]
) -> Float[Array, "stories text_words passages"]:
    """Every word's best cosine within each passage: all those of the first length, then all of the next."""
    best = _largest(by_block(jnp.where(mask[:, None], cosines, NO_MATCH), NO_MATCH))
    return jax.lax.platform_dependent(best, cpu=kept_apart(_best_nearby), default=_best_nearby)


def _best_nearby(best: Float[Array, "stories text_words blocks"]) -> Float[Array, "stories text_words passages"]:
    def within(reach: int) -> Array:
        padded = jnp.pad(best, ((0, 0), (0, 0), (reach, reach)), constant_values=NO_MATCH)
        return reduce(_larger, (padded[..., shift : shift + best.shape[-1]] for shift in range(2 * reach + 1)))

    return jnp.concatenate(list(map(within, REACHES)), axis=-1)


def _larger(x: Array, y: Array) -> Array:
    """Of equals, the first gets the whole gradient. Sharing it out, as `jnp.max` does, is far slower."""
    return jnp.where(x >= y, x, y)


@jax.custom_jvp
def _largest(x: Float[Array, "*batch n"]) -> Float[Array, "*batch"]:
    """Along the last axis, with the gradient of `_larger`."""
    return x.max(-1)


@_largest.defjvp
def _largest_and_its_change(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    (x,), (change,) = primals, tangents
    is_chosen = jnp.arange(x.shape[-1]) == x.argmax(-1, keepdims=True)
    return _largest(x), jnp.where(is_chosen, change, 0).sum(-1)


def sentence_means(story: Float[Array, "stories words width"], batch: Batch) -> Float[Array, "stories words width"]:
    """Each word's place holds the mean of its sentence."""

    def of_one_story(words: Array, ends: Array, mask: Array) -> Array:
        sentence = jnp.cumsum(ends) - ends
        sums = jax.ops.segment_sum(words * mask[:, None], sentence, len(words))
        counts = jax.ops.segment_sum(mask.astype(jnp.int32), sentence, len(words))
        return (sums / jnp.maximum(counts, 1)[:, None])[sentence]

    return jax.vmap(of_one_story)(story, jnp.asarray(batch.sentence_ends), jnp.asarray(batch.story_mask))
