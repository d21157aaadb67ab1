"""Scores the ready model of topics on every test set.

It takes about 25 minutes on two CPU cores, most of it for the encoder.
"""

from collections.abc import Callable, Sequence
from pathlib import Path

import segbot_jax as segbot
from experiments.corpora import choi, openstax
from experiments.corpora import topics as topic_corpora
from experiments.corpora.sources import corpus
from experiments.harness import Cells, Place, run
from experiments.ready_models.topic_augmentation import as_sentences, captioned, joined, plain
from experiments.tables.topic_baselines import HEADER, Scored, beside_baselines, cells, every_kth_paragraph
from rnncore_jax import plots

_HELD_OUT_BOOKS = (openstax.DEV_BOOK, openstax.TEST_BOOK)
_CAPTIONED = 100  # The most documents of each part.


def _scored(dev: Sequence[segbot.Document], test: Sequence[segbot.Document]) -> Scored:
    return beside_baselines(segbot.load("topics"), dev, test)


def _scored_as_captions(dev: Sequence[segbot.Document], test: Sequence[segbot.Document]) -> Scored:
    dev = dev[:_CAPTIONED]
    both = captioned([*dev, *test[:_CAPTIONED]])
    return _scored(both[: len(dev)], both[len(dev) :])


def _books(place: Place, main_only: bool = False) -> list[list[segbot.Document]]:
    """Return the pages of the development book and of the test book. As in Wiki-50, each has a boundary."""
    books = (topic_corpora.textbook(book, place.data_dir, main_only) for book in _HELD_OUT_BOOKS)
    return [[plain(page) for page in pages if len(page.starts) > 1] for pages in books]


def draw(article: segbot.Document, path: Path) -> None:
    """Draw the picture of docs/topics.md. It shows the article's own sections, and none of its words."""
    picture = segbot.load("topics").plot_boundaries(article)
    (axes,) = picture.axes
    for names in axes.child_axes:
        names.set_visible(False)
    axes.vlines(article.starts[1:], 0, 1, color="0.8", linewidth=3, zorder=0, label="a section starts")
    axes.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=2, frameon=False)
    plots.save(picture, path)


def wiki50(place: Place) -> Scored:
    """Score Wiki-50. It has no development part, so the best split takes its penalty from Wikispeedia's."""
    _, dev, _ = topic_corpora.wikispeedia(place.data_dir)
    return _scored(dev, topic_corpora.wiki50(place.data_dir))


def wikispeedia(place: Place) -> Scored:
    """Score the held-out articles without their paragraph breaks, and draw the manual's picture."""
    _, dev, test = topic_corpora.wikispeedia(place.data_dir)
    draw(plain(dev[0]), place.out.with_name("topics.png"))
    return _scored(dev, list(map(plain, test)))


def wikispeedia_paragraphs(place: Place) -> Scored:
    """Score the held-out articles with their paragraph breaks, which one more baseline uses too."""
    _, dev, test = topic_corpora.wikispeedia(place.data_dir)
    result = _scored(dev, test)
    result["baselines"] |= every_kth_paragraph(dev, test)
    return result


def wikispeedia_captions(place: Place) -> Scored:
    """Score held-out articles that were rewritten as captions."""
    _, dev, test = topic_corpora.wikispeedia(place.data_dir)
    return _scored_as_captions(dev, test)


def book(place: Place) -> Scored:
    """Score the test book's pages without their paragraph breaks, with every heading as a boundary."""
    return _scored(*_books(place))


def book_main(place: Place) -> Scored:
    """Score the test book's pages without their paragraph breaks, with only the main headings as boundaries."""
    return _scored(*_books(place, main_only=True))


def book_whole(place: Place) -> Scored:
    """Score all of the test book's pages as one document, without paragraph breaks."""
    dev, _ = _books(place)
    return _scored(dev, [plain(joined(topic_corpora.textbook(openstax.TEST_BOOK, place.data_dir)))])


def book_captions(place: Place) -> Scored:
    """Score pages of the test book that were rewritten as captions."""
    return _scored_as_captions(*_books(place))


def qmsum(place: Place) -> Scored:
    """Score QMSum's test meetings."""
    _, dev, test = topic_corpora.qmsum(place.data_dir)
    return _scored(dev, test)


def qmsum_sentences(place: Place) -> Scored:
    """Score QMSum's test meetings as sentences, with no sign of where a turn ends."""
    _, dev, test = topic_corpora.qmsum(place.data_dir)
    return _scored(list(map(as_sentences, dev)), list(map(as_sentences, test)))


def qmsum_captions(place: Place) -> Scored:
    """Score QMSum's test meetings, rewritten as captions."""
    _, dev, test = topic_corpora.qmsum(place.data_dir)
    return _scored_as_captions(dev, test)


def choi_passages(place: Place) -> Scored:
    """Score documents that were drawn from the test passages of Choi's corpus."""
    _, dev, test = choi.split_by_passage(choi.read_choi(corpus("choi", place.data_dir)))
    return _scored(dev, test)


ROWS: dict[str, Callable[[Place], Scored]] = {
    "wiki50": wiki50,
    "wikispeedia": wikispeedia,
    "wikispeedia-paragraphs": wikispeedia_paragraphs,
    "wikispeedia-captions": wikispeedia_captions,
    "book": book,
    "book-main": book_main,
    "book-whole": book_whole,
    "book-captions": book_captions,
    "qmsum": qmsum,
    "qmsum-sentences": qmsum_sentences,
    "qmsum-captions": qmsum_captions,
    "choi": choi_passages,
}


def cells_with_members(row: str, result: Scored) -> Cells:
    """Format a row as `topic_baselines.cells` does, and add each member's Pk."""
    (line,) = cells(row, result)
    return [[*line, *(f"{pk:.3f}" for pk in result["test"]["members"]["scores"])]]


def main(argv: Sequence[str] | None = None) -> None:
    header = [*HEADER, "member 0", "member 1", "member 2"]
    run("tables.ready_topics", __doc__, ROWS, header, cells_with_members, argv)


if __name__ == "__main__":
    main()
