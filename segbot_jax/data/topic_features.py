"""This file computes the inputs of topic segmentation, where a unit is a sentence.

A sentence has a vector, from `sentence_vectors` or `Bags`. These settings each make some inputs of those vectors:

    neighbours  `neighbour_features`: the sentence's cosines with the sentences beside it.
    cohesion    `cohesion_features`: those cosines, and how well the text holds together across the sentence's end.
    content     `content_features` and `marker_words`: the vector itself, and the words that open and close a sentence.
    repetition  `repetition_features`: how far off the previous and the next use of each of its words are.
    openings    `opening_features`: how its first few words differ from those of the sentences around it.
    structure   `paragraph_features`: whether a paragraph ends with the sentence.

The features are part of the saved format, since a trained model needs them exactly as they are.
"""

import math
import zlib
from collections.abc import Callable, Sequence

import numpy as np
from jaxtyping import Bool, Float, Int

from rnncore_jax.errors import InputError
from rnncore_jax.pretrained.encoder import Encoder
from rnncore_jax.pretrained.vectors import WordVectors
from rnncore_jax.text.sentences import TextRules
from rnncore_jax.text.tokens import normalize
from segbot_jax.config import COHESION_SCALES, REPETITION_DISTANCES, InputConfig
from segbot_jax.data.documents import Document

_Stretch = tuple[np.ndarray, np.ndarray]  # The first sentences of some stretches, and the sentences after their last.

BAG = 2048  # The width of a hashed bag of words.
_SHORT_WORD = 3  # An ASCII word of up to this many letters says little about the topic, and is left out of a bag.
_STEM_LETTERS = 6  # This many letters make a rough stem.

_BLOCK = 2048  # The sentences whose vectors exist at once.
_PART = 256  # The most sentences that are set against the same surroundings.
_MARGIN = max(COHESION_SCALES)  # A part's surroundings reach this many sentences past each of its ends.
_HALF_WEIGHT_WORDS = 20  # A sentence of this many words counts half as much as a very long one.
_EXTRA_WORDS = 0.1  # Added to each sentence's words, so that one without any has some weight.
_LEAST_DIVISOR = 1e-6  # A floor on norms, and on products of squared norms, for zero vectors.

# These bring each feature to a range of a few units.
_COSINE_SCALE = 4
_TURNOVER_SCALE = 2
_LIKENESS_SCALE = 2
_REPETITION_SCALE = 2
_USUAL_LOG_LENGTH = 2.5  # About log(1 + words) of a usual sentence.
_CONTENT_NORM = 3  # Of a sentence's vector or its opening's. Were it greater, a model would memorise them sooner.


class Bags:
    """Holds which words each sentence has, as hashed stems. Indexing it gives those sentences' bags of words."""

    def __init__(self, sentences: Sequence[str], rules: TextRules) -> None:
        self._buckets = []
        for sentence in sentences:
            words = [word for word in _words(sentence, rules) if len(word) > _SHORT_WORD or not word.isascii()]
            stems = [word.lower()[:_STEM_LETTERS] for word in words]
            self._buckets.append(np.array([zlib.crc32(stem.encode()) % BAG for stem in stems], np.int16))

    def __getitem__(self, sentences: Int[np.ndarray, "n"]) -> Int[np.ndarray, "n bag"]:
        """Return these sentences' bags, as zeros and ones. A matrix of all of a long text's would fill the memory."""
        bags = np.zeros((len(sentences), BAG), np.int8)
        for bag, sentence in zip(bags, sentences.tolist()):
            bag[self._buckets[sentence]] = 1
        return bags


