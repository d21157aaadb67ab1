"""Decoding sequences of any length.

A long sequence is read a window at a time. Ends in a window's last quarter lack context on the right, so they are
dropped, and the next window opens at the last end that was kept. No boundary ever comes from a window's edge.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from rnncore_jax.data.table import Rows, Table
from rnncore_jax.runtime import compiled
from rnncore_jax.text.shapes import Sizes, fixed_batches
from segbot_jax.batching import Example, collate_units
from segbot_jax.corpus import Corpus
from segbot_jax.decoding import decode_together
from segbot_jax.layout import Batch
from segbot_jax.limits import UNLIMITED, Limits
from segbot_jax.model import Params

_BATCH_UNITS = 4096
decode_batch = compiled(decode_together)


class Cut(NamedTuple):
    """A segment's end, as the index after its last unit."""

    stop: int
    probability: float
    disagreement: float


def batches(table: Table, sequences: Sequence[Rows]) -> Iterator[tuple[list[int], Batch]]:
    """Batches for prediction, each with the indices of its sequences."""

    def measure(chosen: list[int]) -> Sizes:
        group = [sequences[i] for i in chosen]  # A floor on the distinct tokens keeps the shapes few.
        return table.measure(group, at_least=max(len(group[0]), 32) if len(sequences) == 1 else 1024)

    for chosen, sizes in fixed_batches(list(map(len, sequences)), _BATCH_UNITS, measure):
        yield (
            chosen,
            collate_units(table, [Example(sequences[i]) for i in chosen], sizes | {"unit lines": sizes["rows"]}),
        )


def find_cuts(members: Params, corpus: Corpus, least: int = 1, most: int = UNLIMITED) -> list[list[Cut]]:
    """Every document's cuts. Each round decodes one window of every unfinished sequence."""
    window, sequences = members.config.window, corpus.sequences
    cuts: list[list[Cut]] = [[] for _ in sequences]
    opening = dict.fromkeys(range(len(sequences)), 0)

    def limits(own: list[int], rows: int) -> Limits:
        context = np.zeros((2, rows), np.int32)
        context[0, : len(own)] = [opening[i] - (cuts[i][-1].stop if cuts[i] else 0) for i in own]
        context[1, : len(own)] = [max(len(sequences[i]) - opening[i] - window, 0) for i in own]
        return Limits(np.array(least, np.int32), np.array(most, np.int32), carried=context[0], beyond=context[1])

    def keep(i: int, ends: np.ndarray, probability: np.ndarray, disagreement: np.ndarray) -> None:
        start = opening.pop(i)
        final = start + window >= len(sequences[i])
        trusted = window if final else window - window // 4
        at = np.flatnonzero(ends[:trusted])
        cuts[i] += map(Cut, (at + start + 1).tolist(), probability[at].tolist(), disagreement[at].tolist())
        if not final:
            opening[i] = cuts[i][-1].stop if len(at) else start + trusted

    while pending := list(opening):
        launched = []
        for chosen, batch in batches(corpus.table, [sequences[i][opening[i] : opening[i] + window] for i in pending]):
            own = [pending[j] for j in chosen]
            bounds = None if (least, most) == (1, UNLIMITED) else limits(own, len(batch.mask))
            launched.append((own, decode_batch(members, batch, bounds)))
        for own, decoded in launched:
            for i, *row in zip(own, *map(np.asarray, decoded)):
                keep(i, *row)
    found: list[list[Cut]] = [[] for _ in corpus.documents]
    for (document, offset), own_cuts in zip(corpus.origins, cuts):
        found[document] += [Cut(stop + offset, *rest) for stop, *rest in own_cuts]
    return found
