"""This file chooses the cuts with the fewest expected errors, given the boundary probabilities.

A place is where a boundary may lie: between two units. Each place may be one error, and so may each of Pk's windows,
which is a run of places.

A model is often sure that the topic changes somewhere in a stretch, but not after which sentence. No threshold finds
that boundary, and one low enough for a long meeting would cut an article to shreds.
"""

import numpy as np
from jaxtyping import Float

from segbot_jax.decoding.granularity import EVEN_ODDS
from segbot_jax.decoding.windows import Ends
from segbot_jax.metrics import window_size

_NEARLY_CERTAIN = 1 - 1e-9  # A cap on probabilities, which keeps log(1 - p) finite.
_NO_CUT = -1  # Stands for the cut before the first.


def least_error(ends: Ends, regularity: float) -> Ends:
    """Choose an end wherever a boundary is likelier than not, and within stretches that probably have a boundary."""
    inner = ends.probability[:-1]
    size = window_size(len(ends.probability), segments=1 + inner.sum())
    chosen = inner >= EVEN_ODDS
    if len(inner) >= size:
        more_than_a_cut_can_lose = size + 1
        errors_saved = 2 * inner - 1  # By a cut, at its own place.
        bonuses = np.where(chosen, more_than_a_cut_can_lose, errors_saved)
        chosen[best_cover(_gains(inner, size, regularity), size, bonuses)] = True
    return ends._replace(chosen=np.append(chosen, True))


def _gains(probability: Float[np.ndarray, "places"], size: int, regularity: float) -> Float[np.ndarray, "windows"]:
    """Return the errors that a cut is expected to save in each window of `size` places.

    If places are independent, a window has a boundary with probability 1 - Π (1 - p). If boundaries keep apart, so
    that no window has two, it is Σ p, up to 1. `regularity` is the weight of the second case.
    """

    def by_window(values: np.ndarray) -> np.ndarray:
        so_far = np.append(0, np.cumsum(values))
        return so_far[size:] - so_far[:-size]

    if_independent = 1 - np.exp(by_window(np.log1p(-np.minimum(probability, _NEARLY_CERTAIN))))
    if_apart = np.minimum(by_window(probability), 1)
    has_boundary = if_independent + regularity * (if_apart - if_independent)
    return 2 * has_boundary - 1


def best_cover(gains: Float[np.ndarray, "windows"], size: int, bonuses: Float[np.ndarray, "places"]) -> list[int]:
    """Return the places at which cuts gain most, by dynamic programming.

    Each cut earns its bonus. Window w holds `size` places from place w on, and earns its gain once if it has any cut.

    >>> best_cover(np.array([-1.0, 2.0, 1.0, -3.0]), size=2, bonuses=np.full(5, -0.1))
    [2]
    """
    places = np.arange(len(bonuses))
    running_gain = np.append(0, np.cumsum(gains))
    gain_before = running_gain[np.maximum(places - size + 1, 0)]  # Of the windows that end before each place.
    gain_through = running_gain[np.minimum(places + 1, len(gains))]  # Of those, and the windows that hold the place.

    # Of the best cuts whose last is at each place: their total, and the cut before the last.
    totals = np.zeros(len(places))
    previous = np.zeros_like(places)
    # Of the best cuts that have no window in common with the place at hand: their total, and the last of them.
    far_total = 0.0
    far_cut = _NO_CUT
    for place in places.tolist():
        first_near = max(place - size + 1, 0)
        if first_near and totals[first_near - 1] > far_total:
            far_total = totals[first_near - 1]
            far_cut = first_near - 1
        after_far = far_total - gain_before[place]
        after_near = totals[first_near:place] - gain_through[first_near:place]
        options = np.append(after_far, after_near)
        best = options.argmax()
        totals[place] = options[best] + gain_through[place] + bonuses[place]
        previous[place] = first_near + best - 1 if best else far_cut

    cuts = []
    cut = int(totals.argmax()) if totals.max() > 0 else _NO_CUT
    while cut != _NO_CUT:
        cuts.append(cut)
        cut = int(previous[cut])
    return cuts[::-1]
