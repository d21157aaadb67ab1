"""Rebuilds the ready model of topics. On two CPU cores it trains for 20 minutes, after about an hour of encoding.

To ship the result, copy model.json and weights.safetensors from OUT/topics/model into segbot_jax/bundled_topics.
"""

import random
import shutil
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

import segbot_jax as segbot
from experiments.corpora import openstax
from experiments.corpora.heading_levels import HeadingLevels
from experiments.corpora.topics import qmsum, textbook, wikispeedia
from experiments.harness import Cells, Described, Options, Place, describe, run
from experiments.ready_models.topic_augmentation import (
    abridged,
    as_sentences,
    by_paragraph,
    captioned,
    glued,
    joined,
    laid_out,
    plain,
    thinned,
)
from segbot_jax import Document
from segbot_jax.metrics import SegmentScores
from segbot_jax.segmenter import TOPICS_ENCODER

MODEL: Options = {
    "encoder": TOPICS_ENCODER.revision,
    "cohesion": True,
    "repetition": True,
    "openings": True,
    "structure": True,
    "regularity": 0.9,
    "hazard_offset": 2.0,  # This is the default. Giving it stops `fit` from adapting it to the corpus.
    "window": 256,
}
TRAINING: Options = {"batch_size": 16, "buckets": 2, "dropout": 0.3}
TRAINING |= {"learning_rate": 4e-3, "schedule": "cosine", "warmup": 50, "weight_decay": 0.3}
TRAINING_BOOKS = [book for book in openstax.BOOKS if book not in (openstax.DEV_BOOK, openstax.TEST_BOOK)]

# Further documents, as fractions of the number of articles.
_ABRIDGED = 0.3
_GLUED = 0.1
_MEETING_COPIES = 6  # The meetings have only 2% of the boundaries.
_CHAPTER_PAGES = 4  # Every other run of this many pages is also read as one document.
# One in so many documents is also rewritten as speech. Each new text costs a pass of the encoder.
_SPOKEN_ARTICLES = 16
_SPOKEN_PAGES = 4
_SPOKEN_MEETINGS = 3


class Texts(NamedTuple):
    """Holds labelled documents of the three kinds."""

    articles: Sequence[Document]
    pages: Sequence[Document]
    meetings: Sequence[Document]


class Result(Described):
    """Holds the model's scores on each development set, by the kind of text."""

    dev: dict[str, dict[str, SegmentScores]]


def training_set(texts: Texts, seed: int) -> list[Document]:
    """Mix the texts, in random layouts, with the other forms of them that topic_augmentation.py makes."""
    rng = random.Random(seed)
    articles, pages, meetings = texts
    written = [*articles, *pages, *meetings]
    written += [abridged(article, rng) for article in rng.sample(articles, round(_ABRIDGED * len(articles)))]
    written += [joined(pages[first : first + _CHAPTER_PAGES]) for first in range(0, len(pages), 2 * _CHAPTER_PAGES)]
    written += [thinned(meeting, rng) for meeting in meetings for _ in range(_MEETING_COPIES)]
    written += map(as_sentences, meetings[1::_SPOKEN_MEETINGS])
    return [
        *(laid_out(document, rng) for document in written),
        *captioned(articles[::_SPOKEN_ARTICLES]),
        *captioned(pages[::_SPOKEN_PAGES]),
        *captioned(meetings[::_SPOKEN_MEETINGS]),
        *(glued(articles, rng) for _ in range(round(_GLUED * len(articles)))),
    ]


def development_sets(every: Texts, main: Texts) -> dict[str, dict[str, list[Document]]]:
    """Return the development documents by kind of text and by form, without paragraph breaks.

    `every` has a boundary at every heading, and `main` has the same texts with boundaries at the main headings alone.
    """
    rng = random.Random(0)
    sets = {
        "articles": {
            "every heading": every.articles,
            "main headings": main.articles,
            "abridged, main headings": [abridged(article, rng) for article in main.articles],
            "captions": captioned(every.articles[::5]),
        },
        "textbook": {
            "every heading": every.pages,
            "main headings": main.pages,
            "captions": captioned(every.pages[::3]),
        },
        "meetings": {
            "turns": every.meetings,
            "sentences": list(map(as_sentences, every.meetings)),
            "captions": captioned(every.meetings),
        },
    }
    return {
        kind: {form: [plain(one) for one in documents if len(one.starts) > 1] for form, documents in forms.items()}
        for kind, forms in sets.items()
    }


def build(place: Place) -> Result:
    """Train the three members, save their ensemble, and score it on the development sets.

    A first model learns where paragraphs start, which is like the task and has several times as many examples. From
    it, member 0 learns every heading and member 2 the main ones. Member 1 learns the main ones from member 0.
    Nothing here scores a test set. `experiments.tables.ready_topics` scores the model that is shipped.
    """
    articles, dev_articles, _ = wikispeedia(place.data_dir)
    meetings, dev_meetings, _ = qmsum(place.data_dir)
    levels = HeadingLevels.fit(place.data_dir, articles)

    def pages(books: Sequence[str], main_only: bool) -> list[Document]:
        return [page for book in books for page in textbook(book, place.data_dir, main_only)]

    every = Texts(articles, pages(TRAINING_BOOKS, main_only=False), meetings)
    main = Texts(levels.main_sections(articles), pages(TRAINING_BOOKS, main_only=True), meetings)
    paragraphs = list(map(by_paragraph, (*every.articles, *every.pages)))
    first = segbot.fit(paragraphs, out=place.out / "paragraphs", epochs=3, **MODEL | TRAINING)

    def member(number: int, texts: Texts, start: segbot.Segmenter, epochs: int) -> segbot.Segmenter:
        settings = TRAINING | {"epochs": epochs, "seed": number}
        return segbot.fit(training_set(texts, number), out=place.out / f"member-{number}", init_from=start, **settings)

    of_every_heading = member(0, every, first, epochs=4)
    of_main_headings = [member(1, main, of_every_heading, epochs=2), member(2, main, first, epochs=3)]
    model = segbot.stack([of_every_heading, *of_main_headings])
    shutil.rmtree(place.out / "model", ignore_errors=True)
    model.save(place.out / "model")

    dev = development_sets(
        Texts(dev_articles, pages([openstax.DEV_BOOK], main_only=False), dev_meetings),
        Texts(levels.main_sections(dev_articles), pages([openstax.DEV_BOOK], main_only=True), dev_meetings),
    )
    scores = {kind: {form: model.evaluate(part) for form, part in forms.items()} for kind, forms in dev.items()}
    return {"dev": scores, **describe(model)}


def cells(row: str, result: Result) -> Cells:
    """List each development set's Pk, and last the mean over the kinds of text, by which the model was chosen."""

    def errors(scores: SegmentScores) -> np.ndarray:
        return np.array([scores["pk"], *scores["members"]["scores"]], float)

    dev = result["dev"]
    lines = [(kind, form, errors(scores)) for kind, forms in dev.items() for form, scores in forms.items()]
    by_kind = [np.mean(list(map(errors, forms.values())), axis=0) for forms in dev.values()]
    lines.append(("mean over the kinds", "", np.mean(by_kind, axis=0)))
    return [[kind, form, *(f"{pk:.3f}" for pk in own)] for kind, form, own in lines]


def main(argv: Sequence[str] | None = None) -> None:
    header = ["kind", "development set", "Pk", "member 0", "member 1", "member 2"]
    run("ready_models.topics", __doc__, {"topics": build}, header, cells, argv, name="topics_model")


if __name__ == "__main__":
    main()
