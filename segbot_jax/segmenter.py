"""A trained SegBot, from raw text to segments."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING

import jax
import numpy as np

from rnncore_jax.errors import InputError
from rnncore_jax.model.ensemble import Model
from rnncore_jax.model.locations import Folder
from rnncore_jax.model.statistics import spread
from rnncore_jax.nn.arrays import AnyArray
from rnncore_jax.nn.recurrence import Layout
from rnncore_jax.nn.trees import over_members
from rnncore_jax.plots import heat_map
from rnncore_jax.text.streams import in_groups
from segbot_jax import metrics
from segbot_jax.batching import Example, Examples, epochs
from segbot_jax.config import Config
from segbot_jax.corpus import Corpus, encode_corpus
from segbot_jax.documents import Document, checked_documents
from segbot_jax.layout import Batch
from segbot_jax.limits import checked_limits, divisible
from segbot_jax.model import Params, init, log_probabilities
from segbot_jax.pointer import Pointer
from segbot_jax.raw_text import parse
from segbot_jax.windows import Cut, find_cuts

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Text = str | Sequence[str] | Document | AnyArray
BUNDLED = Path(__file__).with_name("bundled")
_GROUP = 100_000  # Characters, or units, of a stream that are decoded together.


@dataclass(frozen=True)
class Segment:
    """`start` and `end` count code points of a string, or units of anything else.

    `probability` is the pointer's for this end, and `disagreement` its standard deviation among the members.
    """

    start: int
    end: int
    text: str
    probability: float
    disagreement: float = 0.0


class Segmenter(Model[Config, Params]):
    """One SegBot or an ensemble of them. Made by `fit`, `new` and `load`."""

    kind, config_type, init = "segbot", Config, staticmethod(init)

    def segment(self, text: Text, *, min_units: int = 1, max_units: int | None = None) -> list[Segment]:
        """Cut a string, a list of tokens (of sentences, for topics), a Document, or an array with a vector per unit.

        The segments of a string join to it exactly. No segment exceeds `max_units`, and none is under `min_units`
        unless the length of the input leaves no other way.
        """
        return self.segment_many([text], min_units=min_units, max_units=max_units)[0]

    def segment_many(
        self, texts: Iterable[Text], *, min_units: int = 1, max_units: int | None = None
    ) -> list[list[Segment]]:
        """What `segment` gives for each text, computed in batches."""
        return list(self.segment_stream(texts, min_units=min_units, max_units=max_units))

    def segment_stream(
        self, texts: Iterable[Text], *, min_units: int = 1, max_units: int | None = None
    ) -> Iterator[list[Segment]]:
        """`segment_many` for more texts than fit in memory: it reads ahead by one group of batches."""
        if isinstance(texts, str):
            raise InputError("expected several texts; for one string, call segment")
        limits = checked_limits(min_units, max_units)
        for group in in_groups(texts, _size, _GROUP):
            parsed = [self._parse(text) for text in group]
            cuts = iter(self._cuts([document for document, _ in parsed if document], *limits))
            for text, (document, offsets) in zip(group, parsed):
                if document is None:
                    yield [Segment(0, len(text), text, 1.0)] if isinstance(text, str) and text else []
                    continue
                segments, start, separator = [], 0, " " if document.has_words else ""
                for stop, probability, disagreement in next(cuts):
                    end = offsets[stop]
                    piece = text[start:end] if isinstance(text, str) else separator.join(document.units[start:end])
                    segments.append(Segment(start, end, piece, probability, disagreement))
                    start = end
                yield segments

    def evaluate(self, examples: Iterable[Document]) -> metrics.SegmentScores:
        """Scores as fractions; docs/results.md defines them."""
        corpus = self.encode(checked_documents(examples, "evaluate"))
        cuts, metric = find_cuts(self.predictors, corpus), metrics.headline(self.config.level)
        scores = metrics.score(corpus.documents, metrics.starts_of(cuts))
        alone = self.member_scores(corpus) if len(self.usable) > 1 else [scores]
        scores["calibration_error"] = metrics.calibration(corpus.documents, cuts, self.config.by_sentence)
        scores["members"] = spread(self.by_member(one[metric] for one in alone))
        return scores

    def batches(self, examples: Iterable[Document], *, epoch: int | None = None) -> Sequence[Batch]:
        """The documents in the model's own vocabulary: in order, or shuffled as in that `epoch` of `fit`."""
        return epochs(self.encode(checked_documents(examples, "batches")), self.config).batches(epoch)

    def encode(self, documents: Sequence[Document]) -> Corpus:
        documents = [document.read_as(self.config) for document in documents]
        return encode_corpus(documents, self.featurizer, self.config, cache=True)

    def member_scores(self, corpus: Corpus) -> list[metrics.PointScores]:
        """What each usable member scores alone."""
        cuts = (find_cuts(self.member(index).predictors, corpus) for index in self.usable)
        return [metrics.point_scores(corpus.documents, metrics.starts_of(own)) for own in cuts]

    def plot_pointer(self, text: Text) -> "Figure":
        """A matplotlib heat map of the pointer's distribution at each step, for a short text read as one sequence."""
        document, _ = self._parse(text)
        if document is None or len(document.units) > self.config.window:
            raise InputError(f"plot_pointer needs a text of 1 to {self.config.window} units")
        corpus = encode_corpus([document], self.featurizer, self.config, spans=[[(0, len(document.units))]])
        ends = [cut.stop - 1 for cut in find_cuts(self.predictors, corpus)[0]]
        examples, only = Examples(corpus.table, [Example(corpus.sequences[0], ends)]), np.arange(1)
        batch = examples.collate(only, examples.measure(only))
        each = over_members(lambda params: log_probabilities(params, batch)[0], self.predictors)
        rows = [f"from {document.units[end + 1]}" for end in (-1, *ends[:-1])]
        return heat_map(np.exp(each).mean(0), rows, document.units, "p(end)")

    def _parse(self, text: Text) -> tuple[Document | None, Sequence[int]]:
        """The units of a text, and where each starts, followed by where the last one ends."""
        config = self.config
        if isinstance(text, Document):
            read = text.read_as(config)
            return read, range(len(read.units) + 1)
        if isinstance(text, np.ndarray | jax.Array):
            return Document.from_vectors("text", text, level=config.level) if len(text) else None, range(len(text) + 1)
        if not isinstance(text, str):
            return Document("text", text, level=config.level) if text else None, range(len(text) + 1)
        return parse(text, config)

    def _cuts(self, documents: list[Document], least: int, most: int) -> list[list[Cut]]:
        if not documents:
            return []
        spans = [_joined(document.sequences(self.config), least, most) for document in documents]
        return find_cuts(
            self.predictors, encode_corpus(documents, self.featurizer, self.config, spans=spans), least, most
        )


def _size(text: Text) -> int:
    if not isinstance(text, str | list | tuple | Document | np.ndarray | jax.Array) or getattr(text, "ndim", 2) != 2:
        raise InputError(f"expected a string, a list of strings, a matrix or a Document, not {type(text).__name__}")
    return len(text.units if isinstance(text, Document) else text)


def _joined(spans: list[tuple[int, int]], least: int, most: int) -> list[tuple[int, int]]:
    """Join neighbouring sentences wherever a cut between them would force a segment under the minimum."""
    total, cuts = spans[-1][1], [0]
    for _, stop in spans:
        before, after = divisible(stop - cuts[-1], least, most), divisible(total - stop, least, most)
        if stop == total or (before and (after or not divisible(total - cuts[-1], least, most))):
            cuts.append(stop)
    return list(pairwise(cuts))


def load(
    folder: Folder | None = None, *, pointer: Pointer | None = None, recurrence: Layout | None = None
) -> Segmenter:
    """Open a model folder, or the bundled English EDU model. A model with a `pointer` of your own needs it again.

    `recurrence` replaces the one that the model was trained with.
    """
    return Segmenter.load(BUNDLED if folder is None else folder, recurrence, pointer=pointer)
