"""Packing ragged sequences into a few full lines, so that a recurrence spends next to nothing on padding."""

from bisect import bisect_right
from collections.abc import Sequence
from typing import Any

import numpy as np

from rnncore_jax.nn.lines import Lines


def first_places(lengths: Sequence[int], longest: int) -> tuple[list[int], int]:
    """Where each sequence starts in lines of `longest + 1` places laid end to end, and how many lines that takes.

    A gap of one place comes before every sequence. Each line takes the longest sequence that fits, until none does.

    >>> first_places([1, 4, 2], longest=4)
    ([9, 1, 6], 2)
    """
    waiting = sorted((length + 1, index) for index, length in enumerate(lengths))
    firsts, lines, room = [0] * len(lengths), 0, 0
    while waiting:
        if room < waiting[0][0]:
            lines, room = lines + 1, longest + 1
        size, index = waiting.pop(bisect_right(waiting, (room, len(lengths))) - 1)
        firsts[index] = lines * (longest + 1) - room + 1
        room -= size
    return firsts, lines


def counting(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Every (i, j) with j < counts[i], as two arrays."""
    i = np.repeat(np.arange(len(counts)), counts)
    return i, np.arange(len(i)) - (np.cumsum(counts) - counts)[i]


def pack(lengths: Sequence[int], longest: int, lines: int, rows: int) -> Lines:
    """The layout of sequences of these lengths, padded to `lines` lines and `rows` sequences."""
    first = np.zeros(rows, np.int32)
    first[: len(lengths)] = first_places(lengths, longest)[0]
    row, offset = counting(np.add(lengths, 1))
    grids: Any = np.full((2, lines * (longest + 1)), [[0], [-1]], np.int32)
    grids[:, first[row] + offset - 1] = row, offset - 1
    return Lines(*grids.reshape(2, lines, -1), first)  # type: ignore[call-arg]
