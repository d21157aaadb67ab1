"""Reads six OpenStax textbooks: each page's prose under its authors' headings, its key terms and its questions."""

import html
import re
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from markdown_it import MarkdownIt
from markdown_it.token import Token
from mdit_py_plugins.front_matter import front_matter_plugin

from experiments.corpora.sources import corpus

BOOKS = ("anatomy", "biology", "economics", "microbiology", "psychology", "us-history")
# These two books are held out from topic models: one to choose settings on, and one to score.
DEV_BOOK = "microbiology"
TEST_BOOK = "psychology"
_PARSER = MarkdownIt().use(front_matter_plugin)
_DIV = re.compile(r"<div\b|</div>")
_TITLE = re.compile(r'^title: "(.*)"$', re.MULTILINE)
_ATTRIBUTES = re.compile(r"\{:[^}]*\}")  # kramdown's, as in {: data-type="term"}.
# This matches a key term. It does not match a mere entry of the index, whose mark also has the class .no-emphasis.
_KEY_TERM = re.compile(r'\*\*([^*]+)\*\*\{: data-type="term"\}')
_REFERENCE = re.compile(r" ?\((?:see )?\[link\](?:[a-z, ]|\[link\])*\)")  # To a figure, which is not there.
_END_MATTER = re.compile(  # The headings that follow a page's prose.
    r"(section )?summary|key concepts and summary|chapter review|glossary|footnotes|references|art connections"
    r"|(review|self-check|critical thinking|interactive link|personal application) questions?|multiple choice",
    re.IGNORECASE,
)
_EXERCISE = re.compile(
    r'data-type="problem"[^>]*>\n([^\n<]+)\n\n((?:\d\. +[^\n]+\n)+)\{: ?type="[aA]"\}\s*</div>\s*'
    r'<div data-type="solution"[^>]*>\n([A-Ea-e])\n'
)
_LEAST_WORDS = 4  # Of a paragraph. Anything shorter is left over from a figure or a formula.


class Section(NamedTuple):
    """Holds a heading, and the paragraphs from there to the next heading of any level."""

    level: int  # 0 for the page's title, 1 for its main headings, and so on.
    heading: str
    paragraphs: list[str]


class Exercise(NamedTuple):
    """Holds a multiple-choice review question, with the index of its right choice."""

    question: str
    choices: list[str]
    answer: int


class Page(NamedTuple):
    """Holds one numbered section of a book, without its boxes, figures, tables and end matter."""

    id: str
    sections: list[Section]
    exercises: list[Exercise]
    key_terms: dict[str, str]  # Each term that the authors set in bold, with its paragraph.

    @property
    def paragraphs(self) -> list[str]:
        """List the paragraphs of all the sections."""
        return [paragraph for section in self.sections for paragraph in section.paragraphs]


def pages(book: str, data_dir: Path | None) -> list[Page]:
    """Read the pages of a book that have prose."""
    folder = corpus(f"openstax/{book}", data_dir) / "contents"
    found = (_page(f"{book}/{path.stem}", path.read_text("utf-8")) for path in sorted(folder.glob("*.md")))
    return [page for page in found if page.paragraphs]


def all_pages(data_dir: Path | None) -> list[Page]:
    """Read the pages of all six books."""
    return [page for book in BOOKS for page in pages(book, data_dir)]


def _page(id: str, source: str) -> Page:
    """Read one page from its Markdown. Its prose ends at the first heading of the end matter."""
    title = _TITLE.search(source)
    sections = [Section(0, html.unescape(title[1]) if title else "", [])]
    key_terms: dict[str, str] = {}
    tokens = _PARSER.parse("".join(_outside_boxes(source)))
    for opening, inline in pairwise(tokens):
        text = _plain(inline) if inline.type == "inline" else ""
        if opening.type == "heading_open":
            if _END_MATTER.fullmatch(text):
                break
            sections.append(Section(max(int(opening.tag[1]) - 2, 1), text, []))
        elif opening.type == "paragraph_open" and len(text.split()) >= _LEAST_WORDS:
            sections[-1].paragraphs.append(text)
            key_terms |= dict.fromkeys(_KEY_TERM.findall(inline.content), text)
    return Page(id, sections, list(_exercises(source)), key_terms)


def _outside_boxes(source: str) -> Iterator[str]:
    """Yield the lines that lie in no <div>. Notes, objectives, formulas and exercises each have one."""
    depth = 0
    for line in source.splitlines(keepends=True):
        tags = _DIV.findall(line)
        if not depth and not tags:
            yield line
        depth = max(depth + tags.count("<div") - tags.count("</div>"), 0)


def _plain(inline: Token) -> str:
    """Return the words of a paragraph or a heading, without its markup, images and references to figures."""
    kept = [child for child in inline.children or () if child.type in ("text", "softbreak")]
    parts = (child.content if child.type == "text" else " " for child in kept)
    return " ".join(_REFERENCE.sub("", _ATTRIBUTES.sub("", "".join(parts))).split())


def _exercises(source: str) -> Iterator[Exercise]:
    """Yield the multiple-choice questions that come with their answers, and need no figure."""
    for question, items, letter in _EXERCISE.findall(source):
        choices = [_plain(_PARSER.parseInline(item[2:].strip())[0]) for item in items.splitlines()]
        answer = "abcde".index(letter.lower())
        if "link" not in question and all(choices) and answer < len(choices):
            yield Exercise(_plain(_PARSER.parseInline(question)[0]), choices, answer)
