"""Every member's probabilities for every question of a corpus."""

from collections.abc import Iterator
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Float

from amrnn_jax.batching import Examples
from amrnn_jax.corpus import Corpus, Example
from amrnn_jax.layout import Batch
from amrnn_jax.model import read
from amrnn_jax.params import Params
from rnncore_jax.model.capacity import batch_budget
from rnncore_jax.nn.masking import masked_softmax
from rnncore_jax.nn.trees import over_members
from rnncore_jax.runtime import compiled
from rnncore_jax.text.shapes import fixed_batches

_BATCH_WORDS = 8192  # Of stories.
_TEXT_WORDS_A_STORY_WORD = 8  # A row with more words in its questions and choices counts as a longer story.


class Prediction(NamedTuple):
    probabilities: Float[np.ndarray, "members choices"]
    attention: Float[np.ndarray, "hops words"]  # The question's, as the members' mean.
    support: Float[np.ndarray, "choices words"]  # The same of each choice in the last hop, if choices attend.
    example: Example


@compiled
def predict_batch(members: Params, batch: Batch) -> tuple[Array, Array, Array]:
    def of_one_member(params: Params) -> tuple[Array, Array, Array]:
        scores, attention = read(params, batch)
        return scores, attention[:, :, :, 0], attention[-1:, :, :, 1:].sum(0)

    scores, attention, support = over_members(of_one_member, members)
    return masked_softmax(scores, batch.choice_mask), attention.mean(0), support.mean(0)


def batches(corpus: Corpus, budget: int = _BATCH_WORDS) -> Iterator[tuple[list[Example], Batch]]:
    """Batches for prediction, each with its examples."""
    rows = [row for example in corpus.examples for row in _within_budget(example)]
    examples = Examples(corpus._replace(examples=rows))
    lengths = [max(len(row.story), row.text_words // _TEXT_WORDS_A_STORY_WORD) for row in rows]
    for chosen, sizes in fixed_batches(lengths, budget, lambda x: examples.measure(np.array(x)), 64):
        yield examples.take(np.array(chosen)), examples.collate(np.array(chosen), sizes)


def _within_budget(example: Example) -> list[Example]:
    """Questions that together would overfill a batch get a row each."""
    if example.text_words <= _BATCH_WORDS * _TEXT_WORDS_A_STORY_WORD:
        return [example]
    return [example._replace(items=[item]) for item in example.items]


def predict(members: Params, corpus: Corpus) -> list[Prediction]:
    """In the order of the questions."""
    found = {}
    for group, batch in batches(corpus, batch_budget(_BATCH_WORDS, len(jax.tree.leaves(members)[0]))):
        probabilities, attention, support = jax.device_get(predict_batch(members, batch))
        for row, example in enumerate(group):
            for column, item in enumerate(example.items):
                choices, words = slice(len(item.texts) - 1), slice(len(example.story))
                own = probabilities[:, row, column, choices], attention[:, row, column, words]
                found[item.position] = Prediction(*own, support[row, column, choices, words], example)
    return [found[position] for position in range(len(found))]
