"""Topics on Choi's corpus and Wiki-50. About 5 minutes on two CPU cores."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Unpack

import segbot_jax as segbot
from experiments import choi
from experiments.corpora import corpus
from experiments.harness import Cells, Described, Options, Place, describe, run
from segbot_jax import Document, metrics
from segbot_jax.topics import sentence_vectors

MINILM: Options = {"encoder": "sentence-transformers/all-MiniLM-L6-v2"}
BY_DOCUMENT: Options = {**MINILM, "epochs": 12, "batch_size": 16, "dropout": 0.1}
DISJOINT: Options = {**MINILM, "epochs": 5, "batch_size": 32, "learning_rate": 5e-3, "dropout": 0.0}
TUNED: Options = {"neighbours": 12, "hidden": 48, "dropout": 0.2, "members": 4}
_PENALTIES = (1.0, 1.2, 1.4, 1.6, 1.8, 2.0, 2.5)


class Result(Described):
    test: metrics.SegmentScores
    baseline: dict[str, float]


def by_document(place: Place, **settings: Unpack[Options]) -> Result:
    train, dev, test = choi.split_by_document(choi.read_choi(corpus("choi", place.data_dir)))
    model = segbot.fit(train, dev, out=place.out, **BY_DOCUMENT | settings)
    baseline = {"lookup table": metrics.point_scores(test, choi.lookup_table(train, test))["pk"]}
    return {"test": model.evaluate(test), "baseline": baseline, **describe(model)}


def _untrained(model: segbot.Segmenter, dev: Sequence[Document], test: Sequence[Document]) -> dict[str, float]:
    """The best split of the model's own sentence vectors, with the penalty that wins on `dev`."""
    source, rules = model.featurizer.source, model.config.text_rules
    assert source is not None

    def errors(documents: Sequence[Document], penalties: Sequence[float]) -> list[float]:
        vectors = [sentence_vectors(source, document.units, rules, cache=True) for document in documents]
        return [metrics.point_scores(documents, [choi.best_split(own, p) for own in vectors])["pk"] for p in penalties]

    _, penalty = min(zip(errors(dev, _PENALTIES), _PENALTIES))
    return {"best split": errors(test, [penalty])[0]}


def by_passage(place: Place, wiki: bool = False, **settings: Unpack[Options]) -> Result:
    """Wiki-50 is scored with the model and the penalty that were chosen on Choi."""
    train, dev, test = choi.split_by_passage(choi.read_choi(corpus("choi", place.data_dir)))
    model = segbot.fit(
        train, dev, out=place.out.with_name("disjoint-default") if wiki else place.out, **DISJOINT | settings
    )
    test = segbot.read(corpus("wiki50", place.data_dir)) if wiki else test
    return {"test": model.evaluate(test), "baseline": _untrained(model, dev, test), **describe(model)}


ROWS: dict[str, Callable[[Place], Result]] = {
    "by-document-paper": partial(by_document, preset="paper"),
    "by-document-raw-vectors": partial(by_document, neighbours=0),
    "disjoint-paper": partial(by_passage, preset="paper", epochs=2),
    "disjoint-default": partial(by_passage, **TUNED),
    "wiki50-default": partial(by_passage, wiki=True, **TUNED),
}


def cells(row: str, result: Result) -> Cells:
    test, ((name, baseline),) = result["test"], result["baseline"].items()
    scores = [
        f"{test['pk']:.4f}",
        " to ".join(f"{bound:.4f}" for bound in test["interval"]),
        f"{test['window_diff']:.4f}",
    ]
    return [[row, *scores, f"{baseline:.4f} ({name})", f"{test['baselines']['no_cuts']:.3f}"]]


def main(argv: Sequence[str] | None = None) -> None:
    run(
        "segbot_topic",
        __doc__,
        ROWS,
        ["row", "Pk", "95% interval", "WindowDiff", "baseline Pk", "no cuts"],
        cells,
        argv,
    )


if __name__ == "__main__":
    main()
