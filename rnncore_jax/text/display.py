"""Text that is safe to show, and tables."""

import re
from collections.abc import Iterable, Sequence

_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def one_line(text: str) -> str:
    r"""White space folded, and control characters spelled out so that a terminal cannot act on them.

    >>> print(one_line(" a\r\n\x1b[2Jb"))
    a \x1b[2Jb
    """
    return visible(" ".join(text.split()))


def visible(text: str) -> str:
    """With control characters spelled out, but for tabs and line breaks."""
    return _CONTROL.sub(lambda match: match[0] if match[0] in "\t\r\n" else ascii(match[0])[1:-1], text)


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """A Markdown table with aligned columns, readable as it is and ready for a document."""
    cells = [list(header), *([str(cell) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells)]
    cells.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(cell.ljust(width) for cell, width in zip(row, widths))} |" for row in cells)
