"""The blocks of a text, which no sentence crosses: paragraphs, and Markdown's headings, list items, rows and code."""

from itertools import accumulate, pairwise
from typing import NamedTuple

import regex
from markdown_it import MarkdownIt
from markdown_it.token import Token

_LINE_BREAK = regex.compile(r"\r\n|[\r\u2028\u0085]")
_PARAGRAPH_END = regex.compile(r"\n[^\S\n]*+\n|\u2029")
_TYPED_BULLET = regex.compile(r"^[ \t]*+\K[•◦▪‣●](?=[ \t])", regex.MULTILINE)
_LATER_NUMBER = regex.compile(r"[.:!?] *+\n *+\K[0-9]{1,2}(?=[.)] )")
_BLOCKS = ("paragraph_open", "heading_open", "list_item_open", "tr_open")
_LONGEST_HEADING = 300  # Characters. A row of dashes makes even a whole paragraph above it a heading.
_MOST_UNINDENTED = 500  # Characters of a list item.
# Most text is not Markdown, and there an indented line is prose, not code.
_MARKDOWN = MarkdownIt().enable("table").disable(["code", "html_block", "reference", "inline"])


class Span(NamedTuple):
    start: int
    end: int

    @classmethod
    def trimmed(cls, text: str, start: int, end: int) -> "Span":
        """Without the white space at its end."""
        return cls(start, start + len(text[start:end].rstrip()))


class Block(NamedTuple):
    start: int
    end: int
    is_whole: bool = False  # Nothing may cut it.
    heading: int = 0  # The level, from 1 to 6, if it is one.


def paragraphs(text: str) -> list[Block]:
    """What lies between blank lines. All of the text is in some block."""
    ends = [match.end() for match in _PARAGRAPH_END.finditer(with_line_feeds(text))]
    return [Block(start, end) for start, end in pairwise([0, *ends, len(text)])]


def blocks(text: str, coarse: bool = False) -> list[Block]:
    r"""`paragraphs`, cut again where Markdown starts a block, but never within fenced code.

    If `coarse`, a table is whole too, and so is a list item with all that it holds.

    >>> [block.start for block in blocks("# Kit\n- a rope\n- two\n  lamps")]
    [0, 6, 15]
    """
    if "\n" not in (with_feeds := with_line_feeds(text)):  # One line is one block to Markdown.
        return paragraphs(text)
    source = _as_markdown(with_feeds)
    line_starts = [min(at, len(text)) for at in accumulate((len(line) + 1 for line in source.split("\n")), initial=0)]
    edges = {0, len(text), *(block.end for block in paragraphs(text))}
    whole_ends, headings = dict[int, int](), dict[int, int]()
    for token in _MARKDOWN.parse(source):
        if token.map is None:
            continue
        start, end = (line_starts[line] for line in token.map)
        if _is_closed_fence(token) or (coarse and _is_table_or_item(token, source[start:end])):
            edges |= {start, end}
            whole_ends.setdefault(start, end)  # The outermost comes first.
        elif token.type in _BLOCKS:
            edges.add(start)
        if token.type == "heading_open" and end - start <= _LONGEST_HEADING:
            headings[start] = int(token.tag.removeprefix("h"))
    found: list[Block] = []
    for start, end in pairwise(sorted(edges)):
        if not found or start >= found[-1].end:
            is_whole = start in whole_ends
            found.append(Block(start, whole_ends.get(start, end), is_whole, 0 if is_whole else headings.get(start, 0)))
    return found


def with_line_feeds(text: str) -> str:
    """Every kind of line break as a line feed. Every offset stays as it was."""
    return _LINE_BREAK.sub(lambda match: "\n".rjust(len(match[0])), text)


def _as_markdown(text: str) -> str:
    """Lists as people type them. Markdown knows no bullet sign, and after a line of prose a list must open with 1."""
    return _LATER_NUMBER.sub(lambda number: "1".zfill(len(number[0])), _TYPED_BULLET.sub("-", text))


def _is_closed_fence(token: Token) -> bool:
    """Markdown lets an open fence run to the end, but in plain text a row of tildes is only an ornament."""
    if token.type != "fence" or token.map is None:
        return False
    first, after_last = token.map
    lines_of_code = len(token.content.removesuffix("\n").split("\n")) if token.content else 0
    return after_last - first == lines_of_code + 2


def _is_table_or_item(token: Token, source: str) -> bool:
    """To Markdown, unindented lines go on with an item. In plain text, many are the prose below a numbered heading."""
    if token.type != "list_item_open":
        return token.type == "table_open"
    return sum(len(line) for line in source.split("\n")[1:] if not line.startswith((" ", "\t"))) <= _MOST_UNINDENTED
