"""Measures how well the chunks of the ready topic model retrieve answers, beside those of two other libraries.

It needs the extra `retrieval`, and takes about half an hour on two CPU cores, most of it for the encoder.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import NamedTuple, TypedDict

import numpy as np
from jaxtyping import Float

import segbot_jax as segbot
from experiments.corpora import openstax, retrieval
from experiments.corpora.retrieval import Collection, Query
from experiments.harness import Cells, Place, percent, run
from experiments.tables.chunk_baselines import AT_LINES, AT_SENTENCES, recursive, semantic
from rnncore_jax.model.statistics import bootstrap_interval, paired_bootstrap
from rnncore_jax.pretrained.encoder import Encoder
from rnncore_jax.pretrained.hub import MINILM
from rnncore_jax.text.markdown import Span
from segbot_jax.data.topic_features import unit_length

LIMITS = (400, 800, 1600)  # Characters.
NEAREST = 5  # The chunks that are retrieved for a question.
OURS = "SegBot"

Chunker = Callable[[str, int], Sequence[Span]]  # Cuts a text under a limit.


class Found(NamedTuple):
    """Holds each question's scores."""

    recall: Float[np.ndarray, "questions"]
    iou: Float[np.ndarray, "questions"]


class Score(TypedDict):
    """Holds a mean over the questions, its 95% interval, and the 95% interval of SegBot's lead on that score."""

    mean: float
    interval: list[float]
    lead: list[float]


class Line(TypedDict):
    """Holds one chunker's scores, and the mean number of characters in its chunks."""

    characters: float
    recall: Score
    iou: Score


class Result(TypedDict):
    """Holds each chunker's scores on one collection, under one limit."""

    chunkers: dict[str, Line]


def recall_and_iou(query: Query, retrieved: Sequence[tuple[str, Span]]) -> tuple[float, float]:
    """Score chunks that do not overlap, each given with the name of its text, by their characters.

    Recall is the share of the answer that they hold. IoU is their intersection with the answer, over the union.

    >>> recall_and_iou(Query("Why?", "a", [Span(0, 10)]), [("a", Span(5, 15)), ("b", Span(0, 5))])
    (0.5, 0.25)
    """
    answer = {(query.text, offset) for span in query.spans for offset in range(*span)}
    held = {(name, offset) for name, span in retrieved for offset in range(*span)}
    return len(answer & held) / len(answer), len(answer & held) / len(answer | held)


def search(collection: Collection, chunks: Sequence[tuple[str, Span]], encoder: Encoder) -> Found:
    """Put the chunks of all the texts in one index, and score the nearest to each question by cosine."""
    texts = [collection.texts[name][start:end] for name, (start, end) in chunks]
    index = unit_length(encoder.sentence_vectors(texts, cache=True))
    questions = encoder.sentence_vectors([query.question for query in collection.queries], cache=True)
    nearest = np.argsort(-questions @ index.T, axis=1, kind="stable")[:, :NEAREST]
    scores = [recall_and_iou(query, [chunks[at] for at in own]) for query, own in zip(collection.queries, nearest)]
    return Found(*np.transpose(scores))


def compare(collection: Collection, chunkers: Mapping[str, Chunker], limit: int, encoder: Encoder) -> Result:
    """Score every chunker under one limit. One of them must be named `OURS`."""
    found = {}
    sizes = {}
    for name, chunker in chunkers.items():
        chunks = [(source, span) for source, text in collection.texts.items() for span in chunker(text, limit)]
        found[name] = search(collection, chunks, encoder)
        sizes[name] = float(np.mean([end - start for _, (start, end) in chunks]))
    ours = found[OURS]
    lines = {
        name: Line(characters=sizes[name], recall=_score(own.recall, ours.recall), iou=_score(own.iou, ours.iou))
        for name, own in found.items()
    }
    return {"chunkers": lines}


def _score(own: Float[np.ndarray, "questions"], ours: Float[np.ndarray, "questions"]) -> Score:
    """Return the mean of a chunker's scores, with intervals from resampling the questions."""
    own_counts, our_counts = (np.column_stack([scores, np.ones(len(scores))]) for scores in (own, ours))

    def mean(sums: np.ndarray) -> float:
        return sums[0] / sums[1]

    lead = paired_bootstrap("mean", our_counts, own_counts, mean)["interval"]
    return {"mean": float(own.mean()), "interval": bootstrap_interval(own_counts, mean), "lead": lead}


def _row(read: Callable[[Place], Collection], limit: int, place: Place) -> Result:
    model = segbot.load("topics")
    encoder = Encoder.load(MINILM)
    chunkers: dict[str, Chunker] = {
        OURS: lambda text, limit: [Span(chunk.start, chunk.end) for chunk in model.chunk(text, limit)],
        "recursive": partial(recursive, separators=AT_LINES),
        "recursive, at sentences": partial(recursive, separators=AT_SENTENCES),
        "semantic": partial(semantic, encoder=encoder),
    }
    return compare(read(place), chunkers, limit, encoder)


_COLLECTIONS: dict[str, Callable[[Place], Collection]] = {
    "textbook": lambda place: retrieval.textbook(openstax.DEV_BOOK, place.data_dir),
    "benchmark": lambda place: retrieval.benchmark(place.data_dir),
}
ROWS = {f"{name}-{limit}": partial(_row, read, limit) for name, read in _COLLECTIONS.items() for limit in LIMITS}


def cells(row: str, result: Result) -> Cells:
    lines: Cells = []
    for name, line in result["chunkers"].items():
        own: list[object] = [row, name, round(line["characters"])]
        for score in (line["recall"], line["iou"]):
            interval, lead = (" to ".join(map(percent, bounds)) for bounds in (score["interval"], score["lead"]))
            own += [percent(score["mean"]), interval, "-" if name == OURS else lead]
        lines.append(own)
    return lines


def main(argv: Sequence[str] | None = None) -> None:
    intervals = ["95% interval", "95% interval of SegBot's lead"]
    header = ["row", "chunker", "mean characters", "recall, %", *intervals, "IoU, %", *intervals]
    run("tables.retrieval", __doc__, ROWS, header, cells, argv)


if __name__ == "__main__":
    main()
