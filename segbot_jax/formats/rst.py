"""The units of RST files: one a line (`.edus`), the leaves of a `.dis` tree, and rstWeb's `.rs3` and `.rs4`."""

import re
from collections.abc import Sequence
from pathlib import Path
from xml.etree import ElementTree

from rnncore_jax.errors import InputError
from segbot_jax.documents import Document

_BEFORE_A_NODE = re.compile(r"(?=\((?:leaf\s+\d+|span\s+\d+\s+\d+)\s*\))")


def _document(path: Path, units: Sequence[str]) -> list[Document]:
    texts = [text for unit in units if (text := unit.replace("<P>", " ").strip())]  # RST-DT's paragraph mark.
    return [Document.from_segments(path.name.partition(".")[0], texts)] if texts else []


def read_edus(lines: Sequence[str], path: Path) -> list[Document]:
    return _document(path, lines)


def read_dis(lines: Sequence[str], path: Path) -> list[Document]:
    """A leaf's text may hold brackets, and may run over several lines."""
    tree = "\n".join(line.rstrip("\r\n") for line in lines)
    units, depth, number = [], 0, 1
    for leaf in _BEFORE_A_NODE.split(tree):
        opening, closing = leaf.find("_!"), leaf.rfind("_!")
        if leaf.startswith("(leaf") and opening == closing:
            raise InputError(f"{path}:{number}: a leaf without (text _!..._!)")
        number += leaf.count("\n")
        if opening < closing:
            units.append(" ".join(part.strip() for part in leaf[opening + 2 : closing].split("\n") if part.strip()))
            leaf = leaf[:opening] + leaf[closing:]
        depth += leaf.count("(") - leaf.count(")")
    if depth:
        raise InputError(f"{path}:{len(lines)}: the tree's brackets do not balance")
    return _document(path, units)


def read_rs3(lines: Sequence[str], path: Path) -> list[Document]:
    text = "".join(lines)
    if "<!ENTITY" in text:
        line = text.count("\n", 0, text.index("<!ENTITY")) + 1
        raise InputError(f"{path}:{line}: XML entity definitions are not read")
    try:  # The text is decoded already, so a declared encoding would only mislead.
        root = ElementTree.fromstring(re.sub(r"\A(\s*)<\?xml[^>]*>", r"\1", text))
    except ElementTree.ParseError as error:
        raise InputError(f"{path}:{error.position[0]}: not valid XML ({error})") from error
    return _document(path, ["".join(segment.itertext()) for segment in root.iter("segment")])
