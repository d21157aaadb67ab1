"""TOEFL listening comprehension from manual transcripts. About 35 minutes on two CPU cores."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Unpack

import numpy as np

import amrnn_jax as amrnn
from amrnn_jax import Question, metrics
from experiments import toefl_controls as controls
from experiments.corpora import corpus
from experiments.harness import Cells, Described, Options, Place, describe, mean_of_members, percent, run
from rnncore_jax.text.encoder import Encoder

ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
MINILM: Options = {"encoder": ENCODER, "hashes": 0, "epochs": 10}
FOLDS: Options = {**MINILM, "members": 2, "epochs": 6}
HOPS_ONLY: Options = {**MINILM, "evidence": False, "epochs": 5}


class Result(Described, total=False):
    test: metrics.AnswerScores
    wrong_story: float
    gap_interval: list[float]
    word_errors: dict[str, metrics.AnswerScores]
    baselines: dict[str, float]


def read_splits(place: Place) -> list[list[Question]]:
    return [amrnn.read(corpus("toefl-qa", place.data_dir) / part) for part in ("train", "dev", "test")]


def train_and_test(
    place: Place, word_errors: Sequence[float] = (), start: amrnn.Reader | None = None, **settings: Unpack[Options]
) -> Result:
    train, dev, test = read_splits(place)
    model = amrnn.fit(train, dev, out=place.out, init_from=start, **settings | {"members": 8})
    wrong_story = model.evaluate(controls.wrong_story(test))["accuracy"]
    noisy = {f"{rate:.0%}": model.evaluate(controls.with_word_errors(test, rate)) for rate in word_errors}
    return {"test": model.evaluate(test), "wrong_story": wrong_story, "word_errors": noisy, **describe(model)}


def hops_only(hops: int, attention: str, place: Place) -> Result:
    return train_and_test(place, **HOPS_ONLY | {"hops": hops, "attention": attention})


def transfer(place: Place) -> Result:
    """One model is trained on MCTest and DREAM, and all eight members go on from it."""
    mctest, dream = corpus("mctest", place.data_dir) / "MCTest", corpus("dream", place.data_dir)
    train, dev = (amrnn.read([mctest / f"mc500.{part}.tsv", dream / f"{part}.json"]) for part in ("train", "dev"))
    start = amrnn.fit(train, dev, out=place.out.with_name("mctest-and-dream"), epochs=5, batch_size=32, buckets=3)
    return train_and_test(place, start=start, epochs=6)


def cross_validation(place: Place, folds: int = 5) -> Result:
    """On train and dev, by story. The last epoch is kept, so a fold plays no part in training its model."""
    train, dev, _ = read_splits(place)
    stories = list(dict.fromkeys(question.story for question in train + dev))
    fold = {story: i % folds for i, story in enumerate(stories)}
    asked: list[Question] = []
    right, wrong = list[bool](), list[bool]()
    for k in range(folds):
        rest, held_out = ([one for one in train + dev if (fold[one.story] == k) == held] for held in (False, True))
        model = amrnn.fit(rest, out=place.out / str(k), **FOLDS)
        asked += held_out
        for hits, questions in ((right, held_out), (wrong, controls.wrong_story(held_out))):
            hits += metrics.hits(held_out, [answer.probabilities for answer in model.answer_many(questions)])
    interval, trivial = metrics.interval_by_story(asked, right), metrics.baselines(asked)
    test = metrics.AnswerScores(accuracy=float(np.mean(right)), metric="accuracy", interval=interval, baselines=trivial)
    gap = metrics.interval_by_story(asked, np.subtract(right, wrong, dtype=float).tolist())
    return {"test": test, "wrong_story": float(np.mean(wrong)), "gap_interval": gap, **describe(model)}


def baselines(place: Place) -> Result:
    test = read_splits(place)[2]
    windows, similar = list(map(controls.sliding_window, test)), controls.similarity(Encoder.load(ENCODER), test)
    found = {"sliding_window": metrics.score(test, windows)["accuracy"]}
    found["similarity"] = metrics.score(test, similar)["accuracy"]
    return {"baselines": metrics.baselines(test) | found}


ROWS: dict[str, Callable[[Place], Result]] = {
    "baselines": baselines,
    "paper": partial(train_and_test, preset="paper", epochs=8),
    "default": partial(train_and_test, epochs=8),
    "default-after-mctest-and-dream": transfer,
    "default-minilm": partial(train_and_test, word_errors=(0.1, 0.2, 0.3, 0.4), **MINILM),
    "default-minilm-cross-validation": cross_validation,
    "0-hops": partial(hops_only, 0, "word"),
    **{
        f"{hops}-hops-{attention}": partial(hops_only, hops, attention)
        for attention in ("word", "sentence")
        for hops in (1, 2, 3)
    },
}


def cells(row: str, result: Result) -> Cells:
    def scores(test: metrics.AnswerScores) -> list[str]:
        members = mean_of_members(test) if "members" in test else "-"
        return [members, percent(test["accuracy"]), " to ".join(map(percent, test["interval"]))]

    if "baselines" in result:
        return [[name.replace("_", " "), "-", percent(value), "-", "-"] for name, value in result["baselines"].items()]
    noisy: Cells = [
        [f"{row}, {rate} simulated word errors", *scores(test), "-"]
        for rate, test in result.get("word_errors", {}).items()
    ]
    return [[row, *scores(result["test"]), percent(result["wrong_story"])], *noisy]


def main(argv: Sequence[str] | None = None) -> None:
    run(
        "amrnn_toefl", __doc__, ROWS, ["row", "mean of 8 seeds", "ensemble", "95% interval", "wrong story"], cells, argv
    )


if __name__ == "__main__":
    main()
