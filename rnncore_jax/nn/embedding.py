"""Vectors for the distinct tokens of a batch: learned, frozen, or both side by side."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from rnncore_jax.config import Settings
from rnncore_jax.errors import InputError
from rnncore_jax.nn.bert import Bert, word_vectors
from rnncore_jax.nn.dropout import Dropout, drop
from rnncore_jax.nn.noise import initial, noise

UNKNOWN = 0  # The id of every word outside the vocabulary.


class Pieces(NamedTuple):
    """The input of an encoder that is being fine-tuned, and where each token's first and last piece lie in it."""

    vectors: Float[Array, "chunks time width"]
    mask: Bool[Array, "chunks time"]
    slots: Int[Array, "distinct 2"]


class Tokens(NamedTuple):
    """The distinct tokens of a batch. Frozen vectors are data, so an ensemble holds them once."""

    ids: Int[Array, "distinct features"]  # The word's id, then those of its hashed affixes and shape.
    vectors: Float[Array, "distinct width"]
    pieces: Pieces | None = None


class Lookup(NamedTuple):
    """The sequences `rows[indices]`, left unexpanded so that a product with them costs one row per distinct token."""

    rows: Float[Array, "distinct features"]
    indices: Int[Array, "batch time"]


class Embedding(struct.PyTreeNode):
    table: Float[Array, "ids size"] | None
    offsets: Float[Array, "words width"] | None  # What training has added to pretrained word vectors.
    encoder: Bert | None = None


def init_embedding(key: PRNGKeyArray, config: Settings) -> Embedding:
    rows = config.vocabulary_size + config.hashes
    return Embedding(
        table=initial(key, "table", (rows, config.embedding_size), fan=32) if config.learned_size else None,
        offsets=jnp.zeros((config.vocabulary_size, config.vector_size)) if config.train_vectors else None,
    )


def check_ids(tokens: Tokens, config: Settings) -> None:
    """Raise on an id out of range, in a batch that is still on the host. Compiled code cannot raise."""
    rows = config.vocabulary_size + config.hashes
    if isinstance(tokens.ids, np.ndarray) and ((tokens.ids < 0) | (tokens.ids >= rows)).any():
        raise InputError(f"the batch has ids outside 0 to {rows - 1}; use the config that prepare returned with it")


def embed(
    embedding: Embedding, tokens: Tokens, config: Settings, dropout: Dropout | None = None
) -> Float[Array, "distinct features"]:
    """[pretrained vector || sum of the learned vectors of the token's ids]. An id out of range gives NaN.

    Dropout acts on distinct tokens, so a word has one mask throughout a batch.
    """
    vectors = tokens.vectors
    if embedding.encoder is not None and tokens.pieces is not None:
        pieces, mask, slots = tokens.pieces
        states = word_vectors(embedding.encoder, pieces.astype(config.precision), mask, dropout)
        vectors = states.reshape(-1, states.shape[-1])[slots].mean(1)
    if embedding.offsets is not None:
        words = tokens.ids[:, 0]
        vectors = vectors + jnp.take(embedding.offsets, words, axis=0) * (words != UNKNOWN)[:, None]
    parts = [vectors.astype(config.precision)]
    if embedding.table is not None:
        ids = tokens.ids
        if dropout is not None and config.word_dropout:
            known = noise(dropout.key, "words", ids.shape[:1]) >= config.word_dropout
            ids = ids.at[:, 0].set(jnp.where(known, ids[:, 0], UNKNOWN))
        parts.append(jnp.take(embedding.table, ids, axis=0).sum(1))
    return drop(jnp.concatenate(parts, axis=-1), dropout, "embedding")
