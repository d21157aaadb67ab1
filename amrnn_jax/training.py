"""Training AMRNN on questions."""

import os
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from amrnn_jax.batching import encode_corpus, epochs
from amrnn_jax.config import Config
from amrnn_jax.metrics import member_accuracies
from amrnn_jax.model import Batch, loss
from amrnn_jax.prediction import predict
from amrnn_jax.questions import Question, checked_questions
from amrnn_jax.reader import Reader
from rnncore_jax.text.features import Featurizer
from rnncore_jax.train.fitting import continued, featurize, fit_model, starting_model, with_own_vectors
from rnncore_jax.train.loop import Task


def fit(
    train: Iterable[Question],
    dev: Iterable[Question] | None = None,
    *,
    out: str | os.PathLike[str] | None = None,
    preset: str = "default",
    init_from: Reader | str | os.PathLike[str] | None = None,
    **settings: Any,
) -> Reader:
    """Train a model, and keep each member's best epoch on `dev` (without `dev`, the last).

    `settings` are fields of `Config`. With `out`, the model and checkpoints go there, and the same call resumes.
    `init_from` gives the architecture and the starting weights.
    """
    train, dev = checked_questions(train, "fit"), [] if dev is None else checked_questions(dev, "dev")
    start = starting_model(Reader, init_from)
    config = continued(lambda base: Config.preset(preset, **base), start, settings)
    config, featurizer, start = _fitted_to(train, config, start)

    def task() -> Task:
        batches = epochs(encode_corpus(train, featurizer, config, cache=True), config)
        if not dev:
            return Task(loss, batches, "accuracy", None)
        held_out = encode_corpus(dev, featurizer, config, cache=True)
        return Task(loss, batches, "accuracy", lambda members: member_accuracies(dev, predict(members, held_out)))

    data = {"training data": _contents(train), "development data": _contents(dev)}
    return fit_model(Reader, config, featurizer, start, task, data, out)


def prepare(questions: Iterable[Question], config: Config | None = None) -> tuple[Config, list[Batch]]:
    """For a training loop of your own: the config completed with the data's sizes, and one epoch of batches."""
    questions = checked_questions(questions, "prepare")
    config, featurizer, _ = _fitted_to(questions, config or Config(), None)
    batches = epochs(encode_corpus(questions, featurizer, config, cache=True), config)
    return config, [batches.batch(*step) for step in batches.plan(1)]


def _fitted_to(
    train: Sequence[Question], config: Config, start: Reader | None
) -> tuple[Config, Featurizer, Reader | None]:
    words = list(dict.fromkeys(text for question in train for text in question.texts()))
    return featurize(words, config if start else with_own_vectors(config, train[0].vectors), start)


def _contents(questions: Sequence[Question]) -> Iterator[Any]:
    for one in questions:
        yield from ([one.story, one.question, one.choices, one.answers], one.vectors)
