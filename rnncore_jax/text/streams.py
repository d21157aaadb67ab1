"""Reading a stream a group at a time."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from rnncore_jax.errors import InputError

Item = TypeVar("Item")


def in_groups(items: Iterable[Item], size: Callable[[Item], int], budget: int) -> Iterator[list[Item]]:
    """Consecutive items until their sizes reach the budget. Those before a bad item still come out.

    >>> list(in_groups(["ab", "c", "d"], len, 4))
    [['ab', 'c'], ['d']]
    """
    group: list[Item] = []
    total = 0
    try:
        for item in items:
            total += size(item) + 1
            group.append(item)
            if total >= budget:
                yield group
                group, total = [], 0
    except InputError:
        if group:
            yield group
        raise
    if group:
        yield group
