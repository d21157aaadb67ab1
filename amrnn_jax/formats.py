"""Reading questions: TOEFL-QA, MCTest, DREAM, JSON Lines, JSON arrays, CSV and TSV."""

import csv
import dataclasses
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import cast

from amrnn_jax.questions import Question
from rnncore_jax.errors import InputError
from rnncore_jax.text.files import Paths, extension, json_object, json_records, list_files, read_lines
from rnncore_jax.text.tokens import split_sentences

_CHOICE_COLUMN = re.compile(r"(?:choice|option)s?[ _-]?(\d+|[a-z])|([a-h])")
_LETTER = re.compile(r"\(?([a-z])[.)]?", re.IGNORECASE)


def _question(
    where: str, id: object, story: object, question: object, choices: object, answer: object = None
) -> Question:
    """Errors name the place in the file. An answered question then takes its own id."""
    made = Question(where, story, question, choices)  # type: ignore[arg-type]  # It checks them itself.
    made = dataclasses.replace(made, answers=cast(list[int], _answers(answer, made.choices, where)))
    return dataclasses.replace(made, id=cast(str, id))


def _answers(answer: object, choices: Sequence[str], where: str) -> Sequence[object]:
    """Indices from 0, from indices, letters or the text of a choice."""
    if isinstance(answer, list):
        return [index for one in answer for index in _answers(one, choices, where)]
    if isinstance(answer, float) and answer.is_integer():  # As pandas writes a column with gaps.
        return [int(answer)]
    if not isinstance(answer, str):
        return [] if answer is None else [answer]
    indices = []
    for part in filter(None, re.split(r"[\s,;|\[\]]+", answer)):
        if letter := _LETTER.fullmatch(part):
            indices.append(ord(letter[1].lower()) - ord("a"))
        else:
            indices.append(int(float(part)) if re.fullmatch(r"-?[0-9]{1,9}(\.0)?", part) else -1)
    by_text = [i for i, choice in enumerate(choices) if choice.strip() == answer.strip()]
    valid = all(0 <= index < len(choices) for index in indices)
    if by_text and valid and not set(indices) <= set(by_text):
        raise InputError(f"{where}: answer {answer!r} is both the text of one choice and the position of another")
    if not by_text and not valid:
        raise InputError(
            f"{where}: answer {answer!r} is out of range: give 0 to {len(choices) - 1}, a letter or a choice"
        )
    return by_text or indices


def _toefl(lines: Sequence[str], path: Path) -> Iterator[Question]:
    parts: dict[str, list[str]] = {"SENTENCE": [], "QUESTION": [], "OPTION": []}
    answers = []
    for number, line in enumerate(lines, 1):
        tag, *words = line.split() or ["SENTENCE"]
        if tag not in parts or (tag == "QUESTION" and parts[tag]):
            raise InputError(f"{path}:{number}: expected SENTENCE, OPTION or the file's one QUESTION")
        if tag == "OPTION":
            if words[-1:] not in (["0"], ["1"]):
                raise InputError(f"{path}:{number}: an OPTION must end in 0 or 1")
            answers += [len(parts[tag])] * (words.pop() == "1")
        if words or tag != "SENTENCE":
            parts[tag].append(" ".join(words))
    yield _question(
        f"{path}:{len(lines)}", path.name, parts["SENTENCE"], "".join(parts["QUESTION"]), parts["OPTION"], answers
    )


def _mctest(lines: Sequence[str], path: Path) -> Iterator[Question]:
    """The answers are in a `.ans` file: beside this one, or for the test set in `../MCTestAnswers`."""
    name = path.with_suffix(".ANS" if path.suffix.isupper() else ".ans").name
    found = [
        file
        for file in (path.with_name(name), path.absolute().parent.with_name("MCTestAnswers") / name)
        if file.exists()
    ]
    rows = [(number, line.strip().split("\t")) for number, line in enumerate(lines, 1) if line.strip()]
    keys: Sequence[Sequence[str | None]] = (
        [line.split() for line in read_lines(found[0]) if line.strip()] if found else [[None] * 4] * len(rows)
    )
    if len(keys) != len(rows) or any(len(key) != 4 for key in keys):
        raise InputError(f"{found[0]}:1: expected {len(rows)} lines of four letters, one line per story")
    for (number, fields), key in zip(rows, keys):
        if len(fields) != 23:
            raise InputError(f"{path}:{number}: expected MCTest's 23 columns, found {len(fields)}")
        story = fields[2].replace("\\newline", "\n").replace("\\tab", " ")
        for i, letter in enumerate(key):
            question, *choices = fields[3 + 5 * i : 8 + 5 * i]
            answer = letter and "ABCD".find(letter.upper())
            yield _question(f"{path}:{number}", f"{fields[0]}.{i}", story, question.split(": ", 1)[-1], choices, answer)


