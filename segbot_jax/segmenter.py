"""A trained SegBot, from raw text to segments."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from rnncore_jax.errors import InputError
from rnncore_jax.nn.weights import over_members, select
from rnncore_jax.plots import heat_map
from rnncore_jax.text.streams import in_groups
from rnncore_jax.text.tokens import sentence_offsets, sentence_starts, tokenize
from rnncore_jax.train.model import Model
from segbot_jax import metrics
from segbot_jax.batching import Corpus, Example, collate, encode_corpus, measure
from segbot_jax.config import Config
from segbot_jax.decoding import divisible
from segbot_jax.documents import Document
from segbot_jax.model import Params, init, log_probabilities
from segbot_jax.windows import Cut, checked_limits, find_cuts

Text = str | Sequence[str] | Document
BUNDLED = Path(__file__).with_name("bundled")
_GROUP = 100_000  # Characters, or units, of a stream that are decoded together.


@dataclass(frozen=True)
class Segment:
    """`start` and `end` count code points of a string, or units of a list or Document.

    `probability` is the pointer's for this end, and `disagreement` its standard deviation among the members.
    """

    start: int
    end: int
    text: str
    probability: float
    disagreement: float = 0.0


class Segmenter(Model[Config]):
    """One SegBot or an ensemble of them. Made by `fit` and `load`."""

    kind, config_type, init = "segbot", Config, staticmethod(init)

    def segment(self, text: Text, *, min_units: int = 1, max_units: int | None = None) -> list[Segment]:
        """Cut a string, a list of tokens (of sentences, for topics) or a Document.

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
                segments, start = [], 0
                for stop, probability, disagreement in next(cuts):
                    end = offsets[stop]
                    piece = text[start:end] if isinstance(text, str) else " ".join(document.units[start:end])
                    segments.append(Segment(start, end, piece, probability, disagreement))
                    start = end
                yield segments

    def evaluate(self, examples: Iterable[Document]) -> dict[str, Any]:
        """Scores as fractions; docs/results.md defines them."""
        documents = [document.read_as(self.config) for document in checked_documents(examples, "evaluate")]
        corpus = encode_corpus(documents, self.featurizer, self.config, cache=True)
        cuts = find_cuts(self._on_device, corpus)
        members = member_starts(self.params, corpus) if len(self.members) > 1 else [metrics.starts_of(cuts)]
        return metrics.summarize(documents, cuts, members, "f1" if self.config.level == "edu" else "pk")

    def plot_pointer(self, text: Text) -> Any:
        """A matplotlib heat map of the pointer's distribution at each step, for a short text read as one sequence."""
        document, _ = self._parse(text)
        if document is None or len(document.units) > self.config.window:
            raise InputError(f"plot_pointer needs a text of 1 to {self.config.window} units")
        corpus = encode_corpus([document], self.featurizer, self.config, spans=[[(0, len(document.units))]])
        group = [Example(corpus.sequences[0], [cut.stop - 1 for cut in find_cuts(self._on_device, corpus)[0]])]
        batch = collate(corpus.table, group, measure(corpus.table, group))
        each = over_members(lambda params: log_probabilities(params, batch)[0], self._on_device)
        rows = [f"from {document.units[end + 1]}" for end in (-1, *group[0].ends[:-1])]
        return heat_map(np.exp(each).mean(0), rows, document.units, "p(end)")

    def _parse(self, text: Text) -> tuple[Document | None, Sequence[int]]:
        """The units of a text, and where each starts, followed by where the last one ends."""
        config = self.config
        if isinstance(text, Document):
            read = text.read_as(config)
            return read, range(len(read.units) + 1)
        if not isinstance(text, str):
            return Document("text", text, level=config.level) if text else None, range(len(text) + 1)
        sentences = None
        if config.level == "topic":
            offsets = sentence_offsets(text)
            units = [text[start:end].strip() for start, end in pairwise([*offsets, len(text)])]
        else:
            units, offsets = tokenize(text, config.split_hyphens)
            sentences = sentence_starts(text, offsets) if config.split_sentences else None
        document = Document("text", units, sentences=sentences, level=config.level) if units else None
        return document, [*offsets, len(text)]

    def _cuts(self, documents: list[Document], least: int, most: int) -> list[list[Cut]]:
        if not documents:
            return []
        spans = [_joined(document.sequences(self.config), least, most) for document in documents]
        return find_cuts(
            self._on_device, encode_corpus(documents, self.featurizer, self.config, spans=spans), least, most
        )


def _size(text: Text) -> int:
    if not isinstance(text, str | list | tuple | Document):
        raise InputError(f"expected a string, a list of strings or a Document, not {type(text).__name__}")
    return len(text.units if isinstance(text, Document) else text)


def _joined(spans: list[tuple[int, int]], least: int, most: int) -> list[tuple[int, int]]:
    """Join neighbouring sentences wherever a cut between them would force a segment under the minimum."""
    total, cuts = spans[-1][1], [0]
    for _, stop in spans:
        before, after = divisible(stop - cuts[-1], least, most), divisible(total - stop, least, most)
        if stop == total or (before and (after or not divisible(total - cuts[-1], least, most))):
            cuts.append(stop)
    return list(pairwise(cuts))


def member_starts(members: Params, corpus: Corpus) -> list[metrics.Starts]:
    """What each member predicts alone."""
    return [metrics.starts_of(find_cuts(select(members, [i]), corpus)) for i in range(len(members.v))]


def checked_documents(documents: Iterable[Document], use: str) -> list[Document]:
    found = list(documents) if isinstance(documents, Iterable) else []
    if not found or not all(isinstance(document, Document) for document in found):
        raise InputError(f"{use} needs one or more Documents, such as those that read(path) returns")
    return found


def load(folder: str | os.PathLike[str] | None = None) -> Segmenter:
    """Open a model folder, or the bundled English EDU model."""
    return Segmenter.load(BUNDLED if folder is None else folder)
