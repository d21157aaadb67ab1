"""Topic corpora with a sentence a line: Choi's `==========` and Wiki-727K's `========,level,title`."""

import re
from collections.abc import Sequence
from pathlib import Path

from segbot_jax.documents import Document

SEPARATOR = re.compile(r"={10}|={8},\d+,.*")


def read_sections(lines: Sequence[str], path: Path) -> list[Document]:
    """Titles, empty sections and Wiki-727K's `***LIST***` placeholders are left out."""
    sentences: list[str] = []
    starts = {0}
    for line in map(str.strip, lines):
        if SEPARATOR.fullmatch(line):
            starts.add(len(sentences))
        elif line and line.rstrip(".") != "***LIST***":
            sentences.append(line)
    # Choi's file names repeat across folders, so the path is the id.
    return [Document(str(path), sentences, sorted(starts - {len(sentences)}), level="topic")] if sentences else []
