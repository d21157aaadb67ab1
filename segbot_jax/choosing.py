"""Choosing cuts from their probabilities: the likeliest set that keeps every segment within the length limits."""

from collections import deque
from numbers import Real

import numpy as np
from jaxtyping import Float
from scipy.special import logit

from rnncore_jax.errors import InputError
from segbot_jax.windows import Ends

_SUREST = 40.0  # Log odds beyond any that a float32 probability below 1 has.
_SLIGHT = 1e-3
_SHORT_SEGMENT = 1e9  # Its cost: more than all the cuts of a document could gain.


def checked_threshold(threshold: float | None) -> float | None:
    if threshold is None:
        return None
    if isinstance(threshold, bool) or not isinstance(threshold, Real) or not 0 <= float(threshold) <= 1:
        raise InputError(f"threshold must be a number from 0 to 1, not {threshold!r:.80}")
    return float(threshold)


def within_limits(ends: Ends, threshold: float, least: int, most: int) -> Ends:
    """A cut gains its log odds less the threshold's. Those already chosen gain something, and the others lose.

    So where the chosen ends keep within the limits, they stay.
    """
    gains = _log_odds(ends.probability) - _log_odds(np.array(threshold))
    gains = np.where(ends.chosen, np.maximum(gains, _SLIGHT), np.minimum(gains, -_SLIGHT))
    chosen = np.zeros_like(ends.chosen)
    chosen[np.array(best_stops(gains, least, most)) - 1] = True
    return ends._replace(chosen=chosen)


def best_stops(gains: Float[np.ndarray, "units"], least: int, most: int) -> list[int]:
    """The stops of the segments whose last units gain most. One is too short only if the length leaves no other way.

    >>> best_stops(np.array([3.0, 1.0, -2.0, 4.0, -1.0, 9.0]), least=2, most=6)
    [2, 4, 6]
    """
    totals, starts = [0.0], [0]  # For each stop: the most that the units before it can gain, and the last start then.
    long_enough, any_length = _BestStart(totals), _BestStart(totals)
    for stop, gain in enumerate(gains.tolist(), 1):
        any_length.add(stop - 1)
        start = any_length.since(stop - most)
        total = totals[start] - _SHORT_SEGMENT
        if stop >= least:
            long_enough.add(stop - least)
            proper = long_enough.since(stop - most)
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
