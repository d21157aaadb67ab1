"""Real batches and initial weights for the rows that time a whole model."""

from collections.abc import Callable, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import jax
import numpy as np

import amrnn_jax as amrnn
import segbot_jax as segbot
from amrnn_jax import batching as story_batching
from amrnn_jax import prediction
from experiments.benchmark.rows import Row
from experiments.choi import read_choi
from experiments.corpora import corpus, disrpt_files
from rnncore_jax.nn.weights import over_members
from rnncore_jax.text.features import Featurizer
from rnncore_jax.text.tokens import tokenize
from rnncore_jax.text.vectors import WordVectors
from rnncore_jax.text.vocabulary import Vocabulary
from rnncore_jax.train.step import member_keys
from segbot_jax import batching, windows


class Case(NamedTuple):
    package: ModuleType
    members: Any
    batches: list[Any]
    predict: Callable[..., Any]


def model_case(row: Row, data_dir: Path | None) -> Case:
    return (_amrnn if row.data == "toefl" else _segbot)(row, data_dir)


def _configure(package: ModuleType, row: Row, words: Sequence[Sequence[str]]) -> tuple[Any, Featurizer, Any]:
    settings, vocabulary = dict(row.settings), Vocabulary.of(words)
    width, preset = settings.pop("frozen", 0), settings.pop("preset", "default")
    table = np.random.default_rng(0).normal(0, 0.4, (len(vocabulary.words), width)).astype(np.float32)
    config = package.Config.preset(preset, vocabulary_size=len(table), vector_size=width, **settings)
    members = jax.jit(lambda: over_members(lambda key: package.init(key, config), member_keys(config)))()
    return config, Featurizer(vocabulary, WordVectors(vocabulary, table) if width else None), members


def _sample(epochs: Any, count: int) -> list[Any]:
    """Steps at even ranks of an epoch sorted by shape, so that each bucket has about its true share."""
    plan = sorted(epochs.plan(1), key=lambda step: list(step[1].values()))
    return [epochs.batch(*plan[int((i + 0.5) * len(plan) / count)], jax.device_count()) for i in range(count)]


def _segbot(row: Row, data_dir: Path | None) -> Case:
    if row.data == "choi":
        documents = read_choi(corpus("choi", data_dir))
        words: list[Any] = [tokenize(unit)[0] for unit in sorted({unit for one in documents for unit in one.units})]
    else:
        documents = segbot.read(disrpt_files("eng.dep.scidtb", data_dir)[0])
        words = [document.units for document in documents]
    config, featurizer, members = _configure(segbot, row, words)
    encoded = batching.encode_corpus(documents, featurizer, config)
    if row.work == "train":
        batches = _sample(batching.epochs(encoded, config), 5)
    else:
        groups = [encoded.sequences] if row.work == "predict" else [[one] for one in encoded.sequences[:32]]
        batches = [batch for group in groups for _, batch in windows.batches(encoded.table, group)]
    return Case(segbot, members, batches, windows.decode_batch)


def _amrnn(row: Row, data_dir: Path | None) -> Case:
    questions = amrnn.read(corpus("toefl-qa", data_dir) / "train")
    if row.work == "single":
        questions = list({question.story: question for question in questions}.values())[:4]
    config, featurizer, members = _configure(amrnn, row, [text for one in questions for text in one.texts()])
    encoded = story_batching.encode_corpus(questions, featurizer, config)
    if row.work == "train":
        batches = _sample(story_batching.epochs(encoded, config), 1 if config.members > 1 else 2)
    else:
        groups = [encoded.examples] if row.work == "predict" else [[one] for one in encoded.examples]
        batches = [batch for group in groups for _, batch in prediction.batches(encoded._replace(examples=group))]
    return Case(amrnn, members, batches, prediction.predict_batch)
