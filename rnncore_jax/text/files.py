"""Reading text files as people save them. Every reader starts here."""

import codecs
import gzip
import io
import json
import os
import re
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO, cast

from rnncore_jax.errors import InputError

Paths = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]

MAX_LINE = 50_000_000  # Characters.
MAX_NESTING = 64  # Of JSON arrays and objects.
_BOMS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF8, "utf-8-sig"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_UNDECODED = re.compile("[\0\udc80-\udcff]")
_JSON_STRING = re.compile(r'"[^"\\]*+(?:\\.[^"\\]*+)*+"?')
_CLUTTER = re.compile(r"\..*|~\$.*|.*~|__macosx|thumbs\.db|desktop\.ini|(readme|licen[cs]e)(\..*)?", re.IGNORECASE)


def list_files(paths: Paths) -> list[Path]:
    """The named files, and those below the named folders, without hidden files, READMEs and licences."""
    files = []
    for path in map(Path, [paths] if isinstance(paths, str | os.PathLike) else paths):
        if not path.exists():
            raise InputError(f"{path}: no such file or folder")
        found = [path] if not path.is_dir() else sorted(file for file in path.rglob("*") if _is_data(file, path))
        if not found:
            raise InputError(f"{path}: the folder holds no data files")
        files += found
    return files


def _is_data(file: Path, folder: Path) -> bool:
    return file.is_file() and not any(map(_CLUTTER.fullmatch, file.relative_to(folder).parts))


def extension(path: Path) -> str:
    """In lower case, without the dot, looking through `.gz`."""
    return Path(path.name.lower().removesuffix(".gz")).suffix[1:]


def decode_lines(stream: BinaryIO, name: object, newline: str = "") -> Iterator[str]:
    """Lines with their endings, from UTF-8, UTF-16 or UTF-32, gzipped or not."""
    number = 0
    try:
        buffer: io.BufferedReader | gzip.GzipFile
        buffer = stream if isinstance(stream, io.BufferedReader) else io.BufferedReader(cast(io.RawIOBase, stream))
        if buffer.peek(2)[:2] == b"\x1f\x8b":
            buffer = gzip.GzipFile(fileobj=buffer)
        encoding = _encoding(buffer.peek(64)[:64])
        errors = "surrogateescape" if encoding.startswith("utf-8") else "strict"
        with io.TextIOWrapper(buffer, encoding, errors, newline) as text:
            while line := text.readline(MAX_LINE + 1):
                number += 1
                if len(line) > MAX_LINE:
                    raise InputError(f"{name}:{number}: the line is longer than {MAX_LINE:,} characters")
                if _UNDECODED.search(line):
                    raise InputError(f"{name}:{number}: not UTF-8 or UTF-16 text; save the file as UTF-8")
                yield line
    except UnicodeError as error:
        raise InputError(f"{name}:{number + 1}: not valid {encoding.upper()} text; save the file as UTF-8") from error
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise InputError(f"{name}:{number + 1}: the gzip data is damaged ({error})") from error


def _encoding(head: bytes) -> str:
    for bom, encoding in _BOMS:
        if head.startswith(bom):
            return encoding
    if b"\0" not in head[0::2] and head[1::2].count(0) > len(head) // 4:
        return "utf-16-le"
    if b"\0" not in head[1::2] and head[0::2].count(0) > len(head) // 4:
        return "utf-16-be"
    return "utf-8"


def read_lines(path: Path, newline: str = "") -> Iterator[str]:
    """Lines with their endings. They end at LF, CRLF or CR, never at other Unicode separators."""
    try:
        with path.open("rb") as stream:
            yield from decode_lines(stream, path, newline)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror or error}") from error


def parse_json(text: str, name: object, line: int = 1) -> object:
    """One JSON value that starts on `line` of the file `name`."""
    depth = 0
    for bracket in re.findall(r"[\[\]{}]", _JSON_STRING.sub("", text)):
        depth += 1 if bracket in "[{" else -1
        if depth > MAX_NESTING:
            raise InputError(f"{name}:{line}: JSON nested deeper than {MAX_NESTING} levels")
    try:
        return json.loads(text.rstrip())
    except json.JSONDecodeError as error:
        raise InputError(f"{name}:{line + error.lineno - 1}: not valid JSON: {error.msg}") from error
    except ValueError as error:
        raise InputError(f"{name}:{line}: not valid JSON: a number is too long") from error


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
