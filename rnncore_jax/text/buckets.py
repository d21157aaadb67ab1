"""Batches of a few fixed shapes, because each new shape is compiled anew."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Generic, TypeVar

import numpy as np
from jaxtyping import Bool, Int

from rnncore_jax.config import Settings

Example = TypeVar("Example")
Batch = TypeVar("Batch")
Sizes = dict[str, int]


def padded(
    sequences: Sequence[Sequence[int] | np.ndarray], rows: int, length: int
) -> tuple[Int[np.ndarray, "rows length"], Bool[np.ndarray, "rows length"]]:
    """The sequences in a block of zeros, and where they lie in it."""
    mask = np.arange(length) < np.array([*map(len, sequences), *[0] * (rows - len(sequences))])[:, None]
    block = np.zeros(mask.shape, np.int32)
    block[mask] = np.concatenate(sequences)
    return block, mask


def round_up(size: int, fine: bool = False) -> int:
    """The next power of two; with `fine`, three quarters of it where that is enough.

    >>> round_up(33), round_up(33, fine=True)
    (64, 48)
    """
    power = 1 << max(size - 1, 0).bit_length()
    return power * 3 // 4 if fine and size <= power * 3 // 4 else power


def fixed_batches(
    lengths: Sequence[int], budget: int, measure: Callable[[list[int]], Sizes] = lambda _: {}, shortest: int = 32
) -> Iterator[tuple[list[int], Sizes]]:
    """Indices and sizes for prediction: batches of about `budget` units, in rounded shapes that later calls meet again.

    Sizes are `rows`, `length`, and whatever `measure` gives. Only a large job repays compiling the finer shapes.
    The longest sequences go first, and shorter ones fill up their batch, so only the last batch has empty rows.
    """
    fine, shapes = sum(lengths) > 8 * budget, defaultdict(list)
    order, taken = np.argsort(np.negative(lengths), kind="stable").tolist(), 0
    while left := len(order) - taken:
        length = max(lengths[order[taken]], shortest // 2 if fine else shortest)
        length = round_up(length, fine or length > 512)
        rows = max(1, budget // length)
        if (rows, length) not in shapes:
            rows = min(rows, 1 if left == 1 else 8 if left <= 8 else rows)
        shapes[rows, length].append(order[taken : taken + rows])
        taken += min(rows, left)
    for (rows, length), batches in shapes.items():
        sizes = {name: round_up(size, fine) for name, size in _largest(map(measure, batches)).items()}
        yield from ((batch, sizes | {"rows": rows, "length": length}) for batch in batches)


def _largest(needs: Iterable[Sizes]) -> Sizes:
    first, *others = needs
    return {name: max(need[name] for need in (first, *others)) for name in first}


def bucket_edges(lengths: Sequence[int], buckets: int) -> list[int]:
    """The longest length in each of at most `buckets` buckets, chosen to give the least padding.

    >>> bucket_edges([3, 4, 4, 5, 30, 32], 2)
    [5, 32]
    """
    edges, counts = np.unique(lengths, return_counts=True)
    upto = np.cumsum(counts)
    cost, chosen = (edges * upto).astype(float), [[edge] for edge in edges.tolist()]
    for _ in range(min(buckets, len(edges)) - 1):
        options = [cost[: i + 1] + edge * (upto[i] - upto[: i + 1]) for i, edge in enumerate(edges)]
        chosen = [[*chosen[option.argmin()], int(edge)] for option, edge in zip(options, edges)]
        cost = np.array([option.min() for option in options])
    return sorted(set(chosen[-1]))


class Epochs(Generic[Example, Batch]):
    """Shuffled training batches with one shape per length bucket.

    `measure` gives the sizes that some examples need together, given their bucket's if known. `collate` pads them.
    A bucket's sizes come from a few trial shuffles; the rare batch that needs more is split, and never compiled anew.
    An epoch depends only on the seed and its number, which makes a resumed run exact.
    """

    def __init__(
        self,
        examples: Sequence[Example],
        lengths: Sequence[int],
        measure: Callable[[Sequence[Example], Sizes | None], Sizes],
        collate: Callable[[Sequence[Example], Sizes], Batch],
        config: Settings,
    ) -> None:
        self._examples, self._measure, self._collate = examples, measure, collate
        self._batch_size, self._seed = config.batch_size, config.data_seed
        bucket = np.searchsorted(bucket_edges(lengths, config.buckets), lengths)
        self._buckets = [np.flatnonzero(bucket == index) for index in range(bucket.max() + 1)]
        self._sizes = []
        for members in self._buckets:
            trials = [group for trial in range(3) for group in self._deal(members, np.random.default_rng(trial))]
            whole = measure([examples[index] for index in members.tolist()], None)
            self._sizes.append(_largest(measure(group, whole) for group in trials))

    def _deal(self, members: np.ndarray, rng: np.random.Generator) -> list[list[Example]]:
        groups = np.array_split(rng.permutation(members), -(-len(members) // self._batch_size))
        return [[self._examples[index] for index in group] for group in groups]

    def _fitting(self, group: list[Example], sizes: Sizes) -> list[list[Example]]:
        if len(group) == 1 or all(need <= sizes[name] for name, need in self._measure(group, sizes).items()):
            return [group]
        return self._fitting(group[::2], sizes) + self._fitting(group[1::2], sizes)

    def plan(self, epoch: int) -> list[tuple[list[Example], Sizes]]:
        """The examples and sizes of each step."""
        rng = np.random.default_rng([self._seed, epoch])
        steps = [
            (part, sizes)
            for members, sizes in zip(self._buckets, self._sizes)
            for group in self._deal(members, rng)
            for part in self._fitting(group, sizes)
        ]
        return [steps[index] for index in rng.permutation(len(steps))]

    def batch(self, examples: Sequence[Example], sizes: Sizes, shards: int = 1) -> Batch:
        """One step's arrays, with empty rows added until they divide among `shards` devices."""
        rows = {name: -(-size // shards) * shards for name, size in sizes.items() if name.endswith("rows")}
        return self._collate(examples, sizes | rows)
