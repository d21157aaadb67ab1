"""Every member's probabilities for every question of a corpus."""

from collections.abc import Iterator
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Float

from amrnn_jax.batching import Examples
from amrnn_jax.corpus import Corpus, Example
from amrnn_jax.layout import Batch
from amrnn_jax.model import Params, forward
from rnncore_jax.nn.masking import masked_softmax
from rnncore_jax.nn.trees import over_members
from rnncore_jax.runtime import compiled
from rnncore_jax.text.shapes import fixed_batches

_BATCH_WORDS = 8192


class Prediction(NamedTuple):
    probabilities: Float[np.ndarray, "members choices"]
    attention: Float[np.ndarray, "hops words"]  # The members' mean.
    words: list[str]


@compiled
def predict_batch(members: Params, batch: Batch) -> tuple[Array, Array]:
    scores, attention = over_members(lambda params: forward(params, batch), members)
    return masked_softmax(scores, batch.choice_mask), attention.mean(0)


def batches(corpus: Corpus) -> Iterator[tuple[list[Example], Batch]]:
    """Batches for prediction, each with its examples."""
    examples = Examples(corpus)
    for chosen, sizes in fixed_batches(examples.lengths, _BATCH_WORDS, lambda x: examples.measure(np.array(x)), 64):
        yield examples.take(np.array(chosen)), examples.collate(np.array(chosen), sizes)


def predict(members: Params, corpus: Corpus) -> list[Prediction]:
    """In the order of the questions."""
    found = {}
    for group, batch in batches(corpus):
        probabilities, attention = jax.device_get(predict_batch(members, batch))
        for row, example in enumerate(group):
            for column, item in enumerate(example.items):
                own = (
                    probabilities[:, row, column, : len(item.texts) - 1],
                    attention[:, row, column, : len(example.story)],
                )
                found[item.position] = Prediction(*own, example.words)
    return [found[position] for position in range(len(found))]
