"""Words with their times: the cues of SRT and WebVTT, Whisper's segments, and lines that open with a time."""

import html
import io
import re
from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise
from pathlib import Path
from typing import NamedTuple

import webvtt

from rnncore_jax.errors import InputError
from rnncore_jax.text.blocks import with_line_feeds
from rnncore_jax.text.records import json_object

Times = tuple[float, float]  # Start and end, in seconds.
_TIMING = re.compile(r"\s*[\d:.,]+\s*-->")
_SRT_CUE = re.compile(rf"^(?=\d+\n{_TIMING.pattern})", re.MULTILINE)
_WORD_TIME = re.compile(r"<[\d:]+\.\d+>")
_MARKUP = re.compile(
    rf"</?(?:[biucv]|font|lang|ruby|rt)(?:[ .][^<>]*)?>|\{{\\[^{{}}]*\}}|{_WORD_TIME.pattern}", re.IGNORECASE
)
_CLOCK = r"[0-9]{1,3}(?::[0-9]{2}){1,2}(?:[.,][0-9]{1,3})?"
_STAMP = re.compile(rf"^[ \t]*[\[(]?({_CLOCK})(?: *--> *({_CLOCK}))?(?:[\])]|(?!\S))", re.MULTILINE)
_FEWEST_STAMPS = 3


class Cue(NamedTuple):
    text: str
    start: float
    end: float
    voice: str | None = None  # The speaker, where WebVTT names one.


def cues_in(text: str) -> dict[int, Cue]:
    r"""Each cue that has words, under the offset at which it opens. There are none in a text without times.

    >>> [(at, cue.text, cue.start) for at, cue in cues_in("0:05 so\n0:07 we left\n1:00 at last").items()]
    [(0, 'so', 5.0), (8, 'we left', 7.0), (21, 'at last', 60.0)]
    """
    text = text.replace("\ufeff", " ")
    lines = io.StringIO(text, newline="").readlines()
    if is_subtitles(lines):
        found = dict(zip(_cue_offsets(lines), list(subtitle_cues(lines, "the subtitles"))))
    else:
        found = _stamped_lines(with_line_feeds(text))
    return {at: cue._replace(text=" ".join(cue.text.split())) for at, cue in found.items() if cue.text.strip()}


def is_subtitles(lines: Sequence[str]) -> bool:
    opening = _opening(lines)
    return opening[0].startswith("WEBVTT") or (opening[0].isdecimal() and bool(_TIMING.match(opening[1])))


def subtitle_cues(lines: Sequence[str], owner: Path | str) -> Iterator[Cue]:
    format = "vtt" if _opening(lines)[0].startswith("WEBVTT") else "srt"
    text = "\n".join(line.rstrip("\r\n") for line in lines).strip()
    if format == "srt":  # A number before times starts a cue, so blank lines may be missing, or stand within one.
        text = _SRT_CUE.sub("\n", "\n".join(filter(None, map(str.strip, lines)))).strip()
    try:
        captions = webvtt.from_buffer(io.StringIO(text), format=format).captions
    except (webvtt.errors.MalformedFileError, webvtt.errors.MalformedCaptionError, ValueError) as error:
        raise InputError(f"{owner}: neither SRT nor WebVTT ({error})") from error
    if lost := sum(bool(_TIMING.match(line)) for line in lines) - len(captions):
        raise InputError(f"{owner}: {lost} of its cues cannot be read; each needs its times, and in SRT its number")
    is_rolling, shown = bool(_WORD_TIME.search(text)), ""  # Live captions show the line before once more.
    for caption in captions:
        said = [line for raw in caption.lines if (line := html.unescape(_MARKUP.sub("", raw)).strip())]
        new = said[1:] if is_rolling and said[:1] == [shown] else said
        shown = said[-1] if said else shown
        seconds = caption.start_time.in_milliseconds() / 1000, caption.end_time.in_milliseconds() / 1000
        yield Cue(" ".join(new), *checked_times(seconds, f"{owner}: the cue at {caption.start}"), caption.voice)


def whisper_cues(result: object, path: Path) -> Iterator[Cue]:
    """Whisper has `segments`. In `transformers` it has `chunks`, and the last one's end may be null."""
    segments = result.get("segments", result.get("chunks")) if isinstance(result, dict) else result
    if not isinstance(segments, list):
        raise InputError(f"{path}: expected Whisper's JSON, with a list of 'segments' or 'chunks'")
    for number, value in enumerate(segments, 1):
        where = f"{path}: segment {number}"
        segment = json_object(value, where, "text")
        times = segment.get("timestamp", [segment.get("start"), segment.get("end")])
        if isinstance(times, list) and times[1:] == [None]:
            times = [times[0], times[0]]
        if not isinstance(text := segment["text"], str):
            raise InputError(f"{where}: 'text' must be a string")
        yield Cue(text, *checked_times(times, where))


def checked_times(times: object, owner: str = "a Transcript") -> Times:
    try:
        start, end = map(float, times)  # type: ignore[call-overload]
    except (TypeError, ValueError) as error:
        raise InputError(f"{owner}: expected a start and an end in seconds, not {times!r:.80}") from error
    if not 0 <= start <= end < float("inf"):
        raise InputError(f"{owner}: the times {start} and {end} must be in order, finite and not negative")
    return start, end


def clock(seconds: float) -> str:
    """
    >>> clock(65.9), clock(3725)
    ('1:05', '1:02:05')
    """
    minutes, second = divmod(int(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{second:02}" if minutes >= 60 else f"{minutes}:{second:02}"


def _opening(lines: Sequence[str]) -> tuple[str, str]:
    """The first two lines that are not blank."""
    filled = filter(None, map(str.strip, lines))
    return next(filled, ""), next(filled, "")


def _cue_offsets(lines: Sequence[str]) -> Iterator[int]:
    """A cue opens with its times, or with the number or the name above them."""
    offsets = list(accumulate(map(len, lines), initial=0))
    filled = [number for number, line in enumerate(lines) if line.strip()]
    for above, number in pairwise(filled):
        if _TIMING.match(lines[number]):
            is_name = above == number - 1 and not lines[above - 1].strip()
            yield offsets[above if is_name or lines[above].strip().isdecimal() else number]


def _stamped_lines(text: str) -> dict[int, Cue]:
    """The text must open with a time, and its times must be in order. A cue without an end lasts until the next."""
    stamps = list(_STAMP.finditer(text))
    starts = [_seconds(stamp[1]) for stamp in stamps]
    if len(stamps) < _FEWEST_STAMPS or text[: stamps[0].start()].strip() or starts != sorted(starts):
        return {}
    ends = [_seconds(stamp[2]) if stamp[2] else later for stamp, later in zip(stamps, [*starts[1:], starts[-1]])]
    stops = [*(stamp.start() for stamp in stamps[1:]), len(text)]
    return {
        stamp.start(): Cue(text[stamp.end() : stop], *checked_times((start, end), f"the line at {stamp[1]}"))
        for stamp, stop, start, end in zip(stamps, stops, starts, ends)
    }


def _seconds(time: str) -> float:
    return sum(float(part) * 60**place for place, part in enumerate(reversed(time.replace(",", ".").split(":"))))
