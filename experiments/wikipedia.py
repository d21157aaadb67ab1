"""Running prose from the Wikispeedia articles, which are hard-wrapped plain text."""

import random
import re
from collections.abc import Iterator
from pathlib import Path

from experiments.corpora import SOURCES, corpus
from rnncore_jax.text.files import read_lines

_PROSE_LINE = re.compile(r"   \S+( {1,2}\S+)*")  # Headings have no indent. Tables and lists have more, or wide gaps.
_PERSONAL = re.compile(r"\b(?:[Yy]ou|[Ww]e|[Mm]y|me|our|your|I (?:am|was|have|had|do|will|think|would))\b|n't\b|\?")


def paragraphs(path: Path) -> Iterator[str]:
    """Without the banner, the headings, tables, captions and the footer."""
    body = "".join(read_lines(path)).partition("Retrieved from")[0]
    for block in re.split(r"\n\s*\n", body):
        lines = block.splitlines()
        if len(lines) > 1 and all(map(_PROSE_LINE.fullmatch, lines)) and re.search(r'[.?!]["\')]?$', lines[-1]):
            yield " ".join(block.split())


def sample(data_dir: Path | None, words: int, personal_share: float) -> list[str]:
    """Paragraphs drawn from all articles. A smaller sample is part of a larger one.

    An encyclopedia has little speech, so `personal_share` of the words are from paragraphs with "you", "we" and such.
    """
    used = re.compile(SOURCES["wikispeedia"].used)
    files = sorted(path for path in corpus("wikispeedia", data_dir).iterdir() if used.fullmatch(path.name))
    pool = list(dict.fromkeys(paragraph for path in files for paragraph in paragraphs(path)))
    random.Random(0).shuffle(pool)
    room, chosen = {True: words * personal_share, False: words * (1 - personal_share)}, []
    for paragraph in pool:
        if room[is_personal := bool(_PERSONAL.search(paragraph))] > 0:
            room[is_personal] -= len(paragraph.split())
            chosen.append(paragraph)
    return chosen
