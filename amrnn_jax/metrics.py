"""Accuracy, where any right choice counts as a hit, beside the baselines that need no model."""

from collections.abc import Iterable, Sequence

import numpy as np

from amrnn_jax.prediction import Prediction
from amrnn_jax.questions import Question, checked_questions
from rnncore_jax.errors import InputError
from rnncore_jax.model.statistics import Scores, bootstrap_interval, calibration_error

ChoiceScores = Sequence[float] | np.ndarray


class AnswerScores(Scores):
    accuracy: float


def hits(questions: Sequence[Question], scores: Sequence[ChoiceScores]) -> list[bool]:
    """Whether each question's best-scored choice is right. The first of equals is taken."""
    return [int(np.argmax(own)) in question.answers for question, own in zip(questions, scores)]


def member_accuracies(questions: Sequence[Question], predictions: Sequence[Prediction]) -> list[float]:
    members = range(len(predictions[0].probabilities))
    return [float(np.mean(hits(questions, [one.probabilities[i] for one in predictions]))) for i in members]


def interval_by_story(questions: Sequence[Question], values: Sequence[float]) -> list[float]:
    """The 95% interval of a mean over questions. Those on one story are not independent, so stories are resampled."""
    numbers: dict[object, int] = {}
    story = [numbers.setdefault(question.story_key, len(numbers)) for question in questions]
    counts = np.stack([np.bincount(story, np.array(values, float)), np.bincount(story)], axis=1)
    return bootstrap_interval(counts, lambda sums: sums[0] / sums[1])


def baselines(questions: Sequence[Question]) -> dict[str, float]:
    lengths = [
        np.array([len(choice.split() if question.has_words else choice) for choice in question.choices])
        for question in questions
    ]
    return {
        "chance": float(np.mean([len(question.answers) / len(question.choices) for question in questions])),
        "shortest_choice": float(np.mean(hits(questions, [-own for own in lengths]))),
        "longest_choice": float(np.mean(hits(questions, lengths))),
    }


def score(questions: Iterable[Question], predicted: Iterable[int | ChoiceScores]) -> AnswerScores:
    """Score predictions from anywhere: for each question, the index of a choice, or a score for every choice."""
    questions, given = checked_questions(questions, "score"), list(predicted)
    if len(given) != len(questions):
        raise InputError(f"{len(given)} predictions for {len(questions)} questions")
    right = hits(questions, list(map(_choice_scores, questions, given)))
    return {
        "accuracy": float(np.mean(right)),
        "metric": "accuracy",
        "interval": interval_by_story(questions, right),
        "baselines": baselines(questions),
    }


def _choice_scores(question: Question, predicted: int | ChoiceScores) -> np.ndarray:
    values, count = np.asarray(predicted), len(question.choices)
    if values.shape == () and values.dtype.kind in "iu" and 0 <= values < count:
        return np.arange(count) == values
    if values.shape == (count,) and values.dtype.kind in "iuf" and not np.isnan(values).any():
        return values
    raise InputError(
        f"{question.id}: expected an index from 0 to {count - 1}, or {count} scores, not {predicted!r:.80}"
    )


def calibration(questions: Sequence[Question], probabilities: Sequence[np.ndarray]) -> float:
    return calibration_error([float(own.max()) for own in probabilities], hits(questions, probabilities))
