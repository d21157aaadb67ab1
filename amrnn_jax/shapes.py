"""Batches for prediction. A lone question gets one of a few standard shapes, and a job gets shapes of its own."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from amrnn_jax.batching import Examples
from amrnn_jax.corpus import Corpus, Example
from amrnn_jax.layout import Batch
from rnncore_jax.data.table import distinct
from rnncore_jax.model.capacity import batch_budget
from rnncore_jax.text.shapes import fixed_batches

_BATCH_WORDS = 8192  # Of stories.
_TEXT_WORDS_A_STORY_WORD = 8  # A row with more words in its questions and choices counts as a longer story.
_Batches = Iterator[tuple[list[Example], Batch]]  # Each with its examples.


class Room(NamedTuple):
    """A standard shape, which holds one question."""

    story_words: int
    text_words: int  # Of the question and its choices together.
    choices: int

    def tokens(self, corpus: Corpus) -> int:
        """Half of a story's words are repeats, unless each has a vector of its own."""
        expects_repeats = corpus.table.is_by_word and self in _USUAL
        return self.story_words // (2 if expects_repeats else 1) + self.text_words

    def holds(self, corpus: Corpus, example: Example) -> bool:
        (item,) = example.items
        needs = len(example.story), item.text_words, len(item.texts) - 1
        has_room = all(need <= room for need, room in zip(needs, self))
        return has_room and len(distinct([example.story, *item.texts])) <= self.tokens(corpus)

    def collate(self, corpus: Corpus, example: Example) -> Batch:
        sizes = {"rows": 1, "questions": 1, "choices": self.choices, "distinct": self.tokens(corpus)}
        sizes |= {"length": self.story_words, "text words": self.text_words, "text lines": 2}  # The gaps need a second.
        return Examples(corpus._replace(examples=[example]), self.text_words).collate(np.zeros(1, int), sizes)


# From the cheapest up. The unusual ones waste more on padding than a model that is not warm would wait for a compiler.
_USUAL = (Room(384, 96, 5), Room(1024, 96, 5), Room(4096, 96, 5), Room(1024, 512, 16))
ROOMS = (*_USUAL, Room(16_384, 512, 16), Room(131_072, 96, 5), Room(8192, 8192, 256), Room(131_072, 1024, 32))


def batches(corpus: Corpus, members: int = 1, warm: bool = False) -> _Batches:
    """With `warm`, every question that fits a standard shape gets one, even in a large job."""
    is_lone = len(corpus.examples) == 1 and len(corpus.examples[0].items) == 1
    rest = corpus.examples
    if warm or (is_lone and corpus.table.chunks is None):
        rooms, rest = ROOMS if warm else _USUAL, []
        for question in (one for example in corpus.examples for one in _one_question_each(example)):
            if room := next((room for room in rooms if room.holds(corpus, question)), None):
                yield [question], room.collate(corpus, question)
            else:
                rest.append(question)
    if rest:
        yield from _fitted_batches(corpus._replace(examples=rest), batch_budget(_BATCH_WORDS, members))


def _fitted_batches(corpus: Corpus, budget: int) -> _Batches:
    rows = [row for example in corpus.examples for row in _within_budget(example)]
    examples = Examples(corpus._replace(examples=rows))
    lengths = [max(len(row.story), row.text_words // _TEXT_WORDS_A_STORY_WORD) for row in rows]
    for chosen, sizes in fixed_batches(lengths, budget, lambda x: examples.measure(np.array(x)), 64):
        yield examples.take(np.array(chosen)), examples.collate(np.array(chosen), sizes)


def _within_budget(example: Example) -> list[Example]:
    """Questions that together would overfill a batch get a row each."""
    if example.text_words <= _BATCH_WORDS * _TEXT_WORDS_A_STORY_WORD:
        return [example]
    return _one_question_each(example)


def _one_question_each(example: Example) -> list[Example]:
    return [example._replace(items=[item]) for item in example.items]
