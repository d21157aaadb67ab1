"""Sentences as the units of topic segmentation."""

import zlib
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float, Int

from rnncore_jax.data.featurizer import Featurizer
from rnncore_jax.text.encoder import Encoder
from rnncore_jax.text.tokens import normalize, tokenize

BAG = 2048  # Width of a hashed bag of words.


def _words(sentence: str) -> list[str]:
    return list(map(normalize, tokenize(sentence)[0])) or [""]


def bags(sentences: Sequence[str]) -> Int[np.ndarray, "sentences bag"]:
    """Which words each sentence has. Short words say little about the topic, and six letters make a rough stem."""
    found = np.zeros((len(sentences), BAG), np.int8)
    for bag, sentence in zip(found, sentences):
        stems = [word.lower()[:6] for word in _words(sentence) if len(word) > 3 or not word.isascii()]
        bag[[zlib.crc32(stem.encode()) % BAG for stem in stems]] = 1
    return found


def sentence_vectors(featurizer: Featurizer, sentences: Sequence[str], cache: bool) -> Float[np.ndarray, "n width"]:
    """An encoder's sentence vectors, the mean of the words' vectors, or failing both, bags of words."""
    source = featurizer.source
    if isinstance(source, Encoder):
        return source.sentence_vectors(list(map(normalize, sentences)), cache)
    if source is None:
        return bags(sentences).astype(np.float32)
    return np.stack([source.lookup(_words(sentence)).mean(0) for sentence in sentences])


def neighbour_features(
    vectors: Float[np.ndarray, "n width"], bag: Int[np.ndarray, "n bag"], reach: int
) -> Float[np.ndarray, "n 6*reach"]:
    """How like its neighbours each sentence of a document is: by its vector, as is and centred, and by rare words.

    Given the vectors themselves, a model memorises its training passages. Cosines say nothing about which they are.
    """
    counts = bag.sum(0, dtype=np.float32)
    rare_words = bag[:, counts > 0] * np.log((len(bag) + 1) / counts[counts > 0])
    return 4 * np.hstack([_cosines(view, reach) for view in (vectors, vectors - vectors.mean(0), rare_words)])


def _cosines(vectors: Float[np.ndarray, "n width"], reach: int) -> Float[np.ndarray, "n 2*reach"]:
    """With the `reach` sentences before, then the `reach` after; zero past the document's edges."""
    unit = vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-6)
    cosines = np.zeros((len(vectors), 2 * reach), np.float32)
    for distance in range(1, min(reach + 1, len(vectors))):
        similar = np.einsum("nw,nw->n", unit[distance:], unit[:-distance])
        cosines[distance:, distance - 1] = cosines[:-distance, reach + distance - 1] = similar
    return cosines
