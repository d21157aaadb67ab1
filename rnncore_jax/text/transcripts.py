"""What a speech recogniser writes: subtitles, Whisper's JSON, or plain text."""

import html
import io
import os
import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, pairwise
from pathlib import Path
from typing import NamedTuple, Self

import webvtt

from rnncore_jax.errors import InputError
from rnncore_jax.text.files import extension, read_lines
from rnncore_jax.text.records import json_object, parse_json
from rnncore_jax.text.sentences import is_run_on, sentence_offsets

Times = tuple[float, float]  # Start and end, in seconds.
_TIMING = re.compile(r"\s*[\d:.,]+\s*-->")
_SRT_CUE = re.compile(rf"^(?=\d+\n{_TIMING.pattern})", re.MULTILINE)
_WORD_TIME = re.compile(r"<[\d:]+\.\d+>")
_MARKUP = re.compile(
    rf"</?(?:[biucv]|font|lang|ruby|rt)(?:[ .][^<>]*)?>|\{{\\[^{{}}]*\}}|{_WORD_TIME.pattern}", re.IGNORECASE
)


class Cue(NamedTuple):
    text: str
    start: float
    end: float


class Transcript(tuple[str, ...]):
    """Sentences, and in `times` the start and end of each, in seconds. It serves wherever a list of sentences does."""

    times: tuple[Times, ...]

    def __new__(cls, sentences: Iterable[str], times: Iterable[Times]) -> Self:
        transcript = super().__new__(cls, sentences)
        transcript.times = tuple(map(_checked_times, times))
        if len(transcript.times) != len(transcript):
            raise InputError(f"a Transcript has {len(transcript)} sentences, but {len(transcript.times)} times")
        return transcript

    def __getnewargs__(self) -> tuple[tuple[str, ...], tuple[Times, ...]]:  # type: ignore[override]
        return tuple(self), self.times

    @classmethod
    def of(cls, cues: Sequence[Cue]) -> Self:
        """A sentence lasts from the start of its first cue to the end of its last. One that runs on is cut at cues."""
        text = " ".join(cue.text for cue in cues)
        cue_starts = list(accumulate((len(cue.text) + 1 for cue in cues), initial=0))
        starts = set(sentence_offsets(text))
        for start, end in pairwise([*sorted(starts), len(text)]):
            if is_run_on(text[start:end]) or text[start:end].rstrip()[-1].isalnum():
                starts.update(cue_starts[bisect_left(cue_starts, start) : bisect_left(cue_starts, end)])

        def cue_at(offset: int) -> Cue:
            return cues[bisect_right(cue_starts, offset) - 1]

        sentences = {start: text[start:end].rstrip() for start, end in pairwise([*sorted(starts), len(text)])}
        times = [(cue_at(start).start, cue_at(start + len(one) - 1).end) for start, one in sentences.items()]
        return cls(sentences.values(), times)


def read_story(path: str | os.PathLike[str]) -> str | Transcript:
    """A Transcript from SRT, WebVTT or Whisper's JSON. Any other file is plain text."""
    path = Path(path)
    lines = list(read_lines(path))
    opening = [line.strip() for line in lines if line.strip()][:2]
    if not opening:
        raise InputError(f"{path}: the file is empty")
    if extension(path) in ("srt", "vtt") or opening[0].startswith("WEBVTT") or _TIMING.match(opening[-1]):
        cues = _subtitle_cues(lines, path, "vtt" if opening[0].startswith("WEBVTT") else "srt")
    elif extension(path) == "json":
        cues = _whisper_cues(parse_json("".join(lines), path), path)
    else:
        return "".join(lines)
    spoken = [cue._replace(text=" ".join(cue.text.split())) for cue in cues if cue.text.strip()]
    if not spoken:
        raise InputError(f"{path}: no cue has any words; in WebVTT a blank line ends a cue")
    return Transcript.of(sorted(spoken, key=lambda cue: cue.start))


def _subtitle_cues(lines: Sequence[str], path: Path, format: str) -> Iterator[Cue]:
    text = "\n".join(line.rstrip("\r\n") for line in lines).strip()
    if format == "srt":  # A number before times starts a cue, so blank lines may be missing, or stand within one.
        text = _SRT_CUE.sub("\n", "\n".join(filter(None, map(str.strip, lines)))).strip()
    try:
        captions = webvtt.from_buffer(io.StringIO(text), format=format).captions
    except (webvtt.errors.MalformedFileError, webvtt.errors.MalformedCaptionError, ValueError) as error:
        raise InputError(f"{path}: neither SRT nor WebVTT ({error})") from error
    if lost := sum(bool(_TIMING.match(line)) for line in lines) - len(captions):
        raise InputError(f"{path}: {lost} of its cues cannot be read; each needs its times, and in SRT its number")
    is_rolling, shown = bool(_WORD_TIME.search(text)), ""  # Live captions show the line before once more.
    for caption in captions:
        said = [line for raw in caption.lines if (line := html.unescape(_MARKUP.sub("", raw)).strip())]
        new = said[1:] if is_rolling and said[:1] == [shown] else said
        shown = said[-1] if said else shown
        seconds = caption.start_time.in_milliseconds() / 1000, caption.end_time.in_milliseconds() / 1000
        yield Cue(" ".join(new), *_checked_times(seconds, f"{path}: the cue at {caption.start}"))


def _whisper_cues(result: object, path: Path) -> Iterator[Cue]:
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
        yield Cue(text, *_checked_times(times, where))


def _checked_times(times: object, owner: str = "a Transcript") -> Times:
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
