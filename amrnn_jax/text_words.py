"""The words of each story's questions and choices, end to end, so that all meet the story in one product."""

from collections.abc import Callable
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from rnncore_jax.data.packing import counting
from rnncore_jax.nn.arrays import AnyArray, Tree
from rnncore_jax.nn.lines import Lines

_MOST_COSINES = 2**23  # Held at once for one story.
_LEAST_WEIGHT = 1e-6  # Of a word, so that every text has a mean.


class TextWords(NamedTuple):
    slot: Int[AnyArray, "stories text_words"]  # In the lines of texts.
    text: Int[AnyArray, "stories text_words"]  # Into the story's [questions, texts], flattened. Padding has -1.

    @classmethod
    def packed(cls, lines: Lines, present: Bool[np.ndarray, "stories questions texts"], size: int) -> Self:
        """Made on the host, with room for `size` words beside each story."""
        lengths = np.where(present, lines.last - lines.first + 1, 0).reshape(len(present), -1)
        owner, position = counting(lengths.ravel())
        is_word = np.arange(size) < lengths.sum(1, keepdims=True)
        slot, text = np.zeros(is_word.shape, np.int32), np.full(is_word.shape, -1, np.int32)
        slot[is_word] = np.ravel(lines.first)[owner] + position
        text[is_word] = owner % lengths.shape[1]
        return cls(slot, text)

    @classmethod
    def padded(cls, lines: Lines) -> Self:
        """Every text gets the room of a whole line. This works under `jit`."""
        first, last = (jnp.reshape(ends, (len(ends), -1, 1)) for ends in (lines.first, lines.last))
        slot = first + jnp.arange(lines.row.shape[1] - 1)
        text = jnp.where(slot <= last, jnp.arange(first.shape[1])[:, None], -1)
        return cls(jax.lax.collapse(slot, 1), jax.lax.collapse(text, 1))


class Texts(NamedTuple):
    """Moves values between words and the texts that they belong to."""

    text: Int[AnyArray, "stories text_words"]
    share: Float[Array, "stories text_words"]  # Of each word in its text's mean.
    shape: tuple[int, ...]  # The questions of a story, and the texts of a question.

    @classmethod
    def of(cls, words: TextWords, importance: Float[Array, "stories text_words"], shape: tuple[int, ...]) -> Self:
        members = _members(words.text, shape)
        weight = jax.nn.sigmoid(importance.astype(jnp.float32)) + _LEAST_WEIGHT
        totals = jnp.sum(members * weight[:, None], axis=2, keepdims=True)
        return cls(words.text, weight * jnp.sum(members / jnp.maximum(totals, _LEAST_WEIGHT), axis=1), shape)

    def mean(self, values: Float[Array, "stories text_words n"]) -> Float[Array, "stories questions texts n"]:
        """Over each text's words, weighted by their importance."""
        means = (_members(self.text, self.shape) * self.share[:, None]).astype(values.dtype) @ values
        return means.reshape(len(means), *self.shape, -1)

    def to_words(self, values: Float[Array, "stories questions texts n"]) -> Float[Array, "stories text_words n"]:
        """Each word gets its text's value. As a product with one-hot rows, this aborts XLA's compiler for GPUs."""
        return jnp.take_along_axis(jax.lax.collapse(values, 1, 3), jnp.maximum(self.text, 0)[..., None], 1, mode="clip")

    def in_parts(
        self, function: Callable[[Self, Array], tuple[Tree, Tree]], query: Array, story_words: int
    ) -> tuple[Tree, Tree]:
        """`function(self, query)`, which gives means by text and values by word.

        Beside a very long story it runs on some of the words at a time, to bound the memory.
        """
        stories, count = self.share.shape
        size = max(1, _MOST_COSINES // story_words)
        if count <= size:
            return function(self, query)

        def split(x: AnyArray) -> Array:
            whole_parts = jnp.pad(x, [(0, 0), (0, -count % size)] + [(0, 0)] * (x.ndim - 2))
            return whole_parts.reshape(stories, -1, size, *x.shape[2:]).swapaxes(0, 1)

        def on_part(text: Array, share: Array, query: Array) -> tuple[Tree, Tree]:
            return function(self._replace(text=text, share=share), query)

        def add_part(means: Tree, part: tuple[Array, ...]) -> tuple[Tree, Tree]:
            more, by_word = jax.checkpoint(on_part)(*part)
            return jax.tree.map(jnp.add, means, more), by_word

        parts = tuple(map(split, (self.text, self.share, query)))
        zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(on_part, *(x[0] for x in parts))[0])
        means, by_word = jax.lax.scan(add_part, zeros, parts)
        return means, jax.tree.map(lambda x: jax.lax.collapse(x.swapaxes(0, 1), 1, 3)[:, :count], by_word)


def _members(
    text: Int[AnyArray, "stories text_words"], shape: tuple[int, ...]
) -> Bool[Array, "stories texts text_words"]:
    return jnp.asarray(text)[:, None] == jnp.arange(shape[0] * shape[1])[:, None]
