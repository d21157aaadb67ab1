"""What a speech recogniser writes: subtitles, Whisper's JSON, or plain text."""

import os
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Self

from rnncore_jax.errors import InputError
from rnncore_jax.text.cues import Cue, Times, checked_times, is_subtitles, subtitle_cues, whisper_cues
from rnncore_jax.text.files import extension, read_lines
from rnncore_jax.text.records import parse_json
from rnncore_jax.text.sentences import is_run_on, sentence_offsets


class Transcript(tuple[str, ...]):
    """Sentences, and in `times` the start and end of each, in seconds. It serves wherever a list of sentences does."""

    times: tuple[Times, ...]

    def __new__(cls, sentences: Iterable[str], times: Iterable[Times]) -> Self:
        transcript = super().__new__(cls, sentences)
        transcript.times = tuple(map(checked_times, times))
        if len(transcript.times) != len(transcript):
            raise InputError(f"a Transcript has {len(transcript)} sentences, but {len(transcript.times)} times")
        return transcript

    def __getnewargs__(self) -> tuple[tuple[str, ...], tuple[Times, ...]]:  # type: ignore[override]
        return tuple(self), self.times

    def cues(self) -> list[Cue]:
        return [Cue(sentence, *times) for sentence, times in zip(self, self.times)]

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
    if not any(map(str.strip, lines)):
        raise InputError(f"{path}: the file is empty")
    if extension(path) in ("srt", "vtt") or is_subtitles(lines):
        cues = subtitle_cues(lines, path)
    elif extension(path) == "json":
        cues = whisper_cues(parse_json("".join(lines), path), path)
    else:
        return "".join(lines)
    spoken = [cue._replace(text=" ".join(cue.text.split())) for cue in cues if cue.text.strip()]
    if not spoken:
        raise InputError(f"{path}: no cue has any words; in WebVTT a blank line ends a cue")
    return Transcript.of(sorted(spoken, key=lambda cue: cue.start))
