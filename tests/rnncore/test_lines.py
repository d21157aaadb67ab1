"""From bytes to lines."""

import gzip
import io
import wave
import zipfile

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from rnncore_jax.errors import InputError
from rnncore_jax.text import lines

UNICODE = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be"]
RUSSIAN, FRENCH = "Мы ушли, потому что шёл дождь.\r\n", "Le café a fermé, “hélas”, à midi.\r\n"


def read(content):
    return list(lines.decode_lines(io.BytesIO(content), "f"))


@pytest.mark.parametrize(
    ("line", "encoding"),
    [
        (line, encoding)
        for line in (RUSSIAN, FRENCH, "因为下雨，我们提前离开了。\n", "बारिश के कारण हम जल्दी चले गए।\n")
        for encoding in UNICODE
    ]
    + [(FRENCH, "cp1252"), ("café au lait\n", "cp1252"), ("Die Straße war groß.\r", "latin-1")],
)
def test_every_encoding_in_one_block_and_in_many(line, encoding):
    for text in (line, line * 9000):
        assert read(text.encode(encoding)) == read(gzip.compress(text.encode(encoding))) == text.splitlines(True)


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_an_accent_after_much_plain_ascii(encoding):
    assert read(("plain\n" * 50_000 + FRENCH).encode(encoding))[-1] == FRENCH


@given(st.text(st.sampled_from("a \r\n\x1b\u2028\u200béÀ°×ж下😀")))
@example("ação, coração é")
@example("a bell\x07 rang")
def test_utf_8_is_never_taken_for_another_encoding_and_blocks_cut_no_line(text):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(lines, "_BLOCK", 8)
        assert read(text.encode()) == list(io.StringIO(text, newline=""))


def archive():
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as file:
        file.writestr("a.txt", "We left.")
    return buffer.getvalue()


def sound():
    with wave.open(buffer := io.BytesIO(), "wb") as file:
        file.setparams((1, 2, 8000, 0, "NONE", ""))
        file.writeframes(bytes(100))
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (archive(), r"f: a zip file \(application/zip\), not text$"),
        (sound(), r"f: a wav file \(audio/x-wav\), not text$"),
        (RUSSIAN.encode("cp1251"), "f: not text in a Unicode encoding or Windows-1252"),
        (FRENCH.encode() + b"caf\xe9\n", "f:2: not text in the encoding of the rest"),
        (b"John was perhaps   _  .\0 a painter", "f:1: not text in the encoding of the rest"),
    ],
    ids=["zip", "wav", "cp1251", "mixed", "stray-zero"],
)
def test_what_cannot_be_read_is_named(content, message):
    with pytest.raises(InputError, match=message):
        read(content)
