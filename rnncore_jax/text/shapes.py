"""Ragged sequences as arrays of a few fixed shapes, because each new shape is compiled anew."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence, Sized

import numpy as np
from jaxtyping import Bool, Int

Sizes = dict[str, int]  # The lengths of a batch's axes, by name.


def end_to_end(sequences: Sequence[Sequence[int] | np.ndarray]) -> Int[np.ndarray, "elements"]:
    return np.concatenate(sequences) if sequences else np.zeros(0, np.int32)


def split_like(flat: np.ndarray, sequences: Sequence[Sized]) -> list[np.ndarray]:
    """The inverse of `end_to_end`."""
    ends = np.cumsum([len(sequence) for sequence in sequences]).tolist()
    return [flat[start:end] for start, end in zip([0, *ends], ends)]


def padded(
    sequences: Sequence[Sequence[int] | np.ndarray], rows: int, length: int
) -> tuple[Int[np.ndarray, "rows length"], Bool[np.ndarray, "rows length"]]:
    """The sequences in a block of zeros, and where they lie in it."""
    mask = np.arange(length) < np.array([*map(len, sequences), *[0] * (rows - len(sequences))])[:, None]
    block = np.zeros(mask.shape, np.int32)
    block[mask] = end_to_end(sequences)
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
        sizes = {name: round_up(size, fine) for name, size in largest(map(measure, batches)).items()}
        yield from ((batch, sizes | {"rows": rows, "length": length}) for batch in batches)


def snug_batches(lengths: Sequence[int], budget: int) -> Iterator[tuple[list[int], Sizes]]:
    """`fixed_batches` for a job so large that padding costs more than compiling: four lengths to each doubling.

    >>> list(snug_batches([3, 19, 9, 18], budget=40))
    [([1, 3], {'rows': 2, 'length': 20}), ([2, 0], {'rows': 4, 'length': 10})]
    """
    order, taken = np.argsort(np.negative(lengths), kind="stable").tolist(), 0
    while taken < len(order):
        longest = lengths[order[taken]]
        step = max(1, round_up(longest) // 8)
        length = longest + -longest % step
        rows = max(1, budget // length)
        yield order[taken : taken + rows], {"rows": rows, "length": length}
        taken += rows


def largest(needs: Iterable[Sizes]) -> Sizes:
    """The sizes that meet every need."""
    first, *others = needs
    return {name: max(need[name] for need in (first, *others)) for name in first}
