"""Decoding a file's bytes into lines, and listing the files that a folder holds."""

import gzip
import io
import re
import wave
import zipfile

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from rnncore_jax import InputError
from rnncore_jax.text import files

UNICODE = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be"]
RUSSIAN, FRENCH = "Мы ушли, потому что шёл дождь.\r\n", "Le café a fermé, “hélas”, à midi.\r\n"


CODE_PAGES = {
    "cp1252": "The café didn’t open, so José said “we’ll wait” — and we did.",
    "latin-1": "Die Straße war groß, und über den Dächern hing der Rauch.",
    "mac-roman": "The café didn’t open, so José said “we’ll wait” — and we did.",
    "cp850": "Die Straße war groß, und über den Dächern hing der Rauch.",
    "cp1254": "Dün mağazaya gittik çünkü ekmek bitmişti. Sonra yağmur yağdı ve çocuklar evde kaldı.",
    "iso8859-2": "Včera jsme šli do obchodu, protože došel chléb. Později pršelo a děti zůstaly doma.",
    "cp1251": RUSSIAN,
    "shift-jis": "昨日は雨でした。家にいました。",
}


def read(content, encoding=None):
    return list(files.decode_lines(io.BytesIO(content), "f", encoding))


@pytest.mark.parametrize("encoding", CODE_PAGES)
def test_a_code_page_is_guessed_and_named_unless_it_is_given(encoding, caplog):
    text = CODE_PAGES[encoding]
    assert read(text.encode(encoding), encoding) == read(text.encode()) == [text]
    assert not caplog.messages
    assert read(text.encode(encoding)) == [text]
    (message,) = caplog.messages
    assert (
        text.encode(encoding).decode(re.search("read as (.*); if that is wrong, give --encoding", message)[1]) == text
    )


def test_a_given_encoding_is_obeyed_or_refused():
    assert read("£5".encode("cp437"), "cp437") == read("£5".encode("utf-8-sig"), "utf-8") == ["£5"]
    with pytest.raises(InputError, match="f:2: not text in utf-8"):
        read(b"ok\ncaf\xe9", "utf-8")
    for name in ("klingon", "rot13"):
        with pytest.raises(InputError, match=f"unknown encoding '{name}'"):
            read(b"ok", name)


@pytest.mark.parametrize(
    ("line", "encoding"),
    [
        (line, encoding)
        for line in (RUSSIAN, FRENCH, "因为下雨，我们提前离开了。\n", "बारिश के कारण हम जल्दी चले गए।\n")
        for encoding in UNICODE
    ],
)
def test_every_encoding_in_one_block_and_in_many(line, encoding):
    for text in (line, line * 9000):
        assert read(text.encode(encoding)) == read(gzip.compress(text.encode(encoding))) == text.splitlines(True)


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_an_accent_after_much_plain_ascii(encoding):
    assert read(("We left.\n" * 50_000 + CODE_PAGES["cp1252"]).encode(encoding))[-1] == CODE_PAGES["cp1252"]


@given(st.text(st.sampled_from("a \r\n\x1b\u2028\u200béÀ°×ж下😀")))
@example("ação, coração é")
@example("a bell\x07 rang, é")
def test_utf_8_is_never_taken_for_another_encoding_and_blocks_cut_no_line(text):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(files, "_BLOCK", 8)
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
        (archive(), "f: not text, but a file of the type application/zip"),
        (sound(), "f: not text, but a file of the type audio/wav"),
        (FRENCH.encode() * 9000 + b"caf\xe9\n", "f:9001: not text in the encoding of the rest"),
        (b"John was perhaps   _  .\0 a painter", "f:1: not text in the encoding of the rest"),
    ],
    ids=["zip", "wav", "mixed", "stray-zero"],
)
def test_what_cannot_be_read_is_named(content, message):
    with pytest.raises(InputError, match=message):
        read(content)


def test_linked_folders_are_read_once_and_never_lead_above_the_corpus(tmp_path):
    for name in ("corpus/a", "corpus/v2/b", "corpus/.hidden/c", "elsewhere/d", "test/e"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    links = {"corpus/more": "elsewhere", "corpus/latest": "corpus/v2", "corpus/up": ".", "elsewhere/back": "corpus"}
    for link, target in links.items():
        (tmp_path / link).symlink_to(tmp_path / target)
    found = files.list_files(tmp_path / "corpus")
    assert [path.relative_to(tmp_path / "corpus").as_posix() for path in found] == ["a", "more/d", "v2/b"]


def test_a_folders_images_are_left_out_and_its_other_files_are_not(tmp_path):
    for name in ("guide.md", "bee.PNG", "hive.jpeg", "logo.svg", "report.pdf", "png", "bee.png.txt"):
        (tmp_path / name).touch()
    assert [path.name for path in files.list_files(tmp_path)] == ["bee.png.txt", "guide.md", "png", "report.pdf"]
    assert files.list_files(tmp_path / "bee.PNG") == [tmp_path / "bee.PNG"]


def test_a_broken_link_is_named(tmp_path):
    (tmp_path / "a").touch()
    (tmp_path / "unmounted").symlink_to(tmp_path / "nowhere")
    with pytest.raises(InputError, match="unmounted: a link to something that is not there"):
        files.list_files(tmp_path)
