"""A corpus as a twin takes it: numbered tokens, neither padded nor packed. The twin batches them itself."""

from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple, TypedDict

import numpy as np
from jaxtyping import Bool, Float, Int


class Table(NamedTuple):
    ids: Int[np.ndarray, "rows features"]
    vectors: Float[np.ndarray, "rows width"]


class Asked(TypedDict):
    texts: list[list[int]]  # The question, then each choice.
    answers: list[int]
    evidence: list[list[float]]


class Example(TypedDict, total=False):
    units: list[int]  # A sentence or a story, as rows of the table.
    ends: list[int]  # Of the gold segments, or of the story's sentences.
    document: int  # SegBot's: where it comes from,
    offset: int  # and its first unit there.
    questions: list[Asked]  # AMRNN's.


class Corpus(NamedTuple):
    table: Table
    examples: list[Example]


def in_steps(examples: Sequence[Example], steps: int, rng: np.random.Generator) -> list[list[Example]]:
    """An epoch in which every step is a length bucket of its own. No other buckets leave less padding."""
    by_length = sorted(rng.permutation(len(examples)), key=lambda i: len(examples[i]["units"]))
    groups = np.array_split(by_length, min(steps, len(examples)))
    return [[examples[i] for i in groups[step]] for step in rng.permutation(len(groups))]


def within_budget(examples: Sequence[Example], units: int) -> list[list[Example]]:
    """Groups of like length for prediction, each of at most so many units once it is padded."""
    waiting, groups = sorted(examples, key=lambda one: -len(one["units"])), []
    while waiting:
        rows = max(1, units // len(waiting[0]["units"]))
        groups.append(waiting[:rows])
        del waiting[:rows]
    return groups


def padded(lists: Sequence[Sequence[int]]) -> tuple[Int[np.ndarray, "rows length"], Bool[np.ndarray, "rows length"]]:
    """The lists in a block of zeros, and where they lie in it."""
    lengths = np.array(list(map(len, lists)))
    mask = np.arange(lengths.max()) < lengths[:, None]
    block = np.zeros(mask.shape, np.int64)
    block[mask] = np.fromiter(chain.from_iterable(lists), np.int64)
    return block, mask


def distinct_tokens(table: Table, *blocks: np.ndarray) -> tuple[dict[str, np.ndarray], list[np.ndarray]]:
    """The rows of the table that the blocks use, and each block as indices into those."""
    used, indices = np.unique(np.concatenate([block.ravel() for block in blocks]), return_inverse=True)
    parts = np.split(indices, np.cumsum([block.size for block in blocks[:-1]], dtype=int))
    tokens = {"ids": table.ids[used], "vectors": table.vectors[used]}
    return tokens, [part.reshape(block.shape) for part, block in zip(parts, blocks)]
