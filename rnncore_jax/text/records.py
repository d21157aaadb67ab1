"""JSON and JSON Lines, with the line of each record for its errors."""

import json
import math
import re
from collections.abc import Iterable, Iterator
from typing import cast

from rnncore_jax.errors import InputError

MAX_NESTING = 64  # Of arrays and objects.
_JSON_STRING = re.compile(r'"[^"\\]*+(?:\\.[^"\\]*+)*+"?')


def parse_json(text: str, name: object, line: int = 1) -> object:
    """One JSON value that starts on `line` of the file `name`."""
    depth = 0
    for bracket in re.findall(r"[\[\]{}]", _JSON_STRING.sub("", text)):
        depth += 1 if bracket in "[{" else -1
        if depth > MAX_NESTING:
            raise InputError(f"{name}:{line}: JSON nested deeper than {MAX_NESTING} levels")
    try:
        return json.loads(text.rstrip(), parse_constant=_number, parse_float=_number)
    except json.JSONDecodeError as error:
        raise InputError(f"{name}:{line + error.lineno - 1}: not valid JSON: {error.msg}") from error
    except ValueError as error:
        raise InputError(f"{name}:{line}: not valid JSON: a number is too long") from error


def _number(text: str) -> float | str | None:
    """Only what JSON can write again. NaN is pandas's missing value, and an infinite number stays as it was spelled."""
    value = float(text)
    return None if math.isnan(value) else text if math.isinf(value) else value


def json_records(lines: Iterable[str], name: object) -> Iterator[tuple[int, object]]:
    """(line, value) for each line of JSON Lines, or each item of one JSON array or object over several lines."""
    numbered = ((number, line) for number, line in enumerate(lines, 1) if line.strip())
    for position, (number, line) in enumerate(numbered):
        if position == 0 and (line.lstrip().startswith("[") or line.strip() == "{"):
            text, last = [line], number
            for later, more in numbered:
                text += ["\n" * (later - last - 1), more]
                last = later
            yield from _array_items("".join(text), name, number)
        else:
            yield number, parse_json(line, name, number)


def _array_items(text: str, name: object, line: int) -> Iterator[tuple[int, object]]:
    items = parse_json(text, name, line)
    if not isinstance(items, list):
        yield line, items
        return
    decoder, gap, counted, position = json.JSONDecoder(), re.compile(r"[\s,]*"), 0, text.index("[") + 1
    for item in items:
        position = cast(re.Match[str], gap.match(text, position)).end()
        line, counted = line + text.count("\n", counted, position), position
        yield line, item
        position = decoder.raw_decode(text, position)[1]


def json_object(value: object, where: str, *required: str) -> dict[str, object]:
    """The object with its keys in lower case, if it has the required ones."""
    if not isinstance(value, dict):
        raise InputError(f"{where}: expected a JSON object with {', '.join(map(repr, required))}")
    record = {key.strip().lower(): item for key, item in value.items()}
    if missing := [key for key in required if key not in record]:
        raise InputError(f"{where}: {missing[0]!r} is missing")
    return record
