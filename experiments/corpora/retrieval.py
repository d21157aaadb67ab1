"""Reads long texts, and questions whose answers are marked in them by character.

The benchmark's questions and marks are model-labelled. In a textbook, a rule finds the answers.
"""

import csv
import json
import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from experiments.corpora import openstax
from experiments.corpora.open_questions import ABOUT_OTHER_CHOICES
from experiments.corpora.sources import corpus
from rnncore_jax.text.markdown import Span
from rnncore_jax.text.sentences import split_sentences

_TEXTS = ("finance", "state_of_the_union", "wikitexts")
_WORD = re.compile(r"\w{3,}")
_STEM_LETTERS = 6
_ASKS_FOR_AN_EXCEPTION = re.compile(r"\b(not|except|false|incorrect)\b", re.IGNORECASE)  # No sentence answers that.
# The least share of the right choice's words, and of the question's, that an answering sentence has.
_LEAST_OF_CHOICE = 0.6
_LEAST_OF_QUESTION = 0.25


class Query(NamedTuple):
    """Holds a question, the name of the text that answers it, and the spans of the answer there."""

    question: str
    text: str
    spans: Sequence[Span]


class Collection(NamedTuple):
    """Holds texts by name, and the queries that are put to all of them together."""

    texts: dict[str, str]
    queries: list[Query]


def benchmark(data_dir: Path | None) -> Collection:
    """Read three of the five texts of Smith and Troynikov (2024), with their 317 questions. This is a test set."""
    folder = corpus("chunking", data_dir)
    texts = {name: (folder / "corpora" / f"{name}.md").read_text("utf-8") for name in _TEXTS}
    queries = []
    with (folder / "questions_df.csv").open(encoding="utf-8", newline="") as file:
        for row in csv.DictReader(file):
            if row["corpus_id"] in texts:
                spans = [Span(one["start_index"], one["end_index"]) for one in json.loads(row["references"])]
                queries.append(Query(row["question"], row["corpus_id"], spans))
    return Collection(texts, queries)


def textbook(book: str, data_dir: Path | None) -> Collection:
    """Pair a book's review questions and key terms with the sentences that answer them. This is a development set.

    The pages take turns among three layouts: Markdown, one paragraph on each line, and no layout at all.
    """
    collection = Collection({}, [])
    for number, page in enumerate(openstax.pages(book, data_dir)):
        layouts = (_as_markdown(page), "\n".join(page.paragraphs), " ".join(page.paragraphs))
        text = layouts[number % len(layouts)]
        collection.texts[page.id] = text
        for question, sentence in (*_answered(page), *_defined(page)):
            start = text.index(sentence)
            collection.queries.append(Query(question, page.id, [Span(start, start + len(sentence))]))
    return collection


def _as_markdown(page: openstax.Page) -> str:
    blocks = []
    for section in page.sections:
        blocks += [f"{'#' * (section.level + 1)} {section.heading}", *section.paragraphs]
    return "\n\n".join(blocks)


def _answered(page: openstax.Page) -> Iterator[tuple[str, str]]:
    """Yield each question with the sentence that has most of its words and its right choice's, if that has enough.

    Words that are rare on the page count more.
    """
    sentences = [sentence for paragraph in page.paragraphs for sentence in split_sentences(paragraph)]
    stems = list(map(_stems, sentences))
    counts = Counter(stem for own in stems for stem in own)

    def weight(words: set[str]) -> float:
        return math.fsum(math.log(1 + len(sentences) / (1 + counts[stem])) for stem in words)

    for question, choices, answer in page.exercises:
        asked = _stems(question)
        right = _stems(choices[answer])
        is_unfit = _ASKS_FOR_AN_EXCEPTION.search(question) or ABOUT_OTHER_CHOICES.search(choices[answer])
        if is_unfit or not asked or not right:
            continue
        shares = [(weight(own & right) / weight(right), weight(own & asked) / weight(asked)) for own in stems]
        (of_choice, of_question), sentence = max(zip(shares, sentences), key=lambda pair: sum(pair[0]))
        if of_choice >= _LEAST_OF_CHOICE and of_question >= _LEAST_OF_QUESTION:
            yield question, sentence


def _defined(page: openstax.Page) -> Iterator[tuple[str, str]]:
    """Yield a question about each key term, with the first sentence of the term's paragraph that has the term."""
    for term, paragraph in page.key_terms.items():
        if sentences := [sentence for sentence in split_sentences(paragraph) if term in sentence]:
            yield f"What is meant by {term}?", sentences[0]


def _stems(text: str) -> set[str]:
    return {word[:_STEM_LETTERS] for word in _WORD.findall(text.lower())}
