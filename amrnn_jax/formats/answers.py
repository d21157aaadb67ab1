"""From the fields of a file to a question, whichever way its answer is spelled."""

import dataclasses
import re
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path, PureWindowsPath
from typing import cast

from amrnn_jax.questions import Question
from rnncore_jax.errors import InputError
from rnncore_jax.text.transcripts import read_story

_LETTER = re.compile(r"\(?([A-Za-z])[.)]?")
_NUMBER = re.compile(r"(-?[0-9]{1,9})(?:\.0)?")
_NO_CHOICE = -1


def question_at(
    where: str,
    id: object,
    story: object,
    question: object,
    choices: object,
    answer: object = None,
    labels: Sequence[str] = (),
) -> Question:
    """Errors name `where`, the place in the file. `labels` are the choices' own letters or numbers, in lower case."""
    unanswered = Question(where, story, question, choices)  # type: ignore[arg-type]  # It checks them itself.
    answers = cast(list[int], answer_indices(answer, unanswered.choices, where, labels))
    return dataclasses.replace(dataclasses.replace(unanswered, answers=answers), id=cast(str, id))


def story_reader(questions: Path) -> Callable[[object, str], object]:
    """Reads the `story_file` that a record names, once. A file of questions cannot reach outside its own folder."""
    read_once = cache(read_story)

    def story(name: object, where: str) -> object:
        if not isinstance(name, str) or not name.strip():
            raise InputError(f"{where}: story_file must be the name of a file, not {name!r:.80}")
        relative = PureWindowsPath(name.strip())  # It takes either kind of slash.
        if relative.anchor or ".." in relative.parts:
            raise InputError(f"{where}: story_file {name!r:.80} must lie in the folder of the questions, or below it")
        return read_once(questions.parent.joinpath(*relative.parts))

    return story


def answer_indices(answer: object, choices: Sequence[str], where: str, labels: Sequence[str] = ()) -> Sequence[object]:
    """Indices from 0, from indices, letters or the text of a choice."""
    if isinstance(answer, list):
        return [index for one in answer for index in answer_indices(one, choices, where, labels)]
    if isinstance(answer, float) and answer.is_integer():  # As pandas writes a column with gaps.
        return [int(answer)]
    if not isinstance(answer, str):
        return [] if answer is None else [answer]
    indices = named_positions(answer, labels)
    by_text = [i for i, choice in enumerate(choices) if choice.strip() == answer.strip()]
    valid = all(0 <= index < len(choices) for index in indices)
    if by_text and valid and not set(indices) <= set(by_text):
        raise InputError(f"{where}: answer {answer!r} is both the text of one choice and the position of another")
    if not by_text and not valid:
        spellings = f"0 to {len(choices) - 1}, a choice's letter or its text"
        raise InputError(f"{where}: answer {answer!r:.80} is out of range: give {spellings}")
    return by_text or indices


def named_positions(answer: str, labels: Sequence[str]) -> list[int]:
    """Of each letter or number in the answer. Any other word gives one that is out of range."""
    return [_position(part, labels) for part in re.split(r"[\s,;|\[\]]+", answer) if part]


def _position(part: str, labels: Sequence[str]) -> int:
    """A label of the choices' own kind is looked up, since they may skip one. The other kind is counted."""
    if letter := _LETTER.fullmatch(part):
        name, counted = letter[1].lower(), ord(letter[1].lower()) - ord("a")
    elif number := _NUMBER.fullmatch(part):
        name, counted = str(int(number[1])), int(number[1])
    else:
        return _NO_CHOICE
    if not labels or labels[0].isalpha() != name.isalpha():
        return counted
    return labels.index(name) if name in labels else _NO_CHOICE
