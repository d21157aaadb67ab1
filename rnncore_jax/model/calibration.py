"""Making a model's probabilities as sure as it is right, on development data."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Bool, Float
from scipy.special import log_softmax, softmax, xlogy

_MOST_TEMPERATURE = 100


@dataclass(frozen=True)
class Calibration:
    temperature: float = 1.0
    threshold: float | None = None  # SegBot's. Without one, it decodes greedily.

    def __str__(self) -> str:
        threshold = "" if self.threshold is None else f", threshold {self.threshold:g}"
        return f"temperature {self.temperature:g}{threshold}"

    @classmethod
    def among(cls, each: Sequence[Self]) -> Self:
        """For members that may come from different runs: the median."""
        thresholds = [one.threshold for one in each if one.threshold is not None]
        threshold = statistics.median(thresholds) if len(thresholds) == len(each) else None
        return cls(statistics.median(one.temperature for one in each), threshold)


class Reliability(NamedTuple):
    """How sure a model was of each of its claims, and which were true."""

    confidences: Float[np.ndarray, "claims"]
    hits: Bool[np.ndarray, "claims"]


def tempered(probabilities: Float[np.ndarray, "*rows options"], temperature: float) -> np.ndarray:
    """softmax(log p / temperature).

    >>> tempered(np.array([0.1, 0.9]), 2.0).round(2).tolist()
    [0.25, 0.75]
    """
    return probabilities if temperature == 1 else softmax(xlogy(1 / temperature, probabilities), axis=-1)


def fit_temperature(
    probabilities: Float[np.ndarray, "rows options"],
    right: Bool[np.ndarray, "rows options"],
    offered: Bool[np.ndarray, "rows options"],
) -> float:
    """The one that makes the right options likeliest. One row's worth of doubt keeps a faultless model's above 0."""
    from scipy.optimize import minimize_scalar  # It is slow to import.

    logits = np.where(offered, np.log(np.maximum(probabilities.astype(float), 1e-7)), -np.inf)
    doubt = 1 / (len(right) + 1)

    def loss(log_temperature: float) -> float:
        log_p = log_softmax(logits / math.exp(log_temperature), axis=-1)
        of_right = np.logaddexp.reduce(np.where(right, log_p, -np.inf), axis=-1)
        return -np.sum((1 - doubt) * of_right + doubt * np.mean(log_p, axis=-1, where=offered))

    bound = math.log(_MOST_TEMPERATURE)
    return round(math.exp(minimize_scalar(loss, bounds=(-bound, bound), method="bounded").x), 3)
