"""How far to trust a score."""

from collections.abc import Callable, Sequence

import numpy as np
from jaxtyping import Float


def bootstrap_interval(
    counts: Float[np.ndarray, "items sums"], statistic: Callable[[np.ndarray], float], draws: int = 2000
) -> list[float]:
    """The 95% percentile interval of `statistic(counts.sum(0))` when whole items are resampled. Always seeded."""
    rng = np.random.default_rng(0)
    values = [statistic(counts[rng.integers(len(counts), size=len(counts))].sum(0)) for _ in range(draws)]
    return np.percentile(values, [2.5, 97.5]).tolist()


def calibration_error(confidences: Sequence[float], hits: Sequence[bool], bins: int = 10) -> float:
    """The gap between confidence and accuracy, averaged over equal-width bins by their size.

    >>> calibration_error([0.75] * 4, [True, True, False, False])
    0.25
    """
    confidence = np.asarray(confidences, float)
    binned = np.minimum(confidence * bins, bins - 1).astype(int)
    return float(np.abs(np.bincount(binned, confidence - np.asarray(hits, float))).sum() / max(len(confidence), 1))


def spread(scores: Sequence[float]) -> dict[str, float | list[float]]:
    """The members' scores, their mean and their sample deviation."""
    deviation = float(np.std(scores, ddof=1)) if len(scores) > 1 else 0.0
    return {"scores": list(scores), "mean": float(np.mean(scores)), "deviation": deviation}
