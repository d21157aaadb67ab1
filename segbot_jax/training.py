"""Training SegBot on documents."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from rnncore_jax.text.features import Featurizer
from rnncore_jax.train.fitting import continued, featurize, fit_model, starting_model, with_own_vectors
from rnncore_jax.train.loop import Task
from segbot_jax import metrics
from segbot_jax.batching import encode_corpus, epochs
from segbot_jax.config import Config
from segbot_jax.documents import Document
from segbot_jax.model import Batch, Params, loss
from segbot_jax.segmenter import Segmenter, checked_documents, member_starts
from segbot_jax.topics import BAG


def fit(
    train: Iterable[Document],
    dev: Iterable[Document] | None = None,
    *,
    out: str | os.PathLike[str] | None = None,
    preset: str = "default",
    init_from: Segmenter | str | os.PathLike[str] | None = None,
    **settings: Any,
) -> Segmenter:
    """Train a model, and keep each member's best epoch on `dev` (without `dev`, the last).

    `settings` are fields of `Config`. With `out`, the model and checkpoints go there, and the same call resumes.
    `init_from` gives the architecture and the starting weights.
    """
    train, dev = checked_documents(train, "fit"), [] if dev is None else checked_documents(dev, "dev")
    start = starting_model(Segmenter, init_from)
    level = {"level": train[0].level}
    config = continued(lambda base: Config.preset(preset, **level | base), start, settings)
    config, featurizer, start = _fitted_to(train, config, start)
    train, dev = ([document.read_as(config) for document in part] for part in (train, dev))

    def task() -> Task:
        batches = epochs(encode_corpus(train, featurizer, config, cache=True), config)
        held_out = encode_corpus(dev, featurizer, config, cache=True) if dev else None

        def score(members: Params) -> list[float]:
            assert held_out is not None
            scores = [metrics.score(dev, starts) for starts in member_starts(members, held_out)]
            return [one["f1"] if config.level == "edu" else 1 - one["pk"] for one in scores]

        return Task(loss, batches, "F1" if config.level == "edu" else "1-Pk", score if dev else None)

    data = {"training data": _contents(train), "development data": _contents(dev)}
    return fit_model(Segmenter, config, featurizer, start, task, data, out)


def prepare(documents: Iterable[Document], config: Config | None = None) -> tuple[Config, list[Batch]]:
    """For a training loop of your own: the config completed with the data's sizes, and one epoch of batches."""
    documents = checked_documents(documents, "prepare")
    config, featurizer, _ = _fitted_to(documents, config or Config(level=documents[0].level), None)
    batches = epochs(encode_corpus([one.read_as(config) for one in documents], featurizer, config, cache=True), config)
    return config, [batches.batch(*step) for step in batches.plan(1)]


def _fitted_to(
    train: Sequence[Document], config: Config, start: Segmenter | None
) -> tuple[Config, Featurizer, Segmenter | None]:
    """Fill in the settings that follow from the data, so that raw text is later cut up the way the corpus was."""
    train = [document.read_as(config) for document in train]
    words = [document.units for document in train] if config.level == "edu" else []
    if start is None:
        counts = Counter(word for units in words for word in units)
        hyphenated = sum(count for word, count in counts.items() if "-" in word.strip("-"))
        tokenized = all(document.texts is None for document in train)
        config = with_own_vectors(config, train[0].vectors).replace(
            split_hyphens=tokenized and counts["-"] > hyphenated
        )
    if config.level == "edu":
        by_sentence = [one.sentences is not None or len(one.sentence_starts()) == 1 for one in train]
        config = config.replace(split_sentences=bool(np.mean(by_sentence) > 0.5))
    config, featurizer, start = featurize(words, config, start)
    return config.replace(vector_size=config.vector_size or (BAG if config.level == "topic" else 0)), featurizer, start


def _contents(documents: Sequence[Document]) -> Iterator[Any]:
    for document in documents:
        yield from ([document.units, document.starts, document.sentences], document.vectors)