def _json(lines: Sequence[str], path: Path) -> Iterator[Question]:
    for number, value in json_records(lines, path):
        where = f"{path}:{number}"
        if isinstance(value, list) and list(map(type, value)) == [list, list, str]:
            yield from _dream(where, *value)
            continue
        record = json_object(value, where, "story", "question", "choices")
        id, answer = record.get("id", f"{path.name}:{number}"), record.get("answer", record.get("answers"))
        yield _question(where, id, record["story"], record["question"], record["choices"], answer)


def _dream(where: str, turns: list[object], questions: list[object], id: str) -> Iterator[Question]:
    story = [sentence for turn in turns for sentence in (split_sentences(turn) if isinstance(turn, str) else [turn])]
    for i, value in enumerate(questions):
        record = json_object(value, where, "question", "choice", "answer")
        choices = record["choice"] if isinstance(record["choice"], list) else []
        answers = [index for index, choice in enumerate(choices) if choice == record["answer"]]
        yield _question(where, f"{id}.{i}", story, record["question"], choices, answers or record["answer"])


def _table(lines: Sequence[str], path: Path) -> Iterator[Question]:
    """Columns `story`, `question`, one per choice, and optionally `id` and `answer`, under any title rows."""
    start, delimiter, header = _header(lines, path)
    named = {match[1] or match[2]: i for i, name in enumerate(header) if (match := _CHOICE_COLUMN.fullmatch(name))}
    columns = [named[label] for label in sorted(named, key=lambda label: (len(label), label))]
    if len(columns) < 2:
        raise InputError(f"{path}:{start + 1}: expected a column per choice, such as A, B, C or choice_1, choice_2")
    rows = csv.reader(lines[start + 1 :], delimiter=delimiter, skipinitialspace=True)
    number = start + 2
    try:
        for row in rows:
            where, id, number = f"{path}:{number}", f"{path.name}:{number}", start + 2 + rows.line_num
            cells = [cell.strip() for cell in row] + [""] * (len(header) - len(row))
            if not any(cells) or [cell.lower() for cell in cells] == header:
                continue
            if any(cells[len(header) :]):
                raise InputError(
                    f"{where}: {len(row)} cells under {len(header)} headings; quote text with a {delimiter!r}"
                )
            record, choices = dict(zip(header, cells)), [cells[column] for column in columns]
            while choices and not choices[-1]:
                choices.pop()
            answer = record.get("answer", record.get("answers", ""))
            if "0" not in named and "1" in named and re.search("[0-9]", answer) and answer not in choices:
                raise InputError(
                    f"{where}: answer {answer} may count from 0 or, like the columns, from 1; use a letter"
                )
            yield _question(where, record.get("id") or id, record["story"], record["question"], choices, answer)
    except csv.Error as error:
        raise InputError(f"{path}:{number}: not valid CSV ({error})") from error


def _header(lines: Sequence[str], path: Path) -> tuple[int, str, list[str]]:
    for index, line in enumerate(lines[:50]):
        for delimiter in ",\t;|":
            names = [name.strip().strip('"').strip().lower() for name in line.split(delimiter)]
            if {"story", "question"} <= set(names):
                if twice := [name for name in names if name and names.count(name) > 1]:
                    raise InputError(f"{path}:{index + 1}: two columns are named {twice[0]!r}")
                return index, delimiter, names
    raise InputError(f"{path}:1: not TOEFL-QA, MCTest or JSON, and no header row with 'story' and 'question'")


READERS: dict[str, Callable[[Sequence[str], Path], Iterator[Question]]] = {
    "toefl": _toefl,
    "mctest": _mctest,
    "dream": _json,
    "json": _json,
    "jsonl": _json,
    "csv": _table,
    "tsv": _table,
}


def _detect(lines: Sequence[str], path: Path) -> str:
    first = next((line.strip() for line in lines if line.strip()), "{")
    if re.match(r"(SENTENCE|QUESTION|OPTION)\s", first) and extension(path) not in READERS:
        return "toefl"
    if re.match(r"mc\d+\.\w+\.\d+\t", first):
        return "mctest"
    return extension(path) if extension(path) in READERS else "json" if first[0] in "[{" else "csv"


def read(paths: Paths, format: str | None = None) -> list[Question]:
    """The questions in files and folders. The format follows from the extension and the first line."""
    if format is not None and format not in READERS:
        raise InputError(f"unknown format {format!r}; choose from {', '.join(READERS)}")
    files, questions = list_files(paths), []
    stories = [path for path in files if extension(path) != "ans"]
    if not stories:
        raise InputError(f"{files[0]}:1: holds only MCTest's answers; give the .tsv file of the same name")
    for path in stories:
        lines = list(read_lines(path))
        if not (found := list(READERS[format or _detect(lines, path)](lines, path))):
            raise InputError(f"{path}:1: no questions")
        questions += found
    return questions
