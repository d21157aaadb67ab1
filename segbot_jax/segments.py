"""Segments, and the way back from a model's units to the text that they came from."""

from bisect import bisect_left
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from types import MappingProxyType
from typing import NamedTuple

from rnncore_jax.nn.arrays import AnyArray
from rnncore_jax.text.blocks import Span
from rnncore_jax.text.cues import Cue, Times
from segbot_jax.documents import Document
from segbot_jax.windows import Cut

Text = str | Sequence[str] | Document | AnyArray


@dataclass(frozen=True)
class Segment:
    """`start` and `end` count code points of a string, or units of anything else.

    `probability` is the pointer's for this end, given the segment's start. Under a threshold, a count or limits, it is
    the probability that any segment ends here. `disagreement` is its standard deviation among the members.
    A segment of a timed transcript has `times`, in seconds, and `speech`: its words without times or markup.
    """

    start: int
    end: int
    text: str
    probability: float
    disagreement: float = 0.0
    times: Times | None = None
    speech: str | None = None


class Parsed(NamedTuple):
    text: Text
    document: Document | None  # None for a blank text.
    offsets: Sequence[int]  # Where each unit starts, and then where the last one ends.
    whole: Sequence[Span] = ()  # What no limit may cut, in order.
    cues: Mapping[int, Cue] = MappingProxyType({})  # Under their offsets, in order.

    def placed(self, cuts: Sequence[Cut]) -> list[Cut]:
        """The cuts at offsets, in place of units. A blank string is one segment."""
        if self.document is None:
            return [Cut(len(self.text), 1.0, 0.0)] if isinstance(self.text, str) and self.text else []
        return [cut._replace(stop=self.offsets[cut.stop]) for cut in cuts]

    def segments(self, placed: Sequence[Cut]) -> list[Segment]:
        cue_offsets, cues = list(self.cues), list(self.cues.values())
        units = self.document.units if self.document and self.document.has_words else ()
        segments, start = [], 0
        for end, probability, disagreement in placed:
            own_cues = cues[bisect_left(cue_offsets, start) : bisect_left(cue_offsets, end)]
            text = self.text[start:end] if isinstance(self.text, str) else " ".join(units[start:end])
            segments.append(Segment(start, end, text, probability, disagreement, *_spoken(own_cues)))
            start = end
        return segments


def _spoken(cues: Sequence[Cue]) -> tuple[Times, str] | tuple[None, None]:
    if not cues:
        return None, None
    return (min(cue.start for cue in cues), max(cue.end for cue in cues)), " ".join(cue.text for cue in cues)
