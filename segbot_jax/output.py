"""Segments as text, JSON Lines or HTML."""

import dataclasses
import json
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from rnncore_jax.cli.page import escape, page, shaded
from rnncore_jax.text.cues import clock
from rnncore_jax.text.display import one_line
from segbot_jax.segments import Segment


class Result(NamedTuple):
    """Of one document. The last two are there if they were asked for."""

    id: object
    segments: list[Segment]
    n_best: list[tuple[list[Segment], float]] | None = None
    boundaries: tuple[list[str], list[float]] | None = None  # The units, and their boundary probabilities.


Results = Iterable[Result]


def in_code_points(segments: list[Segment]) -> list[Segment]:
    """Segments of a tokenised document, as spans of its units joined by spaces."""
    spans: list[Segment] = []
    for one in segments:
        start, text = spans[-1].end if spans else 0, one.text if one is segments[-1] else f"{one.text} "
        spans.append(dataclasses.replace(one, start=start, end=start + len(text), text=text))
    return spans


def as_text(results: Results) -> Iterator[str]:
    """A segment a line, and a blank line between documents."""
    for position, (_, segments, *_) in enumerate(results):
        yield "\n" * bool(position) + "".join(f"{line}\n" for one in segments if (line := one_line(_shown(one))))


def as_jsonl(results: Results, ensemble: bool) -> Iterator[str]:
    fields = [field.name for field in dataclasses.fields(Segment) if ensemble or field.name != "disagreement"]

    def listed(segments: list[Segment]) -> list[dict[str, object]]:
        return [{name: value for name in fields if (value := getattr(one, name)) is not None} for one in segments]

    for id, segments, n_best, boundaries in results:
        record = {"id": id, "segments": listed(segments)}
        if n_best is not None:
            record["n_best"] = [{"segments": listed(own), "log_probability": log_p} for own, log_p in n_best]
        if boundaries is not None:
            record["units"], record["boundary_probabilities"] = boundaries
        yield json.dumps(record) + "\n"


def as_html(results: Results) -> Iterator[str]:
    def section(id: object, segments: list[Segment]) -> str:
        spans = "".join(shaded(_shown(one), one.probability**3, f"p = {one.probability:.2f}") for one in segments)
        return f'<h2>{escape(id)}</h2>\n<p class="segments">{spans}</p>\n'

    note = "The darker a segment, the surer the model is of its end. Hover for the probability."
    return page("SegBot", note, (section(result.id, result.segments) for result in results))


def _shown(segment: Segment) -> str:
    if segment.times is None:
        return segment.text
    return f"[{'-'.join(map(clock, segment.times))}] {segment.speech}\n"
