"""How good a model is: cross-validation, and whether one model beats another."""

from collections.abc import Iterable, Sequence

import numpy as np

from rnncore_jax.errors import InputError
from rnncore_jax.model.statistics import Comparison, Counts, numbered, paired_bootstrap
from rnncore_jax.train.folds import Folds
from segbot_jax import metrics
from segbot_jax.config import Config
from segbot_jax.documents import Document, checked_documents
from segbot_jax.segmenter import Segmenter
from segbot_jax.training import fit

Contender = Segmenter | Iterable[Iterable[int]]  # A model, or each document's starts.


def cross_validate(
    documents: Iterable[Document],
    folds: int | Sequence[int] = 5,
    *,
    dev: Iterable[Document] | None = None,
    **settings: object,
) -> metrics.SegmentScores:
    """What `evaluate` gives, with each document segmented by members that never saw it. All folds train in one run.

    `folds` is their number, or each document's. The rest is as for `fit`: each fold gets `members` members.
    """
    documents = checked_documents(documents, "cross_validate")
    dev = None if dev is None else checked_documents(dev, "dev")
    split = Folds.split(folds, [one.source for one in documents], [one.source for one in dev or ()])
    model = fit(documents, dev, **split.settings(Config, settings))  # type: ignore[arg-type]
    documents = [document.read_as(model.config) for document in documents]
    outcomes = split.held_out(model, documents, dev, lambda members, part: members.outcomes(members.encode(part)))
    scores = metrics.summarize(documents, outcomes)
    scores["folds"] = split.of_example.tolist()
    return scores


def compare(first: Contender, second: Contender, test: Iterable[Document]) -> Comparison:
    """The difference in F1, or for topics in Pk, with its 95% interval and p-value from a bootstrap over documents.

    Either side may be predictions from elsewhere, as `score` takes them.
    """
    documents = checked_documents(test, "compare")
    levels = {one.config.level if isinstance(one, Segmenter) else documents[0].level for one in (first, second)}
    if len(levels) > 1:
        raise InputError("compare needs one level for both sides, not edu and topic")
    metric, source = metrics.headline(levels.pop()), numbered(document.source for document in documents)

    def counts(contender: Contender) -> Counts:
        if isinstance(contender, Segmenter):
            corpus = contender.encode(documents)
            by_document = metrics.tally(corpus.documents, metrics.starts_of(contender.cuts(corpus)))
        else:
            by_document = metrics.tally(documents, metrics.checked_starts(documents, contender))
        return np.stack([np.bincount(source, column) for column in by_document.T], axis=1)

    return paired_bootstrap(metric, counts(first), counts(second), lambda sums: metrics.from_sums(sums)[metric])
