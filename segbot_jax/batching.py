"""From documents to padded batches."""

from bisect import bisect_right
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Int

from rnncore_jax.text.buckets import Epochs, Sizes, padded
from rnncore_jax.text.features import Featurizer, Table, given_vectors, split_like
from rnncore_jax.text.packing import counting, first_places, pack
from segbot_jax.config import Config
from segbot_jax.documents import Document
from segbot_jax.model import Batch
from segbot_jax.topics import bags, neighbour_features, sentence_vectors


class Example(NamedTuple):
    rows: Int[np.ndarray, "units"]  # Of the corpus's table.
    ends: Sequence[int] = ()


class Corpus(NamedTuple):
    """Documents cut into the sequences that a model reads, each as rows of one table."""

    documents: Sequence[Document]
    table: Table
    sequences: list[Int[np.ndarray, "units"]]
    places: list[tuple[int, int]]  # Each sequence's document, and its first unit there.


def encode_corpus(
    documents: Sequence[Document],
    featurizer: Featurizer,
    config: Config,
    cache: bool = False,
    spans: Sequence[Sequence[tuple[int, int]]] | None = None,
) -> Corpus:
    """`spans` replaces each document's own `sequences`."""
    spans = spans or [document.sequences(config) for document in documents]
    places = [(i, start) for i, own in enumerate(spans) for start, _ in own]
    units = [document.units[start:end] for document, own in zip(documents, spans) for start, end in own]
    parts = [(document.id, document.vectors, len(document.units)) for document in documents]
    given = given_vectors(parts, config.vector_size if config.own_vectors else 0)
    if config.level == "edu":
        return Corpus(documents, *featurizer.encode(units, config, given, cache), places)

    return Corpus(documents, *_encode_sentences(units, featurizer, config, given, cache), places)


def _encode_sentences(
    sequences: Sequence[Sequence[str]], featurizer: Featurizer, config: Config, given: np.ndarray | None, cache: bool
) -> tuple[Table, list[np.ndarray]]:
    distinct: dict[str, int] = {}
    sentence = np.array([distinct.setdefault(unit, len(distinct)) for sequence in sequences for unit in sequence])
    vectors = sentence_vectors(featurizer, list(distinct), cache) if given is None else given
    rows = sentence if given is None else np.arange(len(sentence))
    if config.neighbours:
        words, parts = bags(list(distinct)), zip(split_like(rows, sequences), split_like(sentence, sequences))
        vectors = np.concatenate([neighbour_features(vectors[a], words[b], config.neighbours) for a, b in parts])
        rows = np.arange(len(rows))
    return Table(np.zeros((len(vectors), 0), np.int32), vectors), split_like(rows, sequences)


def examples(corpus: Corpus, window: int) -> list[Example]:
    """Training examples. A sequence longer than the window is cut at gold boundaries, as decoding cuts at its own."""
    found = []
    for rows, (document, offset) in zip(corpus.sequences, corpus.places):
        starts = corpus.documents[document].starts
        inner = starts[bisect_right(starts, offset) : bisect_right(starts, offset + len(rows) - 1)]
        cuts = [0, *(start - offset for start in inner), len(rows)]
        first = 0
        while first < len(cuts) - 1:
            last = max(bisect_right(cuts, cuts[first] + window) - 1, first + 1)
            # One segment longer than the window is cut short: the pointer learns to say "not before the last unit".
            part = rows[cuts[first] : cuts[last]][:window]
            found.append(Example(part, [min(cut - cuts[first], window) - 1 for cut in cuts[first + 1 : last + 1]]))
            first = last
    return found


def measure(table: Table, group: Sequence[Example], bucket: Sizes | None = None) -> Sizes:
    """The sizes that a group needs, in lines as long as its bucket's longest example, or else its own."""
    lengths, counts = [len(one.rows) for one in group], [len(one.ends) for one in group]
    length, segments = (bucket["length"], bucket["segments"]) if bucket else (max(lengths), max(counts))
    return {
        "rows": len(group),
        "length": length,
        "segments": segments,
        "unit rows": first_places(lengths, length)[1],
        "segment rows": first_places(counts, segments)[1],
        "pair rows": sum(len(one.rows) - end - 1 for one in group for end in (-1, *one.ends)[: len(one.ends)]),
        **table.measure([one.rows for one in group]),
    }


def collate(table: Table, group: Sequence[Example], sizes: Sizes) -> Batch:
    tokens, indices = table.gather([one.rows for one in group], sizes)
    lengths, counts = [len(one.rows) for one in group], [len(one.ends) for one in group]
    ends, real = padded([one.ends for one in group], sizes["rows"], sizes["segments"])
    units = pack(lengths, sizes["length"], sizes["unit rows"], sizes["rows"])
    segments = pack(counts, sizes["segments"], sizes["segment rows"], sizes["rows"])
    row, number = np.nonzero(real)
    start = np.where(number > 0, ends[row, number - 1] + 1, 0)
    segment, offset = counting(np.take(lengths, row) - start)
    pairs = np.zeros((sizes["pair rows"], 2), np.int32)
    pairs[: len(segment)] = np.stack([(segments.first[row] + number)[segment], start[segment] + offset], axis=1)
    arrays: Any = (*padded(indices, sizes["rows"], sizes["length"]), np.where(real, ends, -1), units, segments, pairs)
    return Batch(tokens, *arrays)


def epochs(corpus: Corpus, config: Config) -> Epochs[Example, Batch]:
    found = examples(corpus, config.window)
    lengths = [len(example.rows) for example in found]
    return Epochs(found, lengths, partial(measure, corpus.table), partial(collate, corpus.table), config)
