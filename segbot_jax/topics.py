"""Sentences as the units of topic segmentation."""

import zlib
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float, Int

from rnncore_jax.text.encoder import Encoder
from rnncore_jax.text.tokens import normalize, tokenize
from rnncore_jax.text.vectors import WordVectors

BAG = 2048  # Width of a hashed bag of words.
_BLOCK = 2048  # Sentences whose vectors exist at once.


def _words(sentence: str, rules: int) -> list[str]:
    return list(map(normalize, tokenize(sentence, rules=rules)[0])) or [""]


class Bags:
    """Which words each sentence has. Short words say little about the topic, and six letters make a rough stem."""

    def __init__(self, sentences: Sequence[str], rules: int) -> None:
        self._buckets = []
        for sentence in sentences:
            stems = [word.lower()[:6] for word in _words(sentence, rules) if len(word) > 3 or not word.isascii()]
            self._buckets.append(np.array([zlib.crc32(stem.encode()) % BAG for stem in stems], np.int16))

    def __getitem__(self, sentences: Int[np.ndarray, "n"]) -> Int[np.ndarray, "n bag"]:
        """Only those that are asked for become a matrix, since all of a long text's would fill the memory."""
        found = np.zeros((len(sentences), BAG), np.int8)
        for bag, sentence in zip(found, sentences.tolist()):
            bag[self._buckets[sentence]] = 1
        return found


def sentence_vectors(
    source: WordVectors | Encoder, sentences: Sequence[str], rules: int, cache: bool
) -> Float[np.ndarray, "n width"]:
    """An encoder's own, or the mean of the words' vectors."""
    if isinstance(source, Encoder):
        return source.sentence_vectors(list(map(normalize, sentences)), cache)
    return np.stack([source.lookup(_words(sentence, rules)).mean(0) for sentence in sentences])


def marker_words(sentence: str, rules: int) -> list[str]:
    """Its first two tokens and its last, each marked with its place. "However" goes on; "In 1990" may start afresh.

    >>> marker_words("And then?", rules=2)
    ['^And', '+then', '$?']
    """
    parts = sentence.split()
    tokens = _words(" ".join(parts[:2] + parts[2:][-1:]), rules)
    first, second = [*tokens, ""][:2]
    return [f"^{first}", f"+{second}", f"${tokens[-1]}"]


def neighbour_features(
    vectors: Float[np.ndarray, "all width"] | Bags,
    rows: Int[np.ndarray, "n"],
    bags: Bags,
    sentences: Int[np.ndarray, "n"],
    reach: int,
) -> Float[np.ndarray, "n 6*reach"]:
    """How like its neighbours each sentence of a document is: by its vector, as is and centred, and by rare words.

    The document is `vectors[rows]` and `bags[sentences]`. Given the vectors themselves, a model memorises its training
    passages. Cosines say nothing about which they are.
    """
    starts = range(0, len(rows), _BLOCK)
    mean = np.sum([vectors[rows[at : at + _BLOCK]].sum(0, np.float32) for at in starts], axis=0) / len(rows)
    counts = np.sum([bags[sentences[at : at + _BLOCK]].sum(0, np.float32) for at in starts], axis=0)
    rarity = np.log((len(rows) + 1) / counts[counts > 0])

    def block(start: int) -> np.ndarray:
        with_neighbours = slice(max(start - reach, 0), start + _BLOCK + reach)
        own = vectors[rows[with_neighbours]].astype(np.float32)
        rare_words = bags[sentences[with_neighbours]][:, counts > 0] * rarity
        cosines = np.hstack([_cosines(view, reach) for view in (own, own - mean, rare_words)])
        return cosines[start - with_neighbours.start :][:_BLOCK]

    return 4 * np.concatenate(list(map(block, starts)))


def content_features(vectors: Float[np.ndarray, "n width"]) -> Float[np.ndarray, "n width"]:
    """Their directions, at one length whatever their source. Were it greater, a model would memorise them sooner."""
    return 3 * unit_length(vectors.astype(np.float32))


def unit_length(vectors: Float[np.ndarray, "n width"]) -> Float[np.ndarray, "n width"]:
    """A zero vector stays zero."""
    return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-6)


def _cosines(vectors: Float[np.ndarray, "n width"], reach: int) -> Float[np.ndarray, "n 2*reach"]:
    """With the `reach` sentences before, then the `reach` after; zero past the document's edges."""
    unit = unit_length(vectors)
    cosines = np.zeros((len(vectors), 2 * reach), np.float32)
    for distance in range(1, min(reach + 1, len(vectors))):
        similar = np.einsum("nw,nw->n", unit[distance:], unit[:-distance])
        cosines[distance:, distance - 1] = cosines[:-distance, reach + distance - 1] = similar
    return cosines
