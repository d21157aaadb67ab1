"""This file joins the pieces of a text into chunks, and gives each chunk its overlap and its headings.

The chunks are those with the greatest total score, which dynamic programming finds. A chunk's score is the log odds
of a boundary at its end, plus a bonus that grows with its size.
"""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from os import PathLike, fspath
from typing import NamedTuple, Self

import numpy as np
import tokenizers
from jaxtyping import Float
from scipy.special import logit

from rnncore_jax.errors import InputError
from rnncore_jax.pretrained.bert_files import read_tokenizer
from rnncore_jax.pretrained.hub import Repository
from rnncore_jax.text.cues import Times, times_of
from rnncore_jax.text.markdown import Span
from rnncore_jax.text.outline import Outline
from rnncore_jax.text.transcripts import Speech, Transcript
from segbot_jax.chunking.pieces import Piece, Splitter
from segbot_jax.chunking.sizes import Measure, Sizes, Tokenizer, counting_tokens
from segbot_jax.decoding.segments import Parsed

_WORD = re.compile(r"\S+")
_LINE_BREAK = re.compile(r"[\r\n]+(?=[ \t]*\S)")  # Before a line that is not blank.
_MOST_LOG_ODDS = 20.0
# A chunk that leaves the share u of its room unused earns 1 - u**2 times this. It was chosen on the textbook rows of
# experiments/tables/retrieval.py.
_SIZE_BONUS = 2.0
_HEADING_BONUS = 1e3  # With it, every heading starts a chunk unless `min_size` forbids that.
_TOO_SMALL_COST = 1e7  # Of a chunk under `min_size`.


@dataclass(frozen=True)
class Chunk:
    """A `Chunk` is one part of a text for a search index, as `Segmenter.chunk` returns it.

    Attributes:
        start: The offset of its first character in the text, or in a transcript's file.
        end: The offset after its last.
        text: The text between those offsets. In a timed transcript it has only the words, without times or markup.
        headings: The titles of the headings under which it opens, from the highest down.
        times: In a timed transcript, the chunk's start and end in seconds.

    Example:
        >>> import segbot_jax as segbot
        >>> segbot.load().chunk("# Bees\\n\\nThey hum.", 100)
        [Chunk(start=0, end=17, text='# Bees\\n\\nThey hum.', headings=('Bees',), times=None)]
    """

    start: int
    end: int
    text: str
    headings: tuple[str, ...] = ()
    times: Times | None = None


class Chunker(NamedTuple):
    """Cuts texts into chunks of the given sizes."""

    sizes: Sizes
    measure: Measure

    @classmethod
    def of(cls, max_size: int, min_size: int = 0, overlap: int = 0, tokenizer: Tokenizer | None = None) -> Self:
        """Check the arguments of `Segmenter.chunk`, and load a tokenizer that is given by name."""
        sizes = Sizes(max_size, min_size, overlap)
        if isinstance(tokenizer, str | PathLike):
            tokenizer = _named_tokenizer(fspath(tokenizer))
        return cls(sizes, len if tokenizer is None else counting_tokens(tokenizer))

    def chunks(self, parsed: Parsed, probability: Float[np.ndarray, "units"]) -> list[Chunk]:
        """Cut a text that is not blank, given the probability of a boundary after each of its units."""
        text = str(parsed.text)
        outline = Outline() if parsed.speech else Outline.of(text)
        room = self.sizes.max_size - self.sizes.overlap
        log_odds = np.minimum(logit(probability.astype(float)), _MOST_LOG_ODDS).tolist()
        pieces = list(Splitter(text, outline, self.measure, room).pieces(parsed.offsets, log_odds))
        for number, (piece, following) in enumerate(pairwise(pieces)):
            if _opens_section(text, outline, following.start):
                pieces[number] = piece._replace(log_odds=piece.log_odds + _HEADING_BONUS)

        spans = list(self._joined(text, pieces, room))
        chunks = []
        for previous, own in zip([None, *spans], spans):
            start = own.start
            if previous and self.sizes.overlap and not _opens_section(text, outline, own.start):
                start = self._overlap_start(text, previous, own, parsed.offsets)
            chunks.append(Chunk(start, own.end, text[start : own.end], outline.path(*own)))
        return _in_transcript(chunks, parsed.speech) if parsed.speech else chunks

    def _joined(self, text: str, pieces: Sequence[Piece], most: int) -> Iterator[Span]:
        """Yield the spans of the best chunks.

        They are chosen by an estimate of their sizes, in which a piece counts for what it adds to the piece before it.
        But a tokenizer may split the joined text in another way, so each chunk is measured whole, and one that proves
        too large is cut again under a lower limit.
        """
        alone = np.array([self.measure(text[piece.start : piece.end]) for piece in pieces])
        in_pairs = np.array([self.measure(text[left.start : right.end]) for left, right in pairwise(pieces)], int)
        through = np.cumsum([alone[0], *np.maximum(in_pairs - alone[:-1], 0)])
        gains = np.array([piece.log_odds for piece in pieces])
        stops = best_chunks(through - alone, through, gains, self.sizes.min_size, most)
        for first, stop in pairwise([0, *stops]):
            span = Span(pieces[first].start, pieces[stop - 1].end)
            excess = self.measure(text[span.start : span.end]) - (self.sizes.max_size - self.sizes.overlap)
            if excess > 0:
                estimate = through[stop - 1] - through[first] + alone[first]
                yield from self._joined(text, pieces[first:stop], min(most, estimate) - excess)
            else:
                yield span

    def _overlap_start(self, text: str, previous: Span, own: Span, unit_starts: Sequence[int]) -> int:
        """Return where a chunk starts once it repeats the end of the previous one: whole units, lines or words."""
        most = self.sizes.overlap + self.measure("")

        def fits(start: int) -> bool:
            repeated = self.measure(text[start : previous.end])
            return repeated <= most and self.measure(text[start : own.end]) <= self.sizes.max_size

        units = unit_starts[bisect_right(unit_starts, previous.start) : bisect_left(unit_starts, previous.end)]
        lines = [line_break.end() for line_break in _LINE_BREAK.finditer(text, *previous)]
        _, *later_words = _WORD.finditer(text, *previous)
        words = [word.start() for word in later_words if any(map(str.isalnum, word[0]))]  # No bare mark, such as "|".
        for starts in (units, lines, words):
            if (first := bisect_left(starts, True, key=fits)) < len(starts):
                return starts[first]
        return own.start