def sentence_vectors(
    source: WordVectors | Encoder, sentences: Sequence[str], config: InputConfig, cache: bool
) -> tuple[Float[np.ndarray, "n width"], Float[np.ndarray, "n width"] | None]:
    """Return a pretrained vector for each sentence: an encoder's own, or the mean of the words' vectors.

    With `config.openings`, the second result has the vectors of the sentences' openings, from the same pass.
    """
    if not isinstance(source, Encoder):
        return np.stack([source.lookup(_words(sentence, config.rules)).mean(0) for sentence in sentences]), None
    normalized = list(map(normalize, sentences))
    if not config.openings:
        return source.sentence_vectors(normalized, cache), None
    if source.width != source.table.shape[1]:
        widths = f"{source.width} numbers for a sentence and {source.table.shape[1]} for a word"
        raise InputError(f"openings needs an encoder whose vectors have one width; this one gives {widths}")
    vectors, openings = np.hsplit(source.sentence_vectors(normalized, cache, openings=True), 2)
    return vectors, openings


def _words(sentence: str, rules: TextRules) -> list[str]:
    """Return a sentence's normalised tokens, or one empty token if it has none."""
    tokens, _ = rules.tokenize(sentence)
    return list(map(normalize, tokens)) or [""]


def unit_length(vectors: Float[np.ndarray, "n width"]) -> Float[np.ndarray, "n width"]:
    """Scale each vector to length 1. A zero vector stays zero."""
    return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), _LEAST_DIVISOR)


def neighbour_features(
    vectors: Float[np.ndarray, "all width"] | Bags,
    rows: Int[np.ndarray, "n"],
    bags: Bags,
    sentences: Int[np.ndarray, "n"],
    reach: int,
) -> Float[np.ndarray, "n 6*reach"]:
    """Return 4 times the cosine of each sentence with each of the `reach` sentences on either side, in three views.

    The views are the vectors, the vectors less their mean, and the bags of words weighted by rarity. The document is
    `vectors[rows]` and `bags[sentences]`. Given the vectors themselves, a model memorises its training passages.
    Cosines say nothing about which passage they come from.
    """
    block_starts = range(0, len(rows), _BLOCK)

    def summed(matrix: np.ndarray | Bags, indices: Int[np.ndarray, "n"]) -> np.ndarray:
        return np.sum([matrix[indices[start : start + _BLOCK]].sum(0, np.float32) for start in block_starts], axis=0)

    mean = summed(vectors, rows) / len(rows)
    counts = summed(bags, sentences)
    rarity = np.log((len(rows) + 1) / counts[counts > 0])

    def block_cosines(start: int) -> np.ndarray:
        with_neighbours = slice(max(start - reach, 0), start + _BLOCK + reach)
        plain = vectors[rows[with_neighbours]].astype(np.float32)
        rare_words = bags[sentences[with_neighbours]][:, counts > 0] * rarity
        cosines = np.hstack([_cosines(view, reach) for view in (plain, plain - mean, rare_words)])
        return cosines[start - with_neighbours.start :][:_BLOCK]

    return _COSINE_SCALE * np.concatenate(list(map(block_cosines, block_starts)))


def _cosines(vectors: Float[np.ndarray, "n width"], reach: int) -> Float[np.ndarray, "n 2*reach"]:
    """Return each vector's cosines with the `reach` before it, then with the `reach` after it, or 0 past the edges."""
    unit = unit_length(vectors)
    cosines = np.zeros((len(vectors), 2 * reach), np.float32)
    for distance in range(1, min(reach + 1, len(vectors))):
        at_distance = np.einsum("nw,nw->n", unit[distance:], unit[:-distance])
        cosines[distance:, distance - 1] = at_distance
        cosines[:-distance, reach + distance - 1] = at_distance
    return cosines


