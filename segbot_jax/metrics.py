"""Scores of a segmentation. docs/results.md defines each."""

from bisect import bisect_right
from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Float

from rnncore_jax.train.statistics import bootstrap_interval, calibration_error, spread
from segbot_jax.documents import Document
from segbot_jax.windows import Cut

Starts = Sequence[Sequence[int]]  # For each document, the first unit of each segment.


def window_errors(gold: Sequence[int], predicted: Sequence[int], units: int) -> tuple[float, float]:
    """Pk and WindowDiff as segeval computes them: the window is half the mean gold segment, and at least 2.

    >>> round(window_errors([0, 6], [0, 4], 12)[0], 3)
    0.444
    """
    size = max(2, round(units / len({0, *gold}) / 2))
    if units <= size:
        return 0.0, 0.0
    segment = [np.searchsorted(starts, np.arange(units), "right") for starts in (gold, predicted)]
    ours, theirs = (index[size:] - index[:-size] for index in segment)
    return float(np.mean((ours > 0) != (theirs > 0))), float(np.mean(ours != theirs))


def tally(documents: Sequence[Document], predicted: Starts) -> Float[np.ndarray, "documents 9"]:
    """What each document adds to the sums that the scores are made of."""
    rows = []
    for document, starts in zip(documents, predicted):
        gold, ours, given = set(document.starts), set(starts), set(document.sentences or (0,))
        counts = [len(kept) for skip in (set(), given) for kept in (gold & ours - skip, ours - skip, gold - skip)]
        rows.append([*counts, *window_errors(document.starts, starts, len(document.units)), 1])
    return np.array(rows, float)


def from_sums(sums: Float[np.ndarray, "9"]) -> dict[str, float]:
    hits, ours, gold, inner_hits, inner_ours, inner_gold, pk, window_diff, documents = sums.tolist()
    return {
        "precision": hits / max(ours, 1),
        "recall": hits / max(gold, 1),
        "f1": 2 * hits / max(ours + gold, 1),
        "inner_f1": 2 * inner_hits / max(inner_ours + inner_gold, 1),
        "pk": pk / documents,
        "window_diff": window_diff / documents,
    }


def score(documents: Sequence[Document], predicted: Starts) -> dict[str, float]:
    return from_sums(tally(documents, predicted).sum(0))


def starts_of(cuts: Sequence[Sequence[Cut]]) -> Starts:
    return [[0, *(cut.stop for cut in own[:-1])] for own in cuts]


def summarize(
    documents: Sequence[Document], cuts: Sequence[Sequence[Cut]], members: Sequence[Starts], metric: str
) -> dict[str, Any]:
    """An ensemble's scores, with its members', an interval, its calibration and a trivial baseline."""
    predicted = starts_of(cuts)
    counts = tally(documents, predicted)
    confidences, hits = [], []
    for document, starts, own in zip(documents, predicted, cuts):
        stops = sorted({*document.starts, *(document.sentences or ()), len(document.units)})
        confidences += [cut.probability for cut in own]
        hits += [stops[bisect_right(stops, start)] == cut.stop for start, cut in zip(starts, own)]
    trivial = [document.sentence_starts() if metric == "f1" else (0,) for document in documents]
    return {
        **from_sums(counts.sum(0)),
        "calibration_error": calibration_error(confidences, hits),
        "metric": metric,
        "interval": bootstrap_interval(counts, lambda sums: from_sums(sums)[metric]),
        "members": spread([score(documents, starts)[metric] for starts in members]),
        "baselines": {"sentence_starts" if metric == "f1" else "no_cuts": score(documents, trivial)[metric]},
    }
