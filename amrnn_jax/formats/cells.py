"""The cells of a CSV or TSV file, in which a quote may be syntax or may be text.

A spreadsheet wraps a cell in quotes, and doubles those within it. People, and most programs that write TSV, do neither.
The `csv` module takes every opening quote for syntax, so it strips speech of its quotes, or runs on into later rows.
"""

import re
from collections.abc import Iterator

_FEWEST_CELLS = 4  # A story, a question and two choices.
_LINE = re.compile(r"[^\r\n]*")
_LINE_BREAK = re.compile(r"\r\n?|\n")
_WRAPPED = re.compile(r'"((?:[^"]++|"")*+)"')


class Dialect:
    """How a table's rows are written, as its line of headings shows."""

    def __init__(self, heading_line: str, delimiter: str) -> None:
        self.delimiter = delimiter
        self._width = heading_line.count(delimiter) + 1
        self._quotes_headings = '"' in heading_line
        self._spaces_cells = f"{delimiter} " in heading_line
        mark = re.escape(delimiter)
        self._wrapped_cell = re.compile(rf" *{_WRAPPED.pattern} *(?![^{mark}\r\n])")
        self._bare_cell = re.compile(rf"[^{mark}\r\n]*")

    def rows(self, text: str, never_speech: int) -> Iterator[tuple[int, list[str]]]:
        """The line on which each row starts, from 0, and its cells.

        Between tabs, quotes around a cell that needs none are speech, unless the writer quotes every text. The column
        `never_speech` shows whether it does. A spreadsheet quotes for a comma too, but then for every comma.
        """
        rows = list(self._rows_with_quotes(text))
        has_bare_commas = any("," in cell and not _WRAPPED.fullmatch(cell) for _, cells in rows for cell in cells)
        needs_quotes = re.compile(r'["\t\r\n]|^\s*$' + ("" if has_bare_commas else "|,"))
        for line, cells in rows:
            witness = "".join(cells[never_speech : never_speech + 1])
            always_syntax = self.delimiter != "\t" or self._quotes_headings or _WRAPPED.fullmatch(witness)
            yield line, [_content(cell, None if always_syntax else needs_quotes) for cell in cells]

    def _rows_with_quotes(self, text: str) -> Iterator[tuple[int, list[str]]]:
        position, line = 0, 0
        while position < len(text):
            cells = self._row_at(text, position)
            yield line, [cell.strip() for cell in cells]
            row = self.delimiter.join(cells)
            position += len(row) + (2 if text.startswith("\r\n", position + len(row)) else 1)
            line += len(_LINE_BREAK.split(row))

    def _row_at(self, text: str, start: int) -> list[str]:
        cells: list[str] = []
        position = start
        while not cells or text[position - 1 : position] == self.delimiter:
            wrapped = self._wrapped_cell.match(text, position)
            is_syntax = wrapped and not self._swallows_cells(wrapped, start)
            cells.append(wrapped[0] if wrapped and is_syntax else _matched(self._bare_cell, text, position))
            position += len(cells[-1]) + 1
        return cells

    def _swallows_cells(self, wrapped: re.Match[str], row_start: int) -> bool:
        """Whether two stray quotes only look like a pair: without them, each line that they touch is a row."""
        if self.delimiter not in wrapped[1]:
            return False
        has_breaks = _LINE_BREAK.search(wrapped[1])
        if not has_breaks and self.delimiter != "\t":
            return False
        touched = wrapped.string[row_start : wrapped.end()] + _matched(_LINE, wrapped.string, wrapped.end())
        if not has_breaks:
            return touched.count("\t") + 1 == self._width
        return all(self._is_a_row(line) for line in _LINE_BREAK.split(touched) if line.strip(f" {self.delimiter}"))

    def _is_a_row(self, line: str) -> bool:
        """Prose has few tabs. It may have a row's number of commas, so there we ask for more."""
        cells = self._row_at(line, 0)
        if self.delimiter == "\t":
            return sum(bool(cell.strip()) for cell in cells) >= _FEWEST_CELLS
        is_spaced_like_prose = not self._spaces_cells and any(cell.startswith(" ") for cell in cells[1:])
        has_question_or_letter = any(cell.endswith("?") or len(cell.strip()) == 1 for cell in cells)
        return len(cells) == self._width and has_question_or_letter and not is_spaced_like_prose


def _content(cell: str, only_if: re.Pattern[str] | None) -> str:
    """Without the quotes around it. With `only_if`, they stay unless that is found between them."""
    wrapped = _WRAPPED.fullmatch(cell)
    if wrapped and (only_if is None or only_if.search(wrapped[1])):
        return wrapped[1].replace('""', '"').strip()
    return cell


def _matched(pattern: re.Pattern[str], text: str, position: int) -> str:
    return match[0] if (match := pattern.match(text, position)) else ""
