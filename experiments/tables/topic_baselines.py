"""Cuts topics in ways that need no training, and puts a model's scores beside theirs."""

from collections.abc import Callable, Sequence
from typing import TypedDict

import numpy as np
from jaxtyping import Float

import segbot_jax as segbot
from experiments.harness import Cells
from segbot_jax import Document, metrics
from segbot_jax.data.topic_features import sentence_vectors, unit_length

HEADER = ["row", "Pk", "95% interval", "WindowDiff", "no cuts", "even cuts", "best split", "other baseline"]
# The values from which the development set chooses.
_PENALTIES = (1.0, 1.2, 1.4, 1.6, 1.8, 2.0, 2.5, 3.0, 4.0, 5.0, 6.0)
_PARAGRAPH_STEPS = range(1, 13)


class Scored(TypedDict):
    """Holds a model's test scores, and the Pk of each baseline by name."""

    test: metrics.SegmentScores
    baselines: dict[str, float]


def even_cuts(document: Document) -> list[int]:
    """Return evenly spaced starts. This baseline is told how many segments there are, which no model is."""
    return [len(document.units) * number // len(document.starts) for number in range(len(document.starts))]


def best_split(vectors: Float[np.ndarray, "sentences width"], penalty: float) -> list[int]:
    """Return the starts that leave the least variance within segments, at a `penalty` for each segment.

    Dynamic programming finds them: `value[end]` and `starts[end]` are of the best split of the first `end` sentences.
    """
    unit = unit_length(vectors)
    sums = np.vstack([0 * unit[0], np.cumsum(unit - unit.mean(0), axis=0)])
    value = np.zeros(len(sums))
    starts: list[list[int]] = [[]]
    for end in range(1, len(sums)):
        options = value[:end] + np.sum((sums[end] - sums[:end]) ** 2, axis=1) / np.arange(end, 0, -1) - penalty
        value[end] = options.max()
        starts.append([*starts[options.argmax()], int(options.argmax())])
    return starts[-1]


def pk(documents: Sequence[Document], cut: Callable[[Document], Sequence[int]]) -> float:
    """Return the Pk of the starts that `cut` gives each document."""
    return metrics.point_scores(documents, list(map(cut, documents)))["pk"]


def every_kth_paragraph(dev: Sequence[Document], test: Sequence[Document]) -> dict[str, float]:
    """Return the name and the test Pk of a cut at every k-th paragraph, with the k that wins on `dev`."""

    def error(documents: Sequence[Document], step: int) -> float:
        return pk(documents, lambda document: (document.paragraphs or (0,))[::step])

    step = min(_PARAGRAPH_STEPS, key=lambda step: error(dev, step))
    return {f"every {step} paragraphs": error(test, step)}


def beside_baselines(model: segbot.Segmenter, dev: Sequence[Document], test: Sequence[Document]) -> Scored:
    """Score a model and the baselines on `test`.

    The best split is of the model's own sentence vectors, with the penalty that wins on `dev`.
    """
    source = model.featurizer.source
    assert source is not None
    scores = model.evaluate(test)
    sentences = list({unit for document in (*dev, *test) for unit in document.units})
    vectors, _ = sentence_vectors(source, sentences, model.config, cache=True)
    vector_of = dict(zip(sentences, vectors))

    def error(documents: Sequence[Document], penalty: float) -> float:
        return pk(documents, lambda document: best_split(np.stack([vector_of[one] for one in document.units]), penalty))

    penalty = min(_PENALTIES, key=lambda penalty: error(dev, penalty))
    baselines = {
        "no cuts": pk(test, lambda _: [0]),
        "even cuts": pk(test, even_cuts),
        "best split": error(test, penalty),
    }
    return {"test": scores, "baselines": baselines}


def cells(row: str, result: Scored) -> Cells:
    """Format a row's scores as the cells under `HEADER`."""
    test = result["test"]
    baselines = dict(result["baselines"])
    usual = [f"{baselines.pop(name):.3f}" for name in ("no cuts", "even cuts", "best split")]
    others = ", ".join(f"{error:.3f} ({name})" for name, error in baselines.items())
    low, high = test["interval"]
    interval = f"{low:.3f} to {high:.3f}" if low < high else "-"  # Resampling one document gives no interval.
    return [[row, f"{test['pk']:.3f}", interval, f"{test['window_diff']:.3f}", *usual, others]]