def as_words(text: object) -> str | Speech:
    """Return a text in a form whose characters can be counted, and refuse any other."""
    if isinstance(text, Transcript):
        return text.speech()
    if not isinstance(text, str | Speech):
        raise InputError(f"only a string or a transcript can be cut into chunks, not {type(text).__name__}")
    return text


def best_chunks(
    before: Float[np.ndarray, "pieces"],
    through: Float[np.ndarray, "pieces"],
    gains: Float[np.ndarray, "pieces"],
    least: int,
    most: int,
) -> list[int]:
    """Return the stops of the chunks with the greatest total score. One piece may always be a chunk.

    A chunk from piece i to piece j has the size `through[j] - before[i]`, and its end earns `gains[j]`.

    >>> best_chunks(np.arange(0, 40, 10), np.arange(10, 50, 10), np.array([-1.0, -3, -9, 0]), least=20, most=30)
    [2, 4]
    """
    totals = np.zeros(len(gains) + 1)  # For each stop, the best score of the pieces before it.
    starts = np.zeros(len(gains) + 1, int)  # For each stop, where the last chunk then starts.
    earliest = np.searchsorted(np.maximum.accumulate(before), through - most)
    for last, first in enumerate(np.minimum(earliest, np.arange(len(gains))).tolist()):
        sizes = through[last] - before[first : last + 1]
        unused = 1 - sizes / max(most, 1)
        options = totals[first : last + 1] + _SIZE_BONUS * (1 - unused**2) - _TOO_SMALL_COST * (sizes < least)
        starts[last + 1] = first + options.argmax()
        totals[last + 1] = options.max() + gains[last]
    stops = [len(gains)]
    while starts[stops[-1]]:
        stops.append(int(starts[stops[-1]]))
    return stops[::-1]


def _opens_section(text: str, outline: Outline, offset: int) -> bool:
    """Say whether a heading starts at an offset, with no other heading right above it."""
    heading = outline.at(offset)
    if heading is None or text[heading.start : offset].strip():
        return False
    above = outline.at(heading.start - 1)
    return above is None or bool(text[above.end : heading.start].strip())


def _in_transcript(chunks: Sequence[Chunk], speech: Speech) -> list[Chunk]:
    """Give the chunks of a transcript their times, and move their offsets from its words to its file."""
    ends = [*(following.start() for following in _next_words(chunks[:-1], speech.text)), len(speech.text)]
    edges = sorted({*(chunk.start for chunk in chunks), *ends} - {0})
    in_source = {0: 0, **dict(zip(edges, speech.source_offsets(edges)))}
    return [
        Chunk(in_source[chunk.start], in_source[end], chunk.text, (), times_of(speech.between(chunk.start, chunk.end)))
        for chunk, end in zip(chunks, ends)
    ]


def _next_words(chunks: Sequence[Chunk], text: str) -> Iterator[re.Match[str]]:
    """Yield the first word after each chunk."""
    return filter(None, (_WORD.search(text, chunk.end) for chunk in chunks))


def _named_tokenizer(name: str) -> tokenizers.Tokenizer:
    """Load the tokenizer of a model in a folder or on the Hugging Face Hub."""
    written = read_tokenizer(Repository(name))
    try:
        return tokenizers.Tokenizer.from_str(written)
    except Exception as error:  # The library raises the base class.
        raise InputError(f"{name}: its tokenizer.json is damaged ({error})") from error
