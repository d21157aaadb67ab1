"""This file encodes documents as the sequences that a model reads.

A sequence is a run of units that is read apart from the others: a whole document, or one of its sentences. The inputs
of all units are kept in one `Table`, and a sequence is an array of indices into that table.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from rnncore_jax.data.featurizer import Featurizer
from rnncore_jax.data.own_vectors import given_vectors
from rnncore_jax.data.table import Entries, Table
from rnncore_jax.errors import InputError
from rnncore_jax.runtime.shapes import split_like
from segbot_jax.config import InputConfig
from segbot_jax.data.documents import Document
from segbot_jax.data.topic_features import (
    Bags,
    cohesion_features,
    content_features,
    marker_words,
    neighbour_features,
    opening_features,
    paragraph_features,
    repetition_features,
    sentence_vectors,
)


class Corpus(NamedTuple):
    """Holds documents in their encoded form, ready to be batched."""

    documents: Sequence[Document]
    table: Table
    sequences: list[Entries]  # Each unit's index in the table.
    origins: list[tuple[int, int]]  # Each sequence's document, and its first unit there.


def encode_corpus(
    documents: Sequence[Document],
    featurizer: Featurizer,
    config: InputConfig,
    cache: bool = False,
    spans: Sequence[Sequence[tuple[int, int]]] | None = None,
) -> Corpus:
    """Split documents into sequences, and compute the input of each unit.

    With `cache`, a pretrained encoder's vectors are kept on disk. `spans` replaces each document's own `sequences`.
    """
    spans = spans or [document.sequences(config) for document in documents]
    origins = []
    units = []
    for index, (document, document_spans) in enumerate(zip(documents, spans)):
        for start, stop in document_spans:
            origins.append((index, start))
            units.append(document.units[start:stop])

    given = _own_vectors(documents, config)
    if config.level == "topic":
        table, sequences = _encode_sentences(units, featurizer, config, given, cache)
        if config.structure:
            table, sequences = _with_paragraphs(table, sequences, documents)
    else:
        table, sequences = featurizer.encode(units, config.hashes, given=given, fine_tune=config.fine_tune, cache=cache)
    return Corpus(documents, table, sequences, origins)


def _own_vectors(documents: Sequence[Document], config: InputConfig) -> np.ndarray | None:
    """Return the user's vectors of all units [units, width], if the model reads any. Refuse unfit documents."""
    width = config.vector_size if config.own_vectors else 0
    matrices = [given_vectors(document.id, document.vectors, len(document.units), width) for document in documents]
    reads_words = config.learned_size or (config.level == "topic" and config.neighbours)
    if reads_words and (wordless := [document.id for document in documents if not document.has_words]):
        raise InputError(f"{wordless[0]}: the model reads words too; vectors alone need hashes=0 and neighbours=0")
    return np.concatenate([matrix for matrix in matrices if matrix is not None]) if width else None


def _encode_sentences(
    sequences: Sequence[Sequence[str]],
    featurizer: Featurizer,
    config: InputConfig,
    given: np.ndarray | None,
    cache: bool,
) -> tuple[Table, list[np.ndarray]]:
    """Return the table and the sequences for topics, where a unit is a sentence.

    A sentence's vector is the user's `given` one, or a pretrained one, or else its bag of words. With `neighbours`, the
    model's input is not that vector but the features that topic_features.py computes from it.
    """
    numbers: dict[str, int] = {}
    text_indices = np.array([numbers.setdefault(unit, len(numbers)) for sequence in sequences for unit in sequence])
    texts = list(numbers)  # The distinct sentences.
    rules = config.rules

    # The user gives a vector for each unit. Any other vector is computed once for each distinct sentence.
    vector_indices = text_indices if given is None else np.arange(len(text_indices))
    vectors = given
    openings = None
    if vectors is None and featurizer.source is not None:
        vectors, openings = sentence_vectors(featurizer.source, texts, config, cache)
    if not config.neighbours:
        vectors = Bags(texts, rules)[np.arange(len(texts))] if vectors is None else vectors
        return Table(np.zeros((len(vectors), 0), np.int32), vectors), split_like(vector_indices, sequences)

    bags = Bags(texts, rules)
    compared = bags if vectors is None else vectors

    def sequence_features(units: Sequence[str], in_vectors: Entries, in_texts: Entries) -> np.ndarray:
        if config.cohesion:
            parts = [cohesion_features(compared, in_vectors, bags, in_texts, config.neighbours, units)]
        else:
            parts = [neighbour_features(compared, in_vectors, bags, in_texts, config.neighbours)]
        if config.repetition:
            parts.append(repetition_features(bags, in_texts))
        if openings is not None:
            parts.append(opening_features(openings[in_texts]))
        if config.content:
            parts.append(content_features(compared[in_vectors]))
        return np.hstack(parts)

    by_sequence = map(
        sequence_features, sequences, split_like(vector_indices, sequences), split_like(text_indices, sequences)
    )
    features = np.concatenate(list(by_sequence))
    if config.content:
        ids = _marker_ids(texts, featurizer, config)[text_indices]
    else:
        ids = np.zeros((len(features), 0), np.int32)
    return Table(ids, features), split_like(np.arange(len(features)), sequences)


def _marker_ids(
    sentences: Sequence[str], featurizer: Featurizer, config: InputConfig
) -> Int[np.ndarray, "sentences ids"]:
    """Return the embedding ids of each sentence's marker words, side by side."""
    words = [word for sentence in sentences for word in marker_words(sentence, config.rules)]
    return featurizer.vocabulary.encode(words, config.hashes).reshape(len(sentences), -1)


def _with_paragraphs(
    table: Table, sequences: list[Entries], documents: Sequence[Document]
) -> tuple[Table, list[Entries]]:
    """Append the paragraph features to each unit's input.

    Each unit gets an entry of its own in the table, since copies of a sentence may stand in different places.
    """
    indices = np.concatenate(sequences)
    paragraphs = np.concatenate(list(map(paragraph_features, documents)))
    vectors = np.hstack([table.vectors[indices], paragraphs])
    return Table(table.ids[indices], vectors), split_like(np.arange(len(indices)), sequences)
