"""Questions in a table: `story` or `story_file`, `question`, a column per choice, and perhaps `id` and `answer`."""

import logging
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from amrnn_jax.formats.answers import marks_of, named_positions, question_at, story_reader
from amrnn_jax.formats.cells import Dialect
from amrnn_jax.questions import Question
from rnncore_jax.errors import InputError

_MOST_TITLE_LINES = 50
_ANSWER_HEADINGS = ("answer", "answers", "answerkey")
_CHOICE_HEADING = re.compile(r"(?P<word>(?:choice|option)s?[ _#-]*)?[(\[]?(?P<label>[0-9]{1,9}|[a-z])[.):\]]?")
_ALWAYS_CHOICES = "abcdefgh"
_log = logging.getLogger(__name__)


class _Columns(NamedTuple):
    """Where each field is in a row."""

    headings: list[str]
    choices: dict[str, int]  # By label, in the labels' order.
    answer: int | None

    @property
    def story(self) -> str:
        return "story" if "story" in self.headings else "story_file"

    @property
    def unused(self) -> list[int]:
        named = [self.headings.index(name) for name in (self.story, "question", "id") if name in self.headings]
        return sorted(set(range(len(self.headings))) - {*named, *self.choices.values(), self.answer})


def read_table(lines: Sequence[str], path: Path) -> Iterator[Question]:
    """Title rows may come before the headings."""
    start, dialect, headings = _find_headings(lines, path)
    columns = _columns(headings, f"{path}:{start + 1}")
    ignored, story_in = set(), story_reader(path)
    for offset, row in dialect.rows("".join(lines[start + 1 :]), never_speech=headings.index("question")):
        number = start + 2 + offset
        where, cells = f"{path}:{number}", row + [""] * (len(headings) - len(row))
        if not any(cells) or [cell.lower() for cell in cells] == headings:
            continue
        if any(cells[len(headings) :]):
            advice = f"put quotes around text with a {dialect.delimiter!r}, and double any within it"
            raise InputError(f"{where}: {len(row)} cells under {len(headings)} headings; {advice}")
        _check_short_row(row, columns, where)
        ignored |= {column for column in columns.unused if cells[column]}
        story = cells[headings.index(columns.story)]
        yield _question(
            cells,
            columns,
            story if columns.story == "story" else story_in(story, where),
            where,
            unnamed=f"{path.name}:{number}",
        )
    if ignored:
        names = [repr(headings[i]) if headings[i] else f"number {i + 1}" for i in sorted(ignored)]
        _log.warning("%s: ignoring the column%s %s", path, "s" * (len(names) > 1), ", ".join(names))


def _find_headings(lines: Sequence[str], path: Path) -> tuple[int, Dialect, list[str]]:
    for index, line in enumerate(lines[:_MOST_TITLE_LINES]):
        for delimiter in ",\t;|":
            names = [name.strip().strip('"').strip().lower() for name in line.split(delimiter)]
            if "question" in names and {"story", "story_file"} & set(names):
                return index, Dialect(line, delimiter), names
    raise InputError(f"{path}:1: not TOEFL-QA, MCTest or JSON, and no header row with 'story' and 'question'")


def _columns(headings: list[str], where: str) -> _Columns:
    if twice := [name for name, count in Counter(headings).items() if name and count > 1]:
        raise InputError(f"{where}: two columns are named {twice[0]!r}")
    labelled = _choice_labels(headings)
    choices = {label.lstrip("0") or "0": column for label, column in labelled}
    if len(choices) < 2:
        raise InputError(f"{where}: expected a column per choice, such as A, B, C or choice_1, choice_2")
    if len(choices) < len(labelled) or len({label.isalpha() for label in choices}) > 1:
        names = ", ".join(headings[column] for _, column in labelled)
        raise InputError(f"{where}: the choices' order is unclear ({names}); give each a letter, or each a number")
    in_order = {label: choices[label] for label in sorted(choices, key=lambda label: (len(label), label))}
    return _Columns(headings, in_order, next((headings.index(n) for n in _ANSWER_HEADINGS if n in headings), None))


def _choice_labels(headings: list[str]) -> list[tuple[str, int]]:
    """Each with its column. A letter far from the others, or a bare number beside them, heads something else."""
    matches = [(_CHOICE_HEADING.fullmatch(name), column) for column, name in enumerate(headings)]
    worded = [(match["label"], column) for match, column in matches if match and match["word"]]
    bare = sorted((match["label"], column) for match, column in matches if match and not match["word"])
    lettered: list[tuple[str, int]] = []
    for label, column in bare:
        follows_on = lettered and ord(label[0]) - ord(lettered[-1][0]) <= 2
        if label in _ALWAYS_CHOICES or follows_on:
            lettered.append((label, column))
    return worded + lettered or [(label, column) for label, column in bare if label.isdecimal()]


def _check_short_row(row: list[str], columns: _Columns, where: str) -> None:
    """Trailing cells may be left out. But if a choice was left out, the answer has slid into its place."""
    if columns.answer is None:
        return
    missing, labels = len(columns.headings) - len(row), list(columns.choices)
    for place, column in enumerate(columns.choices.values()):
        if not columns.answer - missing <= column < min(columns.answer, len(row)):
            continue
        earlier = [row[other] for other in columns.choices.values() if other < column]
        positions = named_positions(row[column], labels)
        if (row[column] and row[column] in earlier) or (positions and all(0 <= one < place for one in positions)):
            raise InputError(
                f"{where}: {len(row)} cells under {len(columns.headings)} headings, so {row[column]!r:.80} may be "
                "a choice or the answer; leave an empty cell for whatever is missing"
            )


def _question(cells: list[str], columns: _Columns, story: object, where: str, unnamed: str) -> Question:
    record, labels = dict(zip(columns.headings, cells)), list(columns.choices)
    choices = [cells[column] for column in columns.choices.values()]
    while choices and not choices[-1]:
        choices.pop()
    answer = "" if columns.answer is None else cells[columns.answer]
    is_one_hot = len(choices) > 2 and marks_of(answer, choices) is not None
    counts_from_one = labels[0].isdecimal() and labels[0] != "0"
    if counts_from_one and re.search("[0-9]", answer) and answer not in choices and not is_one_hot:
        raise InputError(f"{where}: answer {answer} may count from 0 or, like the columns, from 1; use a letter")
    return question_at(where, record.get("id") or unnamed, story, record["question"], choices, answer, labels)
