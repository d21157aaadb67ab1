"""This module finds data files as people keep them, and reads them as lines of text. Every format's reader starts here.

A file may be gzipped, and in any encoding. It is decoded a block at a time, so it may be larger than the memory.
"""

import codecs
import gzip
import io
import logging
import os
import re
import zlib
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import BinaryIO, cast

import chardet

from rnncore_jax.errors import InputError

Paths = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]

MAX_LINE = 50_000_000  # A line with more characters is refused.
_BLOCK = 2**17  # Bytes that are read at once.
_GZIP_MAGIC = b"\x1f\x8b"  # Every gzip file starts with these bytes.
_UTF32_BYTES = 4  # In one character.

# The whole name of a file that holds no data.
_CLUTTER = re.compile(
    r"\..*|~\$.*|.*~|__macosx|thumbs\.db|desktop\.ini"  # A hidden, lock or backup file, or a system's own.
    r"|(readme|licen[cs]e)(\..*)?"
    r"|.*\.(png|jpe?g|gif|svg|webp|avif|ico)",  # The pictures that lie beside the pages of a manual.
    re.IGNORECASE,
)
_LINE = re.compile(r"[^\r\n]*+(?:\r\n?|\n)|[^\r\n]++")  # A line with its CR, CRLF or LF, or a last line with none.
_UNDECODED = re.compile("[\0\udc80-\udcff]")  # A NUL, or the surrogate that stands for a byte that did not decode.
# These are never guessed, since chardet takes short Western texts, and some plain ASCII, for them.
_RARE_ENCODINGS = (
    *("utf-7", "hz", "hp-roman8", "mac-latin2", "mac-turkish", "mac-iceland", "mac-greek"),
    *("cp737", "cp775", "cp857", "cp860", "cp861", "cp862", "cp863", "cp865", "cp869"),
    *("iso8859-3", "iso8859-4", "iso8859-10", "iso8859-14", "iso8859-16"),
)

_log = logging.getLogger(__name__)


def list_files(paths: Paths, choose: Callable[[list[Path]], list[Path]] = list) -> list[Path]:
    """List the named files, and the files below the named folders, but not hidden ones, READMEs, licences or images.

    `choose` is given a folder's files, and may leave out more of them.
    """
    named = [paths] if isinstance(paths, str | os.PathLike) else paths
    files = []
    for path in map(Path, named):
        if not path.exists():
            raise InputError(f"{path}: no such file or folder")
        chosen = choose(_data_files(path)) if path.is_dir() else [path]
        if not chosen:
            raise InputError(f"{path}: the folder holds no data files")
        files += chosen
    return files


def _data_files(folder: Path) -> list[Path]:
    """List the files below a folder. A linked folder is read too, unless it was read already or holds `folder`."""
    files: list[Path] = []
    seen = set(folder.resolve().parents)
    waiting = deque([folder])
    while waiting:
        current = waiting.popleft()
        if current.resolve() in seen:
            continue
        seen.add(current.resolve())
        try:
            paths = sorted(path for path in current.iterdir() if not _CLUTTER.fullmatch(path.name))
            if broken := [path for path in paths if not path.exists()]:
                raise InputError(f"{broken[0]}: a link to something that is not there")
        except OSError as error:
            raise InputError(f"{current}: {error.strerror}") from error
        files += filter(Path.is_file, paths)
        for inner in filter(Path.is_dir, paths):
            if inner.is_symlink():
                waiting.append(inner)  # Links come last, so that a folder is read under its own name.
            else:
                waiting.appendleft(inner)
    return sorted(files)


def extension(path: Path) -> str:
    """Return a file's extension in lower case and without the dot. That of `a.TXT.gz` is "txt"."""
    name = path.name.lower().removesuffix(".gz")
    return Path(name).suffix[1:]


def read_lines(path: Path, encoding: str | None = None) -> Iterator[str]:
    """Yield a file's lines with their endings, as `decode_lines` gives them."""
    try:
        with path.open("rb") as stream:
            yield from decode_lines(stream, path, encoding)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror or error}") from error


