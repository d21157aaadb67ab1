"""How good a model is: cross-validation, and whether one model beats another."""

from collections.abc import Iterable, Sequence

from amrnn_jax import metrics
from amrnn_jax.config import Config
from amrnn_jax.questions import Question, checked_questions
from amrnn_jax.reader import Reader
from amrnn_jax.training import fit
from rnncore_jax.model.statistics import Comparison, Counts, paired_bootstrap
from rnncore_jax.train.folds import Folds

Contender = Reader | Iterable[int | metrics.ChoiceScores]  # A model, or each question's index or scores.


def cross_validate(
    questions: Iterable[Question],
    folds: int | Sequence[int] = 5,
    *,
    dev: Iterable[Question] | None = None,
    **settings: object,
) -> metrics.AnswerScores:
    """What `evaluate` gives, with each question answered by members that never saw its story. It is one run.

    `folds` is their number, or each question's. The rest is as for `fit`: each fold gets `members` members.
    """
    questions = checked_questions(questions, "cross_validate")
    dev = None if dev is None else checked_questions(dev, "dev")
    split = Folds.split(folds, [one.story_key for one in questions], [one.story_key for one in dev or ()])
    model = fit(questions, dev, **split.settings(Config, settings))  # type: ignore[arg-type]
    scores = metrics.summarize(questions, split.held_out(model, questions, dev, Reader.outcomes))
    scores["folds"] = split.of_example.tolist()
    return scores


def compare(first: Contender, second: Contender, test: Iterable[Question]) -> Comparison:
    """The difference in accuracy, with its 95% interval and p-value from a bootstrap over stories.

    Either side may be predictions from elsewhere, as `score` takes them.
    """
    questions = checked_questions(test, "compare")

    def counts(contender: Contender) -> Counts:
        if isinstance(contender, Reader):
            contender = [outcome.together for outcome in contender.outcomes(questions)]
        return metrics.by_story(questions, metrics.hits(questions, metrics.checked_scores(questions, contender)))

    return paired_bootstrap("accuracy", counts(first), counts(second), metrics.mean_from_sums)
