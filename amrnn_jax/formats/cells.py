"""The cells of a CSV or TSV file, in which a quote may be syntax or may be text.

A spreadsheet wraps a cell in quotes, and doubles those within it. People, and most programs that write TSV, do neither.
The `csv` module takes every opening quote for syntax, so it strips speech of its quotes, or runs on into later rows.
"""

import re
from collections.abc import Iterator

_LINE = re.compile(r"[^\r\n]*")
_LINE_BREAK = re.compile(r"\r\n?|\n")
_WRAPPED = re.compile(r'"((?:[^"]++|"")*+)"')


class Dialect:
    """How a table's rows are written, as its line of headings shows."""

    def __init__(self, heading_line: str, delimiter: str) -> None:
        self.delimiter = delimiter
        self._delimiters_a_row = heading_line.count(delimiter)
        self._quotes_headings = '"' in heading_line
        mark = re.escape(delimiter)
        self._wrapped_cell = re.compile(rf" *{_WRAPPED.pattern} *(?![^{mark}\r\n])")
        self._bare_cell = re.compile(rf"[^{mark}\r\n]*")
        # In prose, a space follows a comma.
        like_prose = f"{delimiter} " in heading_line or delimiter == "\t"
        self._between_cells = re.compile(mark if like_prose else rf"{mark}(?! )")

    def rows(self, text: str) -> Iterator[tuple[int, list[str]]]:
        """The line on which each row starts, from 0, and its cells with their quotes."""
        position, line = 0, 0
        while position < len(text):
            start = position
            cells: list[str] = []
            while not cells or text[position - 1 : position] == self.delimiter:
                cell = self._cell_at(text, position, start)
                cells.append(cell.strip())
                position += len(cell) + 1
            position += text[position - 1 : position + 1] == "\r\n"
            yield line, cells
            line += len(_LINE_BREAK.findall(text, start, position))

    def _cell_at(self, text: str, position: int, row_start: int) -> str:
        wrapped = self._wrapped_cell.match(text, position)
        if wrapped and not self._swallows_cells(wrapped[1], text, row_start):
            return wrapped[0]
        return _matched(self._bare_cell, text, position)

    def _swallows_cells(self, content: str, text: str, row_start: int) -> bool:
        """Whether two stray quotes only look like a pair: without them, the line is already a whole row."""
        enclosed = len(self._between_cells.findall(content))
        if _LINE_BREAK.search(content):
            suspect = enclosed >= self._delimiters_a_row
        else:
            suspect = enclosed > 0 and self.delimiter == "\t"
        return suspect and len(self._between_cells.findall(_matched(_LINE, text, row_start))) == self._delimiters_a_row

    def unquoted(self, cells: list[str], never_speech: int) -> list[str]:
        """Between tabs, quotes around a cell that needs none are speech, unless the writer quotes every text.

        The cell at `never_speech` shows whether it does.
        """
        witness = "".join(cells[never_speech : never_speech + 1])
        always_syntax = self.delimiter != "\t" or self._quotes_headings or _WRAPPED.fullmatch(witness)

        def content(cell: str) -> str:
            wrapped = _WRAPPED.fullmatch(cell)
            if wrapped and (always_syntax or re.search(r'[",\t\r\n]|^\s*$', wrapped[1])):
                return wrapped[1].replace('""', '"').strip()
            return cell

        return list(map(content, cells))


def _matched(pattern: re.Pattern[str], text: str, position: int) -> str:
    return match[0] if (match := pattern.match(text, position)) else ""
