"""Length buckets: each has one batch shape, and so one compiled program."""

from collections.abc import Sequence

import numpy as np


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
