"""A trained AMRNN, from raw text to an answer."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from jaxtyping import Float

from amrnn_jax import metrics
from amrnn_jax.batching import encode_corpus
from amrnn_jax.config import Config
from amrnn_jax.model import init
from amrnn_jax.prediction import Prediction, predict
from amrnn_jax.questions import Question, checked_questions
from rnncore_jax.errors import InputError
from rnncore_jax.plots import heat_map
from rnncore_jax.text.streams import in_groups
from rnncore_jax.train.model import Model

_GROUP = 2000  # Questions encoded together.


@dataclass(frozen=True, eq=False)
class Answer:
    """`attention[hop, t]` is the weight on `words[t]` of the story.

    `disagreement` is the standard deviation, among the members, of the chosen answer's probability.
    """

    index: int
    probabilities: tuple[float, ...]
    attention: Float[np.ndarray, "hops words"] = field(repr=False)
    words: Sequence[str] = field(repr=False)
    disagreement: float = 0.0

    def plot_attention(self) -> Any:
        """A matplotlib heat map of each hop's attention over the story."""
        if not len(self.attention):
            raise InputError("a model with 0 hops has no attention to plot")
        return heat_map(self.attention, [f"hop {k + 1}" for k in range(len(self.attention))], self.words, "attention")


class Reader(Model[Config]):
    """One AMRNN or an ensemble of them. Made by `fit` and `load`."""

    kind, config_type, init = "amrnn", Config, staticmethod(init)

    def answer(self, story: str | Sequence[str], question: str, choices: Sequence[str]) -> Answer:
        """Pick a choice. `story` is raw text or a list of sentences."""
        return self.answer_many([Question("question", story, question, choices)])[0]

    def answer_many(self, questions: Iterable[Question]) -> list[Answer]:
        """What `answer` gives for each question, computed in batches."""
        answers = []
        for group in in_groups(questions, lambda _: 0, _GROUP):
            for each, attention, words in self._predict(group):
                mean = each.mean(0)
                index = int(mean.argmax())
                answers.append(Answer(index, tuple(mean.tolist()), attention, words, float(each[:, index].std())))
        return answers

    def evaluate(self, examples: Iterable[Question]) -> dict[str, Any]:
        """Scores as fractions; docs/results.md defines them."""
        questions = checked_questions(examples, "evaluate")
        return metrics.summarize(questions, self._predict(questions, cache=True))

    def _predict(self, questions: Sequence[Question], cache: bool = False) -> list[Prediction]:
        if not all(isinstance(question, Question) for question in questions):
            raise InputError("expected Questions; for one story, question and choices, call answer")
        return predict(self._on_device, encode_corpus(questions, self.featurizer, self.config, cache))


def load(folder: str | os.PathLike[str]) -> Reader:
    """Open a model folder."""
    return Reader.load(folder)
