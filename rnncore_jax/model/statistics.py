"""How far to trust a score."""

from collections.abc import Callable, Sequence
from typing import NotRequired, TypedDict

import numpy as np
from jaxtyping import Float


class Spread(TypedDict):
    scores: list[float | None]  # By member. None for one that diverged.
    mean: float
    deviation: float


class Scores(TypedDict):
    """What both models report, beside their own scores. Predictions from elsewhere have no members or calibration."""

    metric: str  # The name of the headline score.
    interval: list[float]
    baselines: dict[str, float]
    members: NotRequired[Spread]
    calibration_error: NotRequired[float]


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


def spread(scores: Sequence[float | None]) -> Spread:
    """The members' scores, their mean and their sample deviation."""
    known = [score for score in scores if score is not None]
    deviation = float(np.std(known, ddof=1)) if len(known) > 1 else 0.0
    return Spread(scores=list(scores), mean=float(np.mean(known)), deviation=deviation)