def decode_lines(stream: BinaryIO, name: object, encoding: str | None = None) -> Iterator[str]:
    """Yield the lines of a stream, gzipped or not, with their endings. If no `encoding` is given, one is guessed.

    Lines end at LF, CRLF or CR, never at other Unicode separators. `name` names the stream in errors and warnings.
    """
    check_encoding(encoding)
    number = 0
    try:
        pieces = _decoded(_blocks(stream), name, encoding)
        for number, line in enumerate(_lines(pieces), 1):
            if len(line) > MAX_LINE:
                raise InputError(f"{name}:{number}: the line is longer than {MAX_LINE:,} characters")
            if _UNDECODED.search(line):
                expected = encoding or "the encoding of the rest"
                raise InputError(f"{name}:{number}: not text in {expected}; save the file as UTF-8")
            yield line.removeprefix("\ufeff") if number == 1 else line
    except UnicodeError as error:
        raise InputError(f"{name}:{number + 1}: the text is damaged or cut short after here ({error})") from error
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise InputError(f"{name}:{number + 1}: the gzip data is damaged ({error})") from error


def check_encoding(encoding: str | None) -> None:
    """Refuse a name that is not one of Python's text encodings."""
    try:
        "a".encode("utf-8" if encoding is None else encoding)
    except (LookupError, TypeError, ValueError) as error:
        raise InputError(f"unknown encoding {encoding!r}; give a name such as utf-8, cp1252 or mac-roman") from error


def _blocks(stream: BinaryIO) -> Iterator[bytes]:
    """Yield a stream's bytes in blocks, unzipped if need be.

    A block runs on to the end of a line, and then to a whole number of UTF-32's characters.
    """
    buffer = stream if isinstance(stream, io.BufferedReader) else io.BufferedReader(cast(io.RawIOBase, stream))
    is_gzipped = buffer.peek(len(_GZIP_MAGIC)).startswith(_GZIP_MAGIC)
    with gzip.GzipFile(fileobj=buffer) if is_gzipped else buffer as source:
        while block := source.read(_BLOCK):
            block += source.readline(_BLOCK)
            yield block + source.read(-len(block) % _UTF32_BYTES)


def _decoded(blocks: Iterator[bytes], name: object, encoding: str | None) -> Iterator[str]:
    """Decode blocks of bytes. If no encoding is given, the first block that is not plain ASCII settles it."""
    for block in blocks:
        if encoding is None and block.isascii() and b"\0" not in block:
            yield block.decode()
        else:
            codec = encoding or _guessed_encoding(block, name)
            yield from codecs.iterdecode(chain([block], blocks), codec, "surrogateescape")


def _guessed_encoding(block: bytes, name: object) -> str:
    """Return UTF-8 if a block decodes as that, and otherwise chardet's guess. Warn of a guess that is not Unicode."""
    with suppress(UnicodeDecodeError):
        decoder = codecs.getincrementaldecoder("utf-8")()  # It lets the block end within a character.
        if "\0" not in decoder.decode(block):
            return "utf-8"
    guess = chardet.detect(block, max_bytes=2 * _BLOCK, exclude_encodings=_RARE_ENCODINGS)
    if guess["encoding"] is None:
        raise InputError(f"{name}: not text, but a file of the type {guess['mime_type']}")
    codec = codecs.lookup(guess["encoding"]).name
    if not codec.startswith(("utf-", "ascii")):
        _log.warning("%s: not Unicode, and read as %s; if that is wrong, give --encoding", name, guess["encoding"])
    return codec


def _lines(pieces: Iterator[str]) -> Iterator[str]:
    """Cut consecutive pieces of a text into lines. A line that passes `MAX_LINE` is yielded at once, unfinished."""
    held: list[str] = []
    for piece in pieces:
        held.append(piece)
        if "\n" in piece or "\r" in piece or sum(map(len, held)) > MAX_LINE:
            *finished, last = _LINE.findall("".join(held))
            yield from finished
            if len(last) <= MAX_LINE and not last.endswith("\n"):  # After a CR, an LF may be yet to come.
                held = [last]
            else:
                yield last
                held = []
    yield from _LINE.findall("".join(held))
