"""Questions in JSON: a record each, or a story with its questions as DREAM and RACE have it."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import zip_longest
from pathlib import Path
from string import ascii_uppercase

from amrnn_jax.formats.answers import question_at, short_labels, story_reader
from amrnn_jax.questions import Question
from rnncore_jax.errors import InputError
from rnncore_jax.text.records import json_object, json_records
from rnncore_jax.text.sentences import split_sentences

Record = Mapping[str, object]


def read_records(lines: Sequence[str], path: Path) -> Iterator[Question]:
    story_in = story_reader(path)
    for number, value in json_records(lines, path):
        where, unnamed = f"{path}:{number}", f"{path.name}:{number}"
        if isinstance(value, list) and list(map(type, value)) == [list, list, str]:
            yield from _dream(where, *value)
        elif isinstance(value, dict) and "article" in value and "story" not in value:
            yield from _race(where, value.get("id", value.get("example_id", unnamed)), value)
        else:
            record = json_object(value, where) if isinstance(value, dict) else {}
            if "story_file" in record and "story" not in record:
                value = record | {"story": story_in(record["story_file"], where)}
            record = json_object(value, where, "story", "question", "choices")
            yield _one_question(where, record.get("id", unnamed), record)


def _one_question(where: str, id: object, record: Record) -> Question:
    choices, labels = _choices_and_labels(where, record["choices"])
    answer = record.get("answer", record.get("answers"))
    named = _as_list(answer)
    if answer is None and "answerkey" in record:
        answer = _by_labels(where, _as_list(record["answerkey"]), labels or ascii_uppercase)
    elif all(one in labels and named.count(one) == 1 for one in named):
        answer = tuple(labels.index(str(one)) for one in named)  # A label wins over a choice's text.
    return question_at(where, id, record["story"], record["question"], choices, answer, short_labels(labels))


def _choices_and_labels(where: str, choices: object) -> tuple[object, list[str]]:
    """From `{"text": [...], "label": [...]}`, or a list of `{"text", "label"}`. Plain texts have no labels."""
    if isinstance(choices, list) and choices and all(isinstance(choice, dict) for choice in choices):
        each = [json_object(choice, where, "text", "label") for choice in choices]
        choices = {name: [choice[name] for choice in each] for name in ("text", "label")}
    if not isinstance(choices, dict):
        return choices, []
    labelled = json_object(choices, where, "text", "label")
    texts, labels = _as_list(labelled["text"]), list(map(str, _as_list(labelled["label"])))
    if not len(texts) == len(labels) == len(set(labels)):
        raise InputError(f"{where}: choices must have a list of texts, and a different label for each")
    return texts, labels


def _by_labels(where: str, keys: Sequence[object], labels: Sequence[str]) -> tuple[int, ...]:
    """Return the indices of the choices that have these labels. A test set has empty keys."""
    return tuple(_by_label(where, key, labels) for key in keys if key not in (None, ""))


def _by_label(where: str, key: object, labels: Sequence[str]) -> int:
    for index, label in enumerate(labels):
        if label.strip().lower() == str(key).strip().lower():
            return index
    raise InputError(f"{where}: answer {key!r:.80} is none of the choices' labels, which begin with {labels[0]!r:.80}")


def _race(where: str, id: object, value: Record) -> Iterator[Question]:
    """A file of the original has an article with all its questions. The copy on Hugging Face has a record for each."""
    record = json_object(value, where, "options")
    if "questions" in record:
        questions, options, keys = (_as_list(record.get(name)) for name in ("questions", "options", "answers"))
    else:
        questions, options, keys = ([record.get(name)] for name in ("question", "options", "answer"))
    if len(options) != len(questions) or len(keys) not in (0, len(questions)):
        raise InputError(f"{where}: 'questions', 'options' and 'answers' must be lists of one length")
    for i, (question, choices, key) in enumerate(zip_longest(questions, options, keys)):
        letters = list(ascii_uppercase[: len(_as_list(choices))])
        is_letter = isinstance(key, str) and key.strip().upper() in letters  # A letter wins over a choice's text.
        answer = _by_labels(where, [key], letters) if is_letter else key
        yield question_at(where, f"{id}.{i}", record["article"], question, choices, answer)


def _as_list(value: object) -> list[object]:
    return value if isinstance(value, list) else [] if value is None else [value]


def _dream(where: str, turns: list[object], questions: list[object], id: str) -> Iterator[Question]:
    """The first rules suffice for speech. They keep the stories, and so a run's fingerprint of them, as they were."""
    story = [part for turn in turns for part in (split_sentences(turn, rules=1) if isinstance(turn, str) else [turn])]
    for i, value in enumerate(questions):
        record = json_object(value, where, "question", "choice", "answer")
        choices = record["choice"] if isinstance(record["choice"], list) else []
        answers = [index for index, choice in enumerate(choices) if choice == record["answer"]]
        yield question_at(where, f"{id}.{i}", story, record["question"], choices, tuple(answers) or record["answer"])
