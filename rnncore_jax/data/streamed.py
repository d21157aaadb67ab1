"""An encoder's vectors for a corpus that is too large to hold. They stay in the cache on disk."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float, Int

from rnncore_jax.text.encoder import Encoder

MOST_BYTES_HELD = 2**29


class StreamedVectors:
    """Indexed by an array of rows, it gives what `encoder.word_vectors(sequences)` would have there."""

    def __init__(self, encoder: Encoder, sequences: Sequence[Sequence[str]]) -> None:
        self._encoder, self._sequences = encoder, sequences
        self._lengths = np.array(list(map(len, sequences)))
        self._starts = self._lengths.cumsum() - self._lengths
        self.shape = (int(self._lengths.sum()), encoder.width)

    def __getitem__(self, rows: Int[np.ndarray, "rows"]) -> Float[np.ndarray, "rows width"]:
        sequence = np.searchsorted(self._starts, rows, "right") - 1
        needed, place = np.unique(sequence, return_inverse=True)
        vectors = self._encoder.word_vectors([self._sequences[index] for index in needed], cache=True)
        starts = self._lengths[needed].cumsum() - self._lengths[needed]
        return vectors[starts[place] + rows - self._starts[sequence]]


def word_vectors(
    encoder: Encoder, sequences: Sequence[Sequence[str]], cache: bool
) -> Float[np.ndarray, "words width"] | StreamedVectors:
    if not cache or 4 * encoder.width * sum(map(len, sequences)) <= MOST_BYTES_HELD:
        return encoder.word_vectors(sequences, cache)
    encoder.cache_word_vectors(sequences)
    return StreamedVectors(encoder, sequences)
