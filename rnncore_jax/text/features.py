"""From words to the rows that a model embeds."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from jaxtyping import Float, Int

from rnncore_jax.config import Settings
from rnncore_jax.errors import InputError
from rnncore_jax.nn.embedding import Pieces, Tokens
from rnncore_jax.text.buckets import Sizes
from rnncore_jax.text.encoder import Encoder
from rnncore_jax.text.tokens import normalize
from rnncore_jax.text.vectors import WordVectors, read_vectors
from rnncore_jax.text.vocabulary import Vocabulary


@dataclass(frozen=True, eq=False)
class Table:
    """A corpus's tokens: a row per distinct word, or per occurrence where vectors depend on context."""

    ids: Int[np.ndarray, "rows features"]
    vectors: Float[np.ndarray, "rows width"]
    tuned: tuple[Encoder, list[list[int]], Int[np.ndarray, "rows 3"]] | None = None  # See `Encoder.chunks`.

    def measure(self, sequences: Sequence[np.ndarray], at_least: int = 1) -> Sizes:
        rows = np.unique(np.concatenate(sequences))
        sizes = {"distinct": max(len(rows), at_least)}
        if self.tuned is None:
            return sizes
        _, chunks, slots = self.tuned
        used = np.unique(slots[rows, 0])
        return sizes | {"chunks": len(used), "pieces": max(len(chunks[chunk]) for chunk in used)}

    def gather(self, sequences: Sequence[np.ndarray], sizes: Sizes) -> tuple[Tokens, list[np.ndarray]]:
        """The distinct tokens of some sequences of rows, and each sequence as indices into them."""
        used, index = np.unique(np.concatenate(sequences), return_inverse=True)
        rows = np.resize(used, sizes["distinct"])
        pieces: Any = None
        if self.tuned is not None:
            encoder, chunks, slots = self.tuned
            chosen, chunk = np.unique(slots[rows, 0], return_inverse=True)
            vectors, mask = encoder.inputs([chunks[i] for i in chosen], sizes["chunks"], sizes["pieces"])
            pieces = Pieces(vectors, mask, (chunk[:, None] * mask.shape[1] + slots[rows, 1:]).astype(np.int32))  # type: ignore[arg-type]
        return Tokens(self.ids[rows], self.vectors[rows], pieces), split_like(index, sequences)  # type: ignore[arg-type]


def split_like(flat: np.ndarray, sequences: Sequence[Any]) -> list[np.ndarray]:
    ends = np.cumsum([len(sequence) for sequence in sequences]).tolist()
    return [flat[start:end] for start, end in zip([0, *ends], ends)]


@dataclass(frozen=True, eq=False)
class Featurizer:
    """The part of a model that lives on the host: its vocabulary and its source of pretrained vectors."""

    vocabulary: Vocabulary
    source: WordVectors | Encoder | None = None

    @classmethod
    def build(cls, sequences: Sequence[Sequence[str]], config: Settings) -> Self:
        source: WordVectors | Encoder | None = None
        if config.vectors:
            source = read_vectors(Path(config.vectors))
        elif config.encoder:
            source = Encoder.load(config.encoder, config.encoder_layers)
        return cls(Vocabulary.of(sequences), source)

    @property
    def width(self) -> int:
        return 0 if self.source is None else self.source.table.shape[1]

    def encode(
        self,
        sequences: Sequence[Sequence[str]],
        config: Settings,
        given: Float[np.ndarray, "words width"] | None = None,
        cache: bool = False,
    ) -> tuple[Table, list[np.ndarray]]:
        """A table, and each sequence as rows of it. `given` holds the user's own vector for every word."""
        seen: dict[str, int] = {}
        flat = np.array([seen.setdefault(word, len(seen)) for sequence in sequences for word in sequence], np.int32)
        words = list(map(normalize, seen))
        ids = self.vocabulary.encode(words, config.hashes)
        if given is not None:
            table = Table(ids[flat], given)
        elif isinstance(self.source, Encoder):
            plain = [[words[row] for row in rows] for rows in split_like(flat, sequences)]
            if config.fine_tune:
                table = Table(
                    ids[flat], np.zeros((len(flat), 0), np.float32), (self.source, *self.source.chunks(plain))
                )
            else:
                table = Table(ids[flat], self.source.word_vectors(plain, cache))
        else:
            vectors = np.zeros((len(words), 0), np.float32) if self.source is None else self.source.lookup(words)
            return Table(ids, vectors), split_like(flat, sequences)
        return table, split_like(np.arange(len(flat), dtype=np.int32), sequences)


def given_vectors(parts: Sequence[tuple[str, Any, int]], width: int) -> Float[np.ndarray, "rows width"] | None:
    """The user's vectors end to end, from (owner, vectors, rows expected). `width` is 0 for a model that takes none."""
    arrays = []
    for owner, vectors, rows in parts:
        if (vectors is None) == bool(width):
            raise InputError(f"{owner}: the model {'needs' if width else 'was not trained on'} vectors of your own")
        if vectors is not None:
            arrays.append(np.asarray(vectors, np.float32))
            if arrays[-1].shape != (rows, width):
                raise InputError(f"{owner}: expected vectors of shape {(rows, width)}, not {arrays[-1].shape}")
            if not np.isfinite(arrays[-1]).all():
                raise InputError(f"{owner}: the vectors hold a value that is not finite")
    return np.concatenate(arrays) if arrays else None
