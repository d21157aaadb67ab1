"""Reading labelled documents in whichever format they come."""

import re
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from rnncore_jax.errors import InputError
from rnncore_jax.text.files import Paths, extension, list_files, read_lines
from segbot_jax.documents import Document
from segbot_jax.formats import conllu, jsonl, rst, sections

READERS: dict[str, Callable[[Sequence[str], Path], list[Document]]] = {
    "conllu": conllu.read_conllu,
    "tok": partial(conllu.read_conllu, sentences=False),
    "jsonl": jsonl.read_segments,
    "edus": rst.read_edus,
    "dis": rst.read_dis,
    "rs3": rst.read_rs3,
    "choi": sections.read_sections,
    "wiki": sections.read_sections,
}
_ALIASES = {"conll": "conllu", "json": "jsonl", "ndjson": "jsonl", "rs4": "rs3", "ref": "choi"}
_OPENINGS = {
    "conllu": re.compile(r"#\s*(newdoc|sent_id|text =)|1(-\d+)?(\t[^\t]*){8}"),
    "jsonl": re.compile(r'\[?\s*\{\s*"'),
    "dis": re.compile(r"\(\s*Root\b"),
    "rs3": re.compile(r"<(\?xml|rst)\b"),
    "wiki": sections.SEPARATOR,
}


def named_format(path: Path) -> str | None:
    name = _ALIASES.get(extension(path), extension(path))
    return name if name in READERS else None


def _detect(lines: Sequence[str], path: Path) -> str:
    number, first = next(((n, line.strip()) for n, line in enumerate(lines, 1) if line.strip()), (1, ""))
    name = named_format(path) or next((name for name, opening in _OPENINGS.items() if opening.match(first)), None)
    if name is None:
        cause = f"no segment labels in a known format; name one of {', '.join(READERS)}" if first else "no documents"
        raise InputError(f"{path}:{number}: {cause}")
    return name


def read(paths: Paths, format: str | None = None) -> list[Document]:
    """The labelled documents in files and folders. The format follows from the extension, or else the first line."""
    if format is not None and format not in READERS:
        raise InputError(f"unknown format {format!r}; choose from {', '.join(READERS)}")
    documents = []
    for path in list_files(paths):
        lines = list(read_lines(path))
        if not (found := READERS[format or _detect(lines, path)](lines, path)):
            raise InputError(f"{path}:1: no documents")
        documents += found
    return documents
