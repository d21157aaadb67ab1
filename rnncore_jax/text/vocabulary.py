"""Word ids, and hashed ids for a word's affixes and shape."""

import zlib
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import groupby
from typing import Self

import numpy as np
from jaxtyping import Int

from rnncore_jax.nn.embedding import UNKNOWN
from rnncore_jax.text.tokens import normalize


@dataclass(frozen=True)
class Vocabulary:
    """`words[i]` has id i. A word is looked up as written, then in lower case."""

    words: tuple[str, ...] = ("<unk>",)

    @classmethod
    def of(cls, sequences: Iterable[Sequence[str]], most: int | None = None) -> Self:
        """The words of a corpus in lower case, commonest first."""
        counts = Counter(word for sequence in sequences for word in sequence)
        lowered = dict.fromkeys(normalize(word).lower() for word, _ in counts.most_common())
        return cls(("<unk>", *[word for word in lowered if word != "<unk>"][:most]))

    @cached_property
    def _ids(self) -> dict[str, int]:
        return {word: index for index, word in reversed(list(enumerate(self.words)))}

    def find(self, word: str) -> int:
        """The id of a normalised word."""
        return self._ids.get(word, self._ids.get(word.lower(), UNKNOWN))

    def encode(self, words: Sequence[str], hashes: int) -> Int[np.ndarray, "words features"]:
        """Each word's id. With `hashes`, five more ids in that many rows after the vocabulary's."""
        ids = np.array([self.find(word) for word in words], np.int32).reshape(-1, 1)
        if not hashes:
            return ids
        hashed = np.array([_features(word) for word in words], np.int64).reshape(-1, 5) % hashes
        return np.hstack([ids, hashed.astype(np.int32) + len(self.words)])


@lru_cache(maxsize=2**16)
def _features(word: str) -> tuple[int, ...]:
    """Saved models depend on these exact strings and on CRC-32."""
    lower = word.lower()
    classes = ("X" if c.isupper() else "x" if c.isalpha() else "9" if c.isdigit() else c for c in word[:32])
    shape = "".join(kind for kind, _ in groupby(classes))[:6]
    features = (f"p{lower[:3]}", f"1{lower[-1:]}", f"2{lower[-2:]}", f"3{lower[-3:]}", f"s{shape}")
    return tuple(zlib.crc32(feature.encode()) for feature in features)