def cohesion_features(
    vectors: Float[np.ndarray, "all width"] | Bags,
    rows: Int[np.ndarray, "n"],
    bags: Bags,
    sentences: Int[np.ndarray, "n"],
    reach: int,
    texts: Sequence[str],
) -> Float[np.ndarray, "n features"]:
    """Return each sentence's `neighbour_features`, then its features from `_in_context`, and last its log length.

    A sentence is set against the part of the text around it, not the whole, so a book's features are like an article's.
    """
    words = np.array([len(text.split()) for text in texts], np.float32)

    def part_features(around: slice) -> np.ndarray:
        neighbours = neighbour_features(vectors, rows[around], bags, sentences[around], reach)
        stretches = _in_context(vectors[rows[around]].astype(np.float32), bags[sentences[around]] > 0, words[around])
        return np.hstack([neighbours, stretches])

    features = _part_by_part(part_features, len(rows), margin=max(_MARGIN, reach))
    length = np.log1p(words) - _USUAL_LOG_LENGTH
    return np.column_stack([features, length]).astype(np.float32)


def _part_by_part(
    compute: Callable[[slice], np.ndarray], count: int, margin: int = _MARGIN
) -> Float[np.ndarray, "n features"]:
    """Cut `count` sentences into parts, and `compute` each part's features with a margin of sentences on each side."""
    features = []
    for part in np.array_split(np.arange(count), math.ceil(count / _PART)):
        around = slice(max(part[0] - margin, 0), part[-1] + 1 + margin)
        features.append(compute(around)[part - around.start])
    return np.concatenate(features)


def _in_context(
    vectors: Float[np.ndarray, "n width"], bags: Bool[np.ndarray, "n bag"], words: Float[np.ndarray, "n"]
) -> Float[np.ndarray, "n 16"]:
    """Return each sentence's `stretch_cosines` in two views, its `word_turnover`, and its cosine with the mean vector.

    The views are the centred vectors and the rare words. A short turn, such as "Yeah.", has little weight in them.
    """
    weights = (words[:, None] + _EXTRA_WORDS) / (words[:, None] + _HALF_WEIGHT_WORDS)
    mean = (weights * vectors).sum(0, keepdims=True) / weights.sum()
    has_word = bags[:, bags.any(0)]
    rare_words = has_word * np.log((len(bags) + 1) / has_word.sum(0)).astype(np.float32)
    across = [_COSINE_SCALE * stretch_cosines(weights * unit_length(view)) for view in (vectors - mean, rare_words)]
    likeness = unit_length(vectors) @ unit_length(mean).T
    return np.hstack([*across, _TURNOVER_SCALE * word_turnover(has_word), _LIKENESS_SCALE * likeness - 1])


def stretch_cosines(vectors: Float[np.ndarray, "n width"]) -> Float[np.ndarray, "n scales"]:
    """Return the cosine between the sums of the k vectors before and the k after each sentence's end.

    There is a column for each k in `COHESION_SCALES`. The last sentence has zeros.
    """
    count = len(vectors)
    products = vectors @ vectors.T
    sums = np.pad(products.cumsum(0, float).cumsum(1), ((1, 0), (1, 0)))

    def dot(first: _Stretch, second: _Stretch) -> np.ndarray:
        """Return the dot product of two stretches' sums, which is the sum of a rectangle of `products`."""
        top, bottom = first
        left, right = second
        return sums[bottom, right] - sums[top, right] - sums[bottom, left] + sums[top, left]

    stop = np.arange(1, count + 1)[:, None]
    scale = np.array(COHESION_SCALES)
    before = (np.maximum(stop - scale, 0), stop)
    after = (stop, np.minimum(stop + scale, count))
    return dot(before, after) / np.sqrt(np.maximum(dot(before, before) * dot(after, after), _LEAST_DIVISOR))


def word_turnover(has_word: Bool[np.ndarray, "n words"]) -> Float[np.ndarray, "n 3"]:
    """Return the fractions of each sentence's words that occur first there, that occur last there, and only there.

    >>> word_turnover(np.array([[True, True], [True, False]]))
    array([[0.5, 0. , 0.5],
           [0. , 1. , 0. ]])
    """
    first = has_word.argmax(0)
    last = len(has_word) - 1 - has_word[::-1].argmax(0)
    recurs = first < last
    counts = [np.bincount(places, minlength=len(has_word)) for places in (first[recurs], last[recurs], first[~recurs])]
    return np.stack(counts, axis=1) / np.maximum(has_word.sum(1, keepdims=True), 1)


