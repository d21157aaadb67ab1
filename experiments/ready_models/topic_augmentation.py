"""Turns labelled documents into the other forms in which text comes, for a model that reads them all."""

import dataclasses
import random
import re
from collections.abc import Sequence
from itertools import accumulate, pairwise

import numpy as np

from rnncore_jax.text.sentences import split_sentences
from segbot_jax import Document

_WORD = re.compile(r"\w+(?:'\w+)?")
_LAYOUT_PERCENTS = (60, 25, 7, 8)  # Of documents with no breaks, their own, a few, and one before every unit.
_FEW_BREAKS = 0.25  # The fraction of its own breaks that a document with a few keeps.
# Each of these gives the least and the most.
_KEPT_FRACTION = (0.5, 1)
_KEPT_SENTENCES = (1, 4)  # Of a paragraph that is abridged.
_CAPTION_WORDS = (8, 20)
_PASSAGE_UNITS = (3, 15)
_FEWEST_PASSAGES = 3
_MOST_PASSAGES = 12


def plain(document: Document) -> Document:
    """Return the document without its paragraph breaks."""
    return dataclasses.replace(document, paragraphs=None)


def by_paragraph(document: Document) -> Document:
    """Return the document with its paragraphs as its segments, and without the breaks that would give them away."""
    return dataclasses.replace(document, starts=document.paragraphs or (0,), paragraphs=None)


def laid_out(document: Document, rng: random.Random) -> Document:
    """Give a document paragraph breaks of a random kind.

    It gets none, its own, a few of its own, or one before every unit, as in a list or between turns.
    """
    every = range(len(document.units))
    own = document.paragraphs or every
    few = [start for start in own if rng.random() < _FEW_BREAKS]
    (paragraphs,) = rng.choices([None, own, few, every], weights=_LAYOUT_PERCENTS)
    return dataclasses.replace(document, paragraphs=paragraphs)


def thinned(document: Document, rng: random.Random) -> Document:
    """Leave out up to about half of the units that open no segment, so that a copy is not quite the same."""
    kept_fraction = rng.uniform(*_KEPT_FRACTION)
    kept = [at for at in range(len(document.units)) if at in document.starts or rng.random() < kept_fraction]
    units = [document.units[at] for at in kept]
    starts = [kept.index(start) for start in document.starts]
    return Document(document.id, units, starts, level="topic")


def abridged(document: Document, rng: random.Random) -> Document:
    """Keep the first few sentences of most paragraphs, which makes a terse text that jumps about within its topics."""
    kept_fraction = rng.uniform(*_KEPT_FRACTION)
    kept: list[int] = []
    paragraphs = []
    for start, stop in pairwise([*(document.paragraphs or document.starts), len(document.units)]):
        if start in document.starts or rng.random() < kept_fraction:
            paragraphs.append(len(kept))
            kept += range(start, stop)[: rng.randint(*_KEPT_SENTENCES)]
    units = [document.units[at] for at in kept]
    starts = [kept.index(start) for start in document.starts]
    return Document(document.id, units, starts, level="topic", paragraphs=paragraphs)


def as_captions(document: Document, rng: random.Random) -> Document:
    """Rewrite a document as lines of one length, without stops or capitals.

    Each boundary moves to the nearest start of a line.
    """
    sentences = [_WORD.findall(unit.lower()) for unit in document.units]
    length = rng.randint(*_CAPTION_WORDS)
    words = [word for sentence in sentences for word in sentence]
    lines = [" ".join(words[at : at + length]) for at in range(0, len(words), length)]
    words_before = np.cumsum([0, *map(len, sentences)])
    starts = {min(round(words_before[start] / length), len(lines) - 1) for start in document.starts}
    return Document(document.id, lines, sorted(starts), level="topic")


def captioned(documents: Sequence[Document]) -> list[Document]:
    """Rewrite documents as captions, with a fixed seed.

    The same text then gives the same lines under any labels, so the encoder's cache serves every member's training.
    """
    rng = random.Random(0)
    return [as_captions(document, rng) for document in documents]


def as_sentences(meeting: Document) -> Document:
    """Split a meeting's turns into sentences, as in a transcript that does not say who speaks."""
    turns = [split_sentences(turn) for turn in meeting.units]
    sentences = [sentence for turn in turns for sentence in turn]
    before = list(accumulate(map(len, turns), initial=0))
    starts = {min(before[start], len(sentences) - 1) for start in meeting.starts}
    return Document(meeting.id, sentences, sorted(starts), level="topic")


def joined(pages: Sequence[Document]) -> Document:
    """Join pages of a book into one document, in which each page starts a segment."""
    units: list[str] = []
    starts: list[int] = []
    paragraphs: list[int] = []
    for page in pages:
        starts += [len(units) + start for start in page.starts]
        paragraphs += [len(units) + start for start in page.paragraphs or ()]
        units += page.units
    return Document(pages[0].id, units, starts, level="topic", paragraphs=paragraphs)


def glued(documents: Sequence[Document], rng: random.Random) -> Document:
    """Join short passages from unrelated documents into one, as in a digest of news."""
    passages = []
    count = rng.randint(_FEWEST_PASSAGES, min(_MOST_PASSAGES, len(documents)))
    for document in rng.sample(documents, count):
        start, end = rng.choice(list(pairwise([*document.starts, len(document.units)])))
        passages.append(document.units[start:end][: rng.randint(*_PASSAGE_UNITS)])
    starts = list(accumulate(map(len, passages[:-1]), initial=0))
    return Document("glued", [unit for passage in passages for unit in passage], starts, level="topic")
