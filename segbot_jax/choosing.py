"""Choosing cuts from their probabilities: a number of them, or the likeliest set that keeps within length limits."""

from collections import deque

import numpy as np
from jaxtyping import Float, Int
from scipy.special import logit

from rnncore_jax.errors import InputError
from segbot_jax.windows import Ends

_SUREST = 40.0  # Log odds beyond any that a float32 probability below 1 has.
_SLIGHT = 1e-3
_SHORT_SEGMENT = 1e9  # Its cost: more than all the cuts of a document could gain.


def likeliest(ends: Ends, count: int) -> Ends:
    """So many segments, cut where a boundary is likeliest. Of equally likely places, it takes evenly spread ones."""
    inner, cuts = ends.probability[:-1], count - 1
    if cuts > len(inner):
        raise InputError(f"count is {count}, but a text has only {len(ends.probability)} units to make segments of")
    least_taken = np.sort(inner)[-cuts] if cuts else np.inf
    chosen, tied = inner > least_taken, np.flatnonzero(inner == least_taken)
    missing = cuts - chosen.sum()
    chosen[tied[np.arange(1, missing + 1) * len(tied) // (missing + 1)]] = True
    return ends._replace(chosen=np.append(chosen, True))


def within_limits(ends: Ends, threshold: float, least: int, earliest: Int[np.ndarray, "units"]) -> Ends:
    """A cut gains its log odds less the threshold's. Those already chosen gain something, and the others lose.

    So where the chosen ends keep within the limits, they stay.
    """
    gains = _log_odds(ends.probability) - _log_odds(np.array(threshold))
    gains = np.where(ends.chosen, np.maximum(gains, _SLIGHT), np.minimum(gains, -_SLIGHT))
    chosen = np.zeros_like(ends.chosen)
    chosen[np.array(best_stops(gains, least, earliest)) - 1] = True
    return ends._replace(chosen=chosen)


def best_stops(gains: Float[np.ndarray, "units"], least: int, earliest: Int[np.ndarray, "units"]) -> list[int]:
    """The stops of the segments whose last units gain most. One is too short only if the length leaves no other way.

    `earliest` has for each unit the first at which a segment that it ends may start. It never falls.

    >>> best_stops(np.array([3.0, 1.0, -2.0, 4.0, -1.0, 9.0]), least=2, earliest=np.zeros(6, int))
    [2, 4, 6]
    """
    totals, starts = [0.0], [0]  # For each stop: the most that the units before it can gain, and the last start then.
    long_enough, any_length = _BestStart(totals), _BestStart(totals)
    for stop, (gain, first) in enumerate(zip(gains.tolist(), earliest.tolist()), 1):
        any_length.add(stop - 1)
        start = any_length.since(first)
        total = totals[start] - _SHORT_SEGMENT
        if stop - least >= max(first, 0):
            long_enough.add(stop - least)
            proper = long_enough.since(first)
            total, start = max((total, start), (totals[proper], proper))
        totals.append(total + gain)
        starts.append(start)
    stops = [len(gains)]
    while starts[stops[-1]]:
        stops.append(starts[stops[-1]])
    return stops[::-1]


class _BestStart:
    """The start with the greatest total in a range that only moves forward."""

    def __init__(self, totals: list[float]) -> None:
        self._totals, self._falling = totals, deque[int]()

    def add(self, start: int) -> None:
        while self._falling and self._totals[self._falling[-1]] <= self._totals[start]:
            self._falling.pop()
        self._falling.append(start)

    def since(self, earliest: int) -> int:
        while self._falling[0] < earliest:
            self._falling.popleft()
        return self._falling[0]


def _log_odds(probability: np.ndarray) -> np.ndarray:
    return np.clip(logit(probability.astype(float)), -_SUREST, _SUREST)
