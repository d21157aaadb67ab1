"""How a model with `greedy_limits` keeps within bounds on the length of a segment."""

from itertools import pairwise
from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Int

from rnncore_jax.nn.arrays import AnyArray
from segbot_jax.candidates import Candidates


class Limits(NamedTuple):
    """The bounds, and where each row lies in the sequence that it is a window of."""

    least: Int[AnyArray, ""]
    most: Int[AnyArray, ""]
    carried: Int[AnyArray, "batch"]  # Units of the first segment that lie before the window.
    beyond: Int[AnyArray, "batch"]  # Units after the window.


def divisible(units: AnyArray | int, least: AnyArray | int, most: AnyArray | int) -> AnyArray | bool:
    """Whether so many units can be cut into segments whose lengths all lie within the bounds."""
    return -(-units // most) * least <= units


def allowed_ends(limits: Limits, candidates: Candidates) -> Bool[Array, "batch units"]:
    """The ends that keep this segment, and all later ones, within the limits. Failing that, one segment is short."""
    least, most, carried, beyond = limits
    position, count = jnp.arange(candidates.units), candidates.row_length[:, None]
    opening = jnp.where(candidates.start == 0, -carried, candidates.start)[:, None]
    length, total = position + 1 - opening, count + beyond[:, None] - opening
    possible, rest_fits = divisible(total, least, most), divisible(total - length, least, most)
    fits = jnp.where(possible, (length >= least) & rest_fits, (length >= least) | rest_fits) & (length <= most)
    # The last unit of a window stands for every end from there on.
    longest = jnp.where(possible, jnp.minimum(most, total - (-(-total // most) - 1) * least), most)
    return candidates.mask & jnp.where((position == count - 1) & (beyond[:, None] > 0), length <= longest, fits)


def joined(spans: list[tuple[int, int]], least: int, most: int) -> list[tuple[int, int]]:
    """Join neighbouring sentences wherever a cut between them would force a segment under the minimum."""
    total, cuts = spans[-1][1], [0]
    for _, stop in spans:
        before, after = divisible(stop - cuts[-1], least, most), divisible(total - stop, least, most)
        if stop == total or (before and (after or not divisible(total - cuts[-1], least, most))):
            cuts.append(stop)
    return list(pairwise(cuts))
