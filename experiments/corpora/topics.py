"""Reads real documents with their topic boundaries: Wikipedia articles, textbooks and meetings."""

import json
import random
import re
from collections.abc import Sequence
from pathlib import Path

from experiments.corpora import openstax, wikipedia
from experiments.corpora.sources import corpus
from rnncore_jax.text.files import read_lines
from rnncore_jax.text.sentences import split_sentences
from segbot_jax import Document
from segbot_jax.data.formats import read_sections

_HELD_OUT = 300  # Articles for development, and as many for the test.
_WIKI_HEADING = re.compile(r"={8},(\d+),")
TRANSCRIBERS_MARK = re.compile(r" ?\{\w+\}")  # Such as {vocalsound}, in QMSum.


def wikispeedia(data_dir: Path | None) -> list[list[Document]]:
    """Return the train, dev and test articles, with their paragraphs.

    Every heading is a boundary, and the preface is left out.
    """
    articles = [_sectioned(path.stem, wikipedia.sections(path)[1:]) for path in wikipedia.article_files(data_dir)]
    distinct = list({article.units: article for article in articles if article and len(article.starts) > 1}.values())
    random.Random(0).shuffle(distinct)
    return [distinct[2 * _HELD_OUT :], distinct[:_HELD_OUT], distinct[_HELD_OUT : 2 * _HELD_OUT]]


def textbook(book: str, data_dir: Path | None, main_only: bool = False) -> list[Document]:
    """Return the pages of an OpenStax book, with their paragraphs and without their headings.

    Every heading is a boundary or, with `main_only`, every heading of the highest level. Some pages have none.
    """
    documents = []
    for page in openstax.pages(book, data_dir):
        sections: list[list[str]] = []
        for section in page.sections:
            if section.level <= 1 or not main_only:
                sections.append([])
            sections[-1] += section.paragraphs
        documents.append(_sectioned(page.id, sections))
    return [document for document in documents if document]


def _sectioned(name: str, sections: Sequence[Sequence[str]]) -> Document | None:
    """Make a document of the sections' paragraphs, or return None if no section has prose."""
    sentences: list[str] = []
    starts: list[int] = []
    paragraphs: list[int] = []
    for section in filter(None, sections):
        starts.append(len(sentences))
        for paragraph in section:
            paragraphs.append(len(sentences))
            sentences += split_sentences(paragraph)
    return Document(name, sentences, starts, level="topic", paragraphs=paragraphs) if starts else None


def wiki50(data_dir: Path | None) -> list[Document]:
    """Read Wiki-50 by the published protocol.

    That drops the preface, joins subsections to their section, and leaves out articles of one section.
    """
    documents = []
    for path in sorted(file for file in corpus("wiki50", data_dir).iterdir() if file.name.isdecimal()):
        level = 1  # The preface has level 1, a section 2, and its subsections more.
        kept: list[str] = []
        for line in read_lines(path):
            if heading := _WIKI_HEADING.match(line):
                level = int(heading[1])
            if level == 2 or (level > 2 and not heading):
                kept.append(line)
        documents += read_sections(kept, path)
    return [document for document in documents if len(document.starts) > 1]


def qmsum(data_dir: Path | None) -> list[list[Document]]:
    """Return the train, dev and test meetings, with a turn as the unit.

    A segment starts wherever a span of a topic does. So turns that no topic covers join the segment before them, and
    those that open a meeting join its first.
    """
    folder = corpus("qmsum", data_dir)
    return [list(map(_meeting, sorted((folder / part).glob("*.json")))) for part in ("train", "val", "test")]


def _meeting(path: Path) -> Document:
    meeting = json.loads(path.read_bytes())
    turns = [" ".join(TRANSCRIBERS_MARK.sub("", turn["content"]).split()) for turn in meeting["meeting_transcripts"]]
    _, *later = sorted({int(first) for topic in meeting["topic_list"] for first, _ in topic["relevant_text_span"]})
    return Document(path.stem, turns, [0, *(start for start in later if start < len(turns))], level="topic")
