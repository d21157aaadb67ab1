"""Text for a terminal."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def one_line(text: str) -> str:
    r"""White space folded, and control characters spelled out so that a terminal cannot act on them.

    >>> print(one_line(" a\r\n\x1b[2Jb"))
    a \x1b[2Jb
    """
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], " ".join(text.split()))


def table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    """A Markdown table with aligned columns, readable as it is and ready for a document."""
    cells = [list(header), *([str(cell) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells)]
    cells.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(cell.ljust(width) for cell, width in zip(row, widths))} |" for row in cells)


def scores_table(scores: dict[str, Any]) -> str:
    """What `evaluate` returned, in percent."""
    headline, (low, high), members = scores["metric"], scores["interval"], scores["members"]
    rows = [(name, f"{100 * value:.2f}") for name, value in scores.items() if isinstance(value, float)]
    rows.append((f"{headline}, 95% interval", f"{100 * low:.2f} to {100 * high:.2f}"))
    if len(members["scores"]) > 1:
        label = f"{headline}, mean of {len(members['scores'])} members"
        rows.append((label, f"{100 * members['mean']:.2f} ± {100 * members['deviation']:.2f}"))
    rows += [(f"{headline}, baseline: {name}", f"{100 * value:.2f}") for name, value in scores["baselines"].items()]
    return table(["score", "%"], [(name.replace("_", " "), value) for name, value in rows])
