"""How well a text holds together across each gap between two sentences.

A sentence is set against the part of the text around it, so a book's features are like an article's.
"""

import math
from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool, Float, Int

from segbot_jax.config import COHESION_SCALES
from segbot_jax.topics import Bags, neighbour_features, unit_length

_HALF_WEIGHT = 20  # Words of a sentence that counts half as much as a very long one.
_PART = 256  # Most sentences that share their surroundings.


def cohesion_features(
    vectors: Float[np.ndarray, "all width"] | Bags,
    rows: Int[np.ndarray, "n"],
    bags: Bags,
    sentences: Int[np.ndarray, "n"],
    reach: int,
    texts: Sequence[str],
) -> Float[np.ndarray, "n features"]:
    """`neighbour_features`, then the cosines of whole stretches, the words that come and go, and the length."""
    words = np.array([len(text.split()) for text in texts], np.float32)

    def part(own: Int[np.ndarray, "part"]) -> np.ndarray:
        margin = max(*COHESION_SCALES, reach)
        around = slice(max(own[0] - margin, 0), own[-1] + 1 + margin)
        neighbours = neighbour_features(vectors, rows[around], bags, sentences[around], reach)
        stretches = _in_context(vectors[rows[around]].astype(np.float32), bags[sentences[around]] > 0, words[around])
        return np.hstack([neighbours, stretches])[own - around.start]

    parts = np.array_split(np.arange(len(rows)), math.ceil(len(rows) / _PART))
    length = np.log1p(words) - 2.5  # About 0 for a usual sentence.
    return np.column_stack([np.concatenate(list(map(part, parts))), length]).astype(np.float32)


def _in_context(
    vectors: Float[np.ndarray, "n width"], bags: Bool[np.ndarray, "n bag"], words: Float[np.ndarray, "n"]
) -> Float[np.ndarray, "n 16"]:
    """A short turn, such as "Yeah.", has little weight. Each feature is scaled to a range of a few units."""
    weights = (words[:, None] + 0.1) / (words[:, None] + _HALF_WEIGHT)
    mean, has_word = (weights * vectors).sum(0, keepdims=True) / weights.sum(), bags[:, bags.any(0)]
    rare_words = has_word * np.log((len(bags) + 1) / has_word.sum(0)).astype(np.float32)
    across = [4 * stretch_cosines(weights * unit_length(view)) for view in (vectors - mean, rare_words)]
    like_the_whole = unit_length(vectors) @ unit_length(mean).T
    return np.hstack([*across, 2 * word_turnover(has_word), 2 * like_the_whole - 1])


def stretch_cosines(vectors: Float[np.ndarray, "n width"]) -> Float[np.ndarray, "n scales"]:
    """After each sentence and at each scale: the cosine of the vectors' sums before and after. 0 at the end."""
    count = len(vectors)
    sums = np.pad((vectors @ vectors.T).cumsum(0, float).cumsum(1), ((1, 0), (1, 0)))

    def dot(first: tuple[np.ndarray, np.ndarray], second: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
        """Of two stretches' sums, which is the sum of a rectangle of the sentences' own products."""
        (top, bottom), (left, right) = first, second
        return sums[bottom, right] - sums[top, right] - sums[bottom, left] + sums[top, left]

    gap, scale = np.arange(1, count + 1)[:, None], np.array(COHESION_SCALES)
    before, after = (np.maximum(gap - scale, 0), gap), (gap, np.minimum(gap + scale, count))
    return dot(before, after) / np.sqrt(np.maximum(dot(before, before) * dot(after, after), 1e-6))


def word_turnover(has_word: Bool[np.ndarray, "n words"]) -> Float[np.ndarray, "n 3"]:
    """The share of each sentence's words that occur first there, that occur last there, and that occur only there.

    >>> word_turnover(np.array([[True, True], [True, False]]))
    array([[0.5, 0. , 0.5],
           [0. , 1. , 0. ]])
    """
    first, last = has_word.argmax(0), len(has_word) - 1 - has_word[::-1].argmax(0)
    recurs = first < last
    counts = [np.bincount(places, minlength=len(has_word)) for places in (first[recurs], last[recurs], first[~recurs])]
    return np.stack(counts, axis=1) / np.maximum(has_word.sum(1, keepdims=True), 1)
