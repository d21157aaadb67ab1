"""Sentences as the units of topic segmentation."""

import zlib
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from rnncore_jax.text.encoder import Encoder
from rnncore_jax.text.features import Featurizer
from rnncore_jax.text.tokens import normalize, tokenize

BAG = 1024  # Width of the hashed bag of words that stands in when nothing pretrained is given.


def sentence_vectors(featurizer: Featurizer, sentences: Sequence[str], cache: bool) -> Float[np.ndarray, "n width"]:
    """An encoder's sentence vectors, the mean of the words' vectors, or a bag of the words."""
    source = featurizer.source
    if isinstance(source, Encoder):
        return source.sentence_vectors(list(map(normalize, sentences)), cache)
    vectors = np.zeros((len(sentences), featurizer.width or BAG), np.float32)
    for vector, sentence in zip(vectors, sentences):
        words = list(map(normalize, tokenize(sentence)[0])) or [""]
        if source is not None:
            vector[:] = source.lookup(words).mean(0)
        else:  # Short words say little about the topic, and six letters make a rough stem.
            for word in words:
                code = zlib.crc32(word.lower()[:6].encode())
                vector[code % BAG] = (1 if code & BAG else -1) * (len(word) > 3 or not word.isascii())
    return vectors


def neighbour_cosines(vectors: Float[np.ndarray, "n width"], reach: int) -> Float[np.ndarray, "n 2*reach"]:
    """Each sentence's cosine with the `reach` sentences before it and after it; zero past the document's edges.

    Given the vectors themselves, a model memorises its training passages. Cosines say nothing about which they are.
    """
    unit = vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-6)
    cosines = np.zeros((len(vectors), 2 * reach), np.float32)
    for distance in range(1, min(reach + 1, len(vectors))):
        similar = np.einsum("nw,nw->n", unit[distance:], unit[:-distance])
        cosines[distance:, distance - 1] = cosines[:-distance, reach + distance - 1] = similar
    return 4 * cosines  # About unit scale, like other inputs.
