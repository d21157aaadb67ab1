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
# Most text is not Markdown, and there an indented line is prose, not code.
_MARKDOWN = MarkdownIt().enable("table").disable(["code", "html_block", "reference", "inline"])


class Block(NamedTuple):
    start: int
    end: int
    is_code: bool = False


def paragraphs(text: str) -> list[Block]:
    """What lies between blank lines. All of the text is in some block."""
    ends = [match.end() for match in _PARAGRAPH_END.finditer(with_line_feeds(text))]
    return [Block(start, end) for start, end in pairwise([0, *ends, len(text)])]


def blocks(text: str) -> list[Block]:
    r"""`paragraphs`, cut again where Markdown starts a block, but never within fenced code.

    >>> [block.start for block in blocks("# Kit\n- a rope\n- two\n  lamps")]
    [0, 6, 15]
    """
    if "\n" not in (with_feeds := with_line_feeds(text)):  # One line is one block to Markdown.
        return paragraphs(text)
    source = _as_markdown(with_feeds)
    line_starts = [min(at, len(text)) for at in accumulate((len(line) + 1 for line in source.split("\n")), initial=0)]
    edges, code_ends = {0, len(text), *(block.end for block in paragraphs(text))}, {}
    for token in _MARKDOWN.parse(source):
        if token.map is None:
            continue
        start, end = (line_starts[line] for line in token.map)
        if token.type in _BLOCKS:
            edges.add(start)
        elif _is_closed_fence(token):
            edges |= {start, end}
            code_ends[start] = end
    found: list[Block] = []
    for start, end in pairwise(sorted(edges)):
        if not found or start >= found[-1].end:
            found.append(Block(start, code_ends.get(start, end), is_code=start in code_ends))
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
