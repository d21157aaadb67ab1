"""Which members share a vmapped step. Groups have one size, so that they share one compiled program."""

import math
from collections.abc import Sequence

import jax
import numpy as np

from rnncore_jax.model.config import Settings


def usual_group_size(config: Settings, devices: Sequence[jax.Device] | None = None) -> int:
    """An accelerator has the width for all members. A CPU's caches hold one, so there each device takes one."""
    if config.group_size:
        return min(config.group_size, config.members)
    if jax.default_backend() == "cpu":
        return math.gcd(config.members, len(devices or jax.devices()))
    return config.members


def halved(size: int, ways: int) -> int:
    """Half as many members, or a few more, so that they still split `ways` ways.

    >>> halved(20, ways=4), halved(4, ways=4)
    (12, 4)
    """
    return ways * math.ceil(size / ways / 2)


def shrunk(size: int, active: int, ways: int) -> int:
    """Each new size is compiled anew, so a group shrinks only once half of it would stand empty.

    >>> shrunk(32, active=17, ways=1), shrunk(32, active=5, ways=1)
    (32, 8)
    """
    while active <= halved(size, ways) < size:
        size = halved(size, ways)
    return size


def in_groups_of(size: int, members: Sequence[int]) -> list[list[int]]:
    """The last group is filled up with repeats.

    >>> in_groups_of(2, [0, 3, 4])
    [[0, 3], [4, 4]]
    """
    return [np.resize(members[first : first + size], size).tolist() for first in range(0, len(members), size)]
