"""How far to trust a score."""

import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Generic, NamedTuple, NotRequired, TypedDict, TypeVar

import numpy as np
from jaxtyping import Float, Int
from scipy.special import ndtr, ndtri, stdtr, stdtrit

from rnncore_jax.errors import InputError
from rnncore_jax.model.calibration import Reliability

Prediction = TypeVar("Prediction")
Counts = Float[np.ndarray, "sources sums"]  # What each document or story adds to the sums that a score is made of.
Statistic = Callable[[np.ndarray], float]  # From those sums to the score.


class Outcome(NamedTuple, Generic[Prediction]):
    """What a model makes of one example."""

    together: Prediction
    alone: list[Prediction | None]  # By member. None for one that diverged.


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
    folds: NotRequired[list[int]]  # From cross-validation: each example's.


class Comparison(TypedDict):
    metric: str
    first: float
    second: float
    difference: float  # The first's score less the second's.
    interval: list[float]
    p: float  # Two-sided.


def checked_predictions(predicted: Iterable[Prediction], count: int, examples: str) -> list[Prediction]:
    if isinstance(predicted, str) or not isinstance(predicted, Iterable):
        raise InputError(f"expected a prediction for each of the {examples}, not a {type(predicted).__name__}")
    given = list(predicted)
    if len(given) != count:
        raise InputError(f"{len(given)} predictions for {count} {examples}")
    return given


def numbered(keys: Iterable[Hashable]) -> Int[np.ndarray, "keys"]:
    """A number for each key, the same for equal ones.

    >>> numbered("abac").tolist()
    [0, 1, 0, 2]
    """
    numbers: dict[Hashable, int] = {}
    return np.array([numbers.setdefault(key, len(numbers)) for key in keys])


def bootstrap_interval(counts: Counts, statistic: Statistic) -> list[float]:
    """The 95% percentile interval of `statistic(counts.sum(0))`."""
    return np.percentile(_resampled(counts, statistic, draws=2000), [2.5, 97.5]).tolist()


def paired_bootstrap(metric: str, first: Counts, second: Counts, statistic: Statistic, draws: int = 5000) -> Comparison:
    """Both models are scored on each resample of the documents or stories.

    With few of them a bootstrap's tails are too thin. They are widened from the normal's to Student's.
    """
    sources, sums = first.shape
    if sources < 2:
        raise InputError("compare resamples documents or stories, so it needs at least two different ones")
    differences = _resampled(np.hstack([first, second]), lambda x: statistic(x[:sums]) - statistic(x[sums:]), draws)
    widening = math.sqrt(sources / (sources - 1))
    tail = ndtr(widening * stdtrit(sources - 1, 0.025))
    past_zero = (1 + min(np.sum(differences <= 0), np.sum(differences >= 0))) / (1 + draws)
    scores = statistic(first.sum(0)), statistic(second.sum(0))
    return Comparison(
        metric=metric,
        first=float(scores[0]),
        second=float(scores[1]),
        difference=float(scores[0] - scores[1]),
        interval=np.quantile(differences, [tail, 1 - tail]).tolist(),
        p=min(1.0, 2 * float(stdtr(sources - 1, ndtri(past_zero) / widening))),
    )


def _resampled(counts: Counts, statistic: Statistic, draws: int) -> Float[np.ndarray, "draws"]:
    """Always seeded."""
    rng = np.random.default_rng(0)
    return np.array([statistic(counts[rng.integers(len(counts), size=len(counts))].sum(0)) for _ in range(draws)])


def binned(reliability: Reliability, bins: int = 10) -> Float[np.ndarray, "3 bins"]:
    """In each of equal-width bins of confidence: the number of claims, their summed confidence, and the true ones."""
    confidences, hits = (np.asarray(values, float) for values in reliability)
    index = np.minimum(confidences * bins, bins - 1).astype(int)
    return np.stack([np.bincount(index, weights, bins) for weights in (None, confidences, hits)])


def calibration_error(reliability: Reliability) -> float:
    """The gap between confidence and accuracy, averaged over the bins by their size.

    >>> calibration_error(Reliability(np.full(4, 0.75), np.array([True, True, False, False])))
    0.25
    """
    claims, confidence, hits = binned(reliability)
    return float(np.abs(confidence - hits).sum() / max(claims.sum(), 1))


def spread(outcomes: Sequence[Outcome[Prediction]], score: Callable[[list[Prediction]], float]) -> Spread:
    """The members' scores, their mean and their sample deviation."""
    scores: list[float | None] = []
    for by_example in zip(*(outcome.alone for outcome in outcomes)):
        predictions = [prediction for prediction in by_example if prediction is not None]
        scores.append(score(predictions) if len(predictions) == len(outcomes) else None)
    known = [score for score in scores if score is not None]
    deviation = float(np.std(known, ddof=1)) if len(known) > 1 else 0.0
    return Spread(scores=scores, mean=float(np.mean(known)), deviation=deviation)
