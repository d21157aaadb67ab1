"""Real batches and initial weights for the rows that time a whole model."""

from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np
from jax.stages import Wrapped

import amrnn_jax as amrnn
import segbot_jax as segbot
from amrnn_jax import batching as story_batching
from amrnn_jax import prediction
from experiments.benchmark.rows import Row
from experiments.choi import read_choi
from experiments.corpora import corpus, disrpt_files
from rnncore_jax.data.epochs import Epochs
from rnncore_jax.data.featurizer import Featurizer
from rnncore_jax.model.ensemble import AnyModel
from rnncore_jax.nn.shards import Sharded
from rnncore_jax.nn.torch_names import StateDict
from rnncore_jax.text.tokens import tokenize
from rnncore_jax.text.vectors import WordVectors
from rnncore_jax.text.vocabulary import Vocabulary
from rnncore_jax.train.step import Loss
from segbot_jax import batching, windows

Model = TypeVar("Model", bound=AnyModel)


class Case(NamedTuple):
    model: AnyModel
    batches: Callable[[int], Sequence[Sharded]]  # Laid out for so many devices.
    loss: Loss
    predict: Wrapped
    first_member: StateDict


def model_case(row: Row, data_dir: Path | None) -> Case:
    return (_amrnn if row.data == "toefl" else _segbot)(row, data_dir)


def _untrained(kind: type[Model], row: Row, words: Sequence[Sequence[str]]) -> Model:
    vocabulary = Vocabulary.of(words)
    table = np.random.default_rng(0).normal(0, 0.4, (len(vocabulary.words), row.frozen)).astype(np.float32)
    config = kind.config_type.preset(row.preset, vocabulary_size=len(table), vector_size=row.frozen, **row.settings)
    return kind.untrained(config, Featurizer(vocabulary, WordVectors(vocabulary, table) if row.frozen else None))


def _sample(epochs: Epochs[Sharded], count: int, shards: int) -> list[Sharded]:
    """Steps at even ranks of an epoch sorted by bucket, so that each bucket has about its true share."""
    plan = sorted(epochs.plan(1), key=lambda group: group.bucket)
    return [epochs.batch(plan[int((i + 0.5) * len(plan) / count)], shards) for i in range(count)]


def _segbot(row: Row, data_dir: Path | None) -> Case:
    words: list[Sequence[str]]
    if row.data == "choi":
        documents = read_choi(corpus("choi", data_dir))
        words = [tokenize(unit)[0] for unit in sorted({unit for one in documents for unit in one.units})]
    else:
        documents = segbot.read(disrpt_files("eng.dep.scidtb", data_dir)[0])
        words = [document.units for document in documents]
    return segbot_case(_untrained(segbot.Segmenter, row, words), documents, row.work)


def segbot_case(model: segbot.Segmenter, documents: Sequence[segbot.Document], work: str) -> Case:
    encoded = model.encode(documents)

    @cache
    def batches(shards: int) -> Sequence[Sharded]:
        if work == "train":
            return _sample(batching.epochs(encoded, model.config), 5, shards)
        groups = [encoded.sequences] if work == "predict" else [[one] for one in encoded.sequences[:32]]
        return [batch for group in groups for _, batch in windows.batches(encoded.table, group)]

    return Case(model, batches, segbot.loss, windows.decode_batch, segbot.state_dict(model.member(0).params))


def _amrnn(row: Row, data_dir: Path | None) -> Case:
    questions = amrnn.read(corpus("toefl-qa", data_dir) / "train")
    if row.work == "single":
        questions = list({question.story: question for question in questions}.values())[:4]
    words = [text for one in questions for text in one.texts()]
    return amrnn_case(_untrained(amrnn.Reader, row, words), questions, row.work)


def amrnn_case(model: amrnn.Reader, questions: Sequence[amrnn.Question], work: str) -> Case:
    encoded = model.encode(questions)

    @cache
    def batches(shards: int) -> Sequence[Sharded]:
        if work == "train":
            return _sample(story_batching.epochs(encoded, model.config), 1 if len(model.members) > 1 else 2, shards)
        groups = [encoded.examples] if work == "predict" else [[one] for one in encoded.examples]
        return [batch for group in groups for _, batch in prediction.batches(encoded._replace(examples=group))]

    return Case(model, batches, amrnn.loss, prediction.predict_batch, amrnn.state_dict(model.member(0).params))
