"""DISRPT's `.conllu` and `.tok` files in every label spelling, and GUM's `dep/` files."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from rnncore_jax.errors import InputError
from segbot_jax.documents import Document

_START = re.compile(r"BeginSeg=Yes|Seg=B-seg|Discourse=.*", re.IGNORECASE)
_INSIDE = re.compile(r"Seg=(O|I-seg)", re.IGNORECASE)
_CONNECTIVE = re.compile(r"(Seg|Conn)=[BI]-Conn", re.IGNORECASE)
_NEW_DOCUMENT = re.compile(r"#\s*newdoc(?:[ _]id\s*=\s*(.*)|\s*)", re.IGNORECASE)
_ID = re.compile(r"\d+([-.]\d+)?")


@dataclass
class _Block:
    """One document's rows."""

    id: str
    lines: list[int] = field(default_factory=list)  # The index of each word's line.
    words: list[str] = field(default_factory=list)
    starts: list[int] = field(default_factory=list)
    sentences: list[int] = field(default_factory=list)


def _columns(line: str) -> list[str]:
    return line.rstrip("\r\n").rstrip(" \t").split("\t")


def _blocks(lines: Sequence[str], path: Path) -> list[_Block]:
    blocks = [_Block(path.name.partition(".")[0] or path.name)]
    for index, line in enumerate(lines):
        if named := _NEW_DOCUMENT.fullmatch(line.strip()):
            blocks.append(_Block(named[1] or f"{path.name}:{index + 1}"))
        if not line.strip() or line.lstrip().startswith("#"):
            continue
        columns, block = _columns(line), blocks[-1]
        number = columns[0].strip()
        if len(columns) not in (9, 10) or not _ID.fullmatch(number):
            raise InputError(f"{path}:{index + 1}: expected a token number and 9 more tab-separated columns")
        if not number.isdecimal():  # A multiword range or an empty node.
            continue
        labels = columns[-1].split("|")
        if any(map(_CONNECTIVE.fullmatch, labels)):
            raise InputError(f"{path}:{index + 1}: the labels mark connectives, not segments")
        if number == "1" or not block.words:  # Numbering restarts with each sentence; blank lines are less sure.
            block.sentences.append(len(block.words))
        if any(map(_START.fullmatch, labels)):
            block.starts.append(len(block.words))
        block.lines.append(index)
        block.words.append(columns[1])
    return [block for block in blocks if block.words]


def read_conllu(lines: Sequence[str], path: Path, sentences: bool = True, labelled: bool = True) -> list[Document]:
    """Without `sentences`, as in `.tok`, a document is one sequence."""
    blocks = _blocks(lines, path)
    for block in blocks:
        hidden = [line for line, word in zip(block.lines, block.words) if word and not word.strip("_")]
        if 2 * len(hidden) > max(len(block.words), 4):
            raise InputError(f"{path}:{hidden[0] + 1}: the words are underscores; restore the licensed text first")
    if labelled and blocks and not any(block.starts for block in blocks):
        line = blocks[0].lines[0] + 1
        raise InputError(f"{path}:{line}: no segment labels (BeginSeg=Yes, Seg=B-seg or Discourse=) in the file")
    return [Document(one.id, one.words, one.starts, one.sentences if sentences else None) for one in blocks]


def relabel(lines: Sequence[str], path: Path, predicted: Iterable[Sequence[int]]) -> Iterator[str]:
    """The file line for line, with its segment labels replaced by each document's predicted starts."""
    blocks = _blocks(lines, path)
    words = {line for block in blocks for line in block.lines}
    starts = {block.lines[start] for block, own in zip(blocks, predicted) for start in own}
    items = [item for line in sorted(words) for item in _columns(lines[line])[-1].split("|")]
    opening = next(filter(_START.fullmatch, items), "BeginSeg=Yes")
    opening = "Discourse=_" if opening.lower().startswith("discourse") else opening  # No relation is predicted.
    inside = next(filter(_INSIDE.fullmatch, items), None)
    for index, line in enumerate(lines):
        columns = _columns(line)
        if not _ID.fullmatch(columns[0].strip()):
            yield line
            continue
        old = [] if columns[-1] == "_" else columns[-1].split("|")
        labels = [i for i, item in enumerate(old) if _START.fullmatch(item) or _INSIDE.fullmatch(item)]
        if index not in words and not labels:
            yield line
            continue
        new = [item for i, item in enumerate(old) if i not in labels]
        if label := opening if index in starts else inside:
            new.insert(labels[0] if labels else len(new), label)
        yield "\t".join([*columns[:-1], "|".join(new) or "_"]) + line[len(line.rstrip("\r\n")) :]
