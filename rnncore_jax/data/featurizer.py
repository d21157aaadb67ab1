"""From words to the rows that a model embeds."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from rnncore_jax.data.streamed import word_vectors
from rnncore_jax.data.table import Chunks, Rows, Table
from rnncore_jax.errors import InputError
from rnncore_jax.text.encoder import Encoder
from rnncore_jax.text.shapes import split_like
from rnncore_jax.text.tokens import normalize
from rnncore_jax.text.vectors import WordVectors, read_vectors
from rnncore_jax.text.vocabulary import Vocabulary


class Origin(NamedTuple):
    """Where pretrained vectors come from. The last three are for `Encoder.load`."""

    vectors: str | None
    encoder: str | None
    layers: int
    pooled: bool = False
    prefix: str | None = None

    def load(self) -> WordVectors | Encoder | None:
        if self.vectors:
            return read_vectors(Path(self.vectors))
        return Encoder.load(self.encoder, self.layers, self.pooled, self.prefix) if self.encoder else None


@dataclass(frozen=True, eq=False)
class Featurizer:
    """The part of a model that lives on the host: its vocabulary and its source of pretrained vectors."""

    vocabulary: Vocabulary
    source: WordVectors | Encoder | None = None

    @property
    def width(self) -> int:
        if isinstance(self.source, Encoder):
            return self.source.width
        return 0 if self.source is None else self.source.table.shape[1]

    def encode(
        self,
        sequences: Sequence[Sequence[str]],
        hashes: int,
        *,
        given: Float[np.ndarray, "words width"] | None = None,
        fine_tune: bool = False,
        cache: bool = False,
    ) -> tuple[Table, list[Rows]]:
        """A table, and each sequence as rows of it. `given` holds the user's own vector for every word."""
        seen: dict[str, int] = {}
        flat = np.array([seen.setdefault(word, len(seen)) for sequence in sequences for word in sequence], np.int32)
        words = list(map(normalize, seen))
        ids = self.vocabulary.encode(words, hashes)
        if given is not None:
            table = Table(ids[flat], given)
        elif isinstance(self.source, Encoder):
            plain = [[words[row] for row in rows] for rows in split_like(flat, sequences)]
            if fine_tune:
                chunks = Chunks(self.source, *self.source.chunks(plain))
                table = Table(ids[flat], np.zeros((len(flat), 0), np.float32), chunks)
            else:
                table = Table(ids[flat], word_vectors(self.source, plain, cache))
        else:
            vectors = np.zeros((len(words), 0), np.float32) if self.source is None else self.source.lookup(words)
            return Table(ids, vectors), split_like(flat, sequences)
        return table, split_like(np.arange(len(flat), dtype=np.int32), sequences)


def as_matrix(owner: str, vectors: object) -> Float[np.ndarray, "rows width"]:
    """The user's vectors as float32, if they are one or more rows of finite numbers."""
    try:
        matrix = np.asarray(vectors, np.float32)
    except (TypeError, ValueError) as error:
        raise InputError(f"{owner}: the vectors must be a matrix of numbers ({error})") from error
    if matrix.ndim != 2 or not matrix.size:
        raise InputError(f"{owner}: the vectors must be a matrix with a row per unit, not of shape {matrix.shape}")
    if not np.isfinite(matrix).all():
        raise InputError(f"{owner}: the vectors hold a value that is not finite")
    return matrix


def given_vectors(owner: str, vectors: object, rows: int, width: int) -> Float[np.ndarray, "rows width"] | None:
    """An example's own vectors, if they are what the model takes. `width` is 0 for a model that takes none."""
    if (vectors is None) == bool(width):
        raise InputError(f"{owner}: the model {'needs' if width else 'was not trained on'} vectors of your own")
    if vectors is None:
        return None
    matrix = as_matrix(owner, vectors)
    if matrix.shape != (rows, width):
        raise InputError(f"{owner}: expected vectors of shape {(rows, width)}, not {matrix.shape}")
    return matrix
