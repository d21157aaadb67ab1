"""From a stream of bytes to lines of text, a block at a time, so that a file may be larger than the memory."""

import codecs
import gzip
import io
import re
import zlib
from collections.abc import Iterator
from itertools import chain
from typing import BinaryIO, cast

import charset_normalizer
import filetype

from rnncore_jax.errors import InputError

MAX_LINE = 50_000_000  # Characters.
_BLOCK = 2**16  # Bytes.
_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "utf_32_le", "utf_32_be", "cp1252"]
_CONTROL = re.compile(rb"[\x00-\x08\x0e-\x1a]")  # Without white space, and without the escape of coloured output.
_LINE = re.compile(r"[^\r\n]*+(?:\r\n?|\n)|[^\r\n]++")
_UNDECODED = re.compile("[\0\udc80-\udcff]")


def decode_lines(stream: BinaryIO, name: object) -> Iterator[str]:
    """Lines with their endings, gzipped or not. They end at LF, CRLF or CR, never at other Unicode separators."""
    number = 0
    try:
        for number, line in enumerate(_lines(_decoded(_blocks(stream), name)), 1):
            if len(line) > MAX_LINE:
                raise InputError(f"{name}:{number}: the line is longer than {MAX_LINE:,} characters")
            if _UNDECODED.search(line):
                raise InputError(f"{name}:{number}: not text in the encoding of the rest; save the file as UTF-8")
            yield line
    except UnicodeError as error:
        raise InputError(f"{name}:{number + 1}: the text is damaged or cut short after here ({error})") from error
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise InputError(f"{name}:{number + 1}: the gzip data is damaged ({error})") from error


def _blocks(stream: BinaryIO) -> Iterator[bytes]:
    """Each is read on until it ends in two ASCII bytes, which is between characters in all of `_ENCODINGS`."""
    buffer = stream if isinstance(stream, io.BufferedReader) else io.BufferedReader(cast(io.RawIOBase, stream))
    with gzip.GzipFile(fileobj=buffer) if buffer.peek(2)[:2] == b"\x1f\x8b" else buffer as source:
        while block := bytearray(source.read(_BLOCK)):
            while not block[-2:].isascii() and len(block) < MAX_LINE and (more := source.read(64)):
                block += more
            yield bytes(block)


def _decoded(blocks: Iterator[bytes], name: object) -> Iterator[str]:
    """The first block that is more than plain ASCII settles the encoding."""
    for position, block in enumerate(blocks):
        if block.isascii() and not (position == 0 and _is_wide_or_binary(block)):
            yield block.decode()
        else:
            yield from codecs.iterdecode(chain([block], blocks), _encoding(block, name), "surrogateescape")


def _encoding(block: bytes, name: object) -> str:
    """Given every candidate, the library takes some short UTF-8 texts for others. So it is given fewer."""
    is_wide_or_binary = _is_wide_or_binary(block)
    if is_wide_or_binary and (kind := filetype.guess(block)):
        raise InputError(f"{name}: a {kind.extension} file ({kind.mime}), not text")
    if _is_mostly_utf_8(block):
        return "utf_8_sig"  # A stray byte is then named with its line, where another encoding would garble the rest.
    candidates = _ENCODINGS if is_wide_or_binary else ["utf_16", "cp1252"]
    match = charset_normalizer.from_bytes(block, threshold=1.0, cp_isolation=candidates).best()
    if match is None:
        raise InputError(f"{name}: not text in a Unicode encoding or Windows-1252; if it is text, save it as UTF-8")
    return "utf_8_sig" if match.encoding == "utf_8" else match.encoding


def _is_wide_or_binary(block: bytes) -> bool:
    """UTF-16 and UTF-32 have a zero in each space, and a control byte in each letter of most alphabets."""
    return b"\0" in block or _has_many_controls(block)


def _has_many_controls(block: bytes) -> bool:
    return len(_CONTROL.findall(block)) > len(block) / 8


def _is_mostly_utf_8(block: bytes) -> bool:
    valid = block.decode(errors="ignore")
    beyond_ascii, invalid = len(valid) - len(valid.encode("ascii", "ignore")), len(block) - len(valid.encode())
    return beyond_ascii >= invalid and not _has_many_controls(block)


def _lines(pieces: Iterator[str]) -> Iterator[str]:
    """A line that passes the limit comes out at once, unfinished."""
    held: list[str] = []
    for piece in pieces:
        held.append(piece)
        if "\n" in piece or "\r" in piece or sum(map(len, held)) > MAX_LINE:
            *whole, last = _LINE.findall("".join(held))
            is_open = len(last) <= MAX_LINE and not last.endswith("\n")  # After a CR, an LF may be yet to come.
            yield from whole if is_open else [*whole, last]
            held = [last] if is_open else []
    yield from _LINE.findall("".join(held))
