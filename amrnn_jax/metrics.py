"""Accuracy, where any right choice counts as a hit, beside the baselines that need no model."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from amrnn_jax.prediction import Prediction
from amrnn_jax.questions import Question
from rnncore_jax.train.statistics import bootstrap_interval, calibration_error, spread


def hits(questions: Sequence[Question], scores: Sequence[Any]) -> list[bool]:
    """Whether each question's best-scored choice is right. The first of equals is taken."""
    return [int(np.argmax(own)) in question.answers for question, own in zip(questions, scores)]


def member_accuracies(questions: Sequence[Question], predictions: Sequence[Prediction]) -> list[float]:
    members = range(len(predictions[0].probabilities))
    return [float(np.mean(hits(questions, [one.probabilities[i] for one in predictions]))) for i in members]


def interval_by_story(questions: Sequence[Question], values: Sequence[float]) -> list[float]:
    """The 95% interval of a mean over questions. Those on one story are not independent, so stories are resampled."""
    numbers: dict[Any, int] = {}
    story = [numbers.setdefault(question.story, len(numbers)) for question in questions]
    counts = np.stack([np.bincount(story, np.array(values, float)), np.bincount(story)], axis=1)
    return bootstrap_interval(counts, lambda sums: sums[0] / sums[1])


def baselines(questions: Sequence[Question]) -> dict[str, float]:
    lengths = [np.array([len(choice.split()) for choice in question.choices]) for question in questions]
    return {
        "chance": float(np.mean([len(question.answers) / len(question.choices) for question in questions])),
        "shortest_choice": float(np.mean(hits(questions, [-own for own in lengths]))),
        "longest_choice": float(np.mean(hits(questions, lengths))),
    }


def summarize(questions: Sequence[Question], predictions: Sequence[Prediction]) -> dict[str, Any]:
    means = [prediction.probabilities.mean(0) for prediction in predictions]
    right = hits(questions, means)
    confidences = [float(mean.max()) for mean in means]
    return {
        "accuracy": float(np.mean(right)),
        "calibration_error": calibration_error(confidences, right),
        "metric": "accuracy",
        "interval": interval_by_story(questions, right),
        "members": spread(member_accuracies(questions, predictions)),
        "baselines": baselines(questions),
    }
