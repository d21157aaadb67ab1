"""Every member's probabilities for every question of a corpus."""

from collections.abc import Iterator
from typing import NamedTuple

import jax
import numpy as np
from jax.stages import Lowered
from jaxtyping import Array, Float

from amrnn_jax.corpus import Corpus, Example
from amrnn_jax.layout import Batch
from amrnn_jax.model import read
from amrnn_jax.params import Params
from amrnn_jax.shapes import ROOMS, batches
from rnncore_jax.nn.masking import masked_softmax
from rnncore_jax.nn.trees import over_members
from rnncore_jax.runtime import compiled, two_at_a_time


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


def predict(members: Params, corpus: Corpus, *, warm: bool = False) -> list[Prediction]:
    """In the order of the questions."""
    found = {}
    calls = ((group, (members, batch)) for group, batch in batches(corpus, len(jax.tree.leaves(members)[0]), warm))
    for group, outputs in two_at_a_time(predict_batch, calls):
        probabilities, attention, support = jax.device_get(outputs)
        for row, example in enumerate(group):
            for column, item in enumerate(example.items):
                choices, words = slice(len(item.texts) - 1), slice(len(example.story))
                own = probabilities[:, row, column, choices], attention[:, row, column, words]
                found[item.position] = Prediction(*own, support[row, column, choices, words], example)
    return [found[position] for position in range(len(found))]


def standard_programs(members: Params, sample: Corpus) -> Iterator[Lowered]:
    """Those that `predict` runs with `warm`. The sample has one short question."""
    return (predict_batch.lower(members, room.collate(sample, sample.examples[0])) for room in ROOMS)