def repetition_features(bags: Bags, sentences: Int[np.ndarray, "n"]) -> Float[np.ndarray, "n features"]:
    """Count each sentence's words by the distance to their previous use, and then by the distance to their next.

    A sentence that opens a topic has few words from just before it, and many that come again soon. Rare words count
    most. The document is `bags[sentences]`.
    """

    def part_features(around: slice) -> np.ndarray:
        has_word = bags[sentences[around]] > 0
        counts = np.hstack([previous_uses(has_word), previous_uses(has_word[::-1])[::-1]])
        return np.log1p(_REPETITION_SCALE * counts)

    return _part_by_part(part_features, len(sentences)).astype(np.float32)


def previous_uses(has_word: Bool[np.ndarray, "n words"]) -> Float[np.ndarray, "n ranges"]:
    """Add up the rarities of each sentence's words, from 0 to 1, by the distance to the word's previous use.

    There is a column for each of `REPETITION_DISTANCES`, one for greater distances, and one for words that are new.

    >>> previous_uses(np.array([[True], [False], [True]]))
    array([[0. , 0. , 0. , 0. , 0. , 0. , 0.5],
           [0. , 0. , 0. , 0. , 0. , 0. , 0. ],
           [0. , 0.5, 0. , 0. , 0. , 0. , 0. ]])
    """
    count = len(has_word)
    word, sentence = np.nonzero(has_word.T)  # Of each use, with one word's uses in a row.
    rarity = np.log((count + 1) / has_word.sum(0)[word]) / np.log(count + 1)
    is_new = np.diff(word, prepend=-1) != 0
    by_distance = np.searchsorted(REPETITION_DISTANCES, np.diff(sentence, prepend=0))
    sums = np.zeros((count, len(REPETITION_DISTANCES) + 2))
    np.add.at(sums, (sentence, np.where(is_new, -1, by_distance)), rarity)
    return sums


def opening_features(openings: Float[np.ndarray, "n width"]) -> Float[np.ndarray, "n width"]:
    """Subtract from the vector of each sentence's opening the mean of those around it, and scale it to one length.

    What is left says whether a sentence opens as a new topic does, and little about which text it is from.
    """

    def part_features(around: slice) -> np.ndarray:
        differences = openings[around] - openings[around].mean(0, np.float64)  # Equal vectors then give zeros exactly.
        return content_features(differences)

    return _part_by_part(part_features, len(openings))


def content_features(vectors: Float[np.ndarray, "n width"]) -> Float[np.ndarray, "n width"]:
    """Scale the sentences' vectors to one length, whatever their source."""
    return _CONTENT_NORM * unit_length(vectors.astype(np.float32))


def marker_words(sentence: str, rules: TextRules) -> list[str]:
    """Return a sentence's first two tokens and its last, each marked with its place.

    They hint at a boundary: "However" continues a topic, and "In 1990" may start one.

    >>> marker_words("And then?", TextRules())
    ['^And', '+then', '$?']
    """
    words = sentence.split()
    outer_words = words[:2] + words[2:][-1:]
    tokens = _words(" ".join(outer_words), rules)
    first, second = [*tokens, ""][:2]
    return [f"^{first}", f"+{second}", f"${tokens[-1]}"]


def paragraph_features(document: Document) -> Float[np.ndarray, "units 2"]:
    """Mark whether a paragraph ends with each unit, and whether one goes on. Both are 0 in a text without breaks."""
    count = len(document.units)
    ends = np.isin(np.arange(1, count + 1), document.paragraphs or ())
    return np.stack([ends, ~ends & ends.any()], axis=1, dtype=np.float32)
