"""Chunks for a search index."""

import io
import itertools
import json

import numpy as np
import pytest
import tokenizers
from hypothesis import given, settings
from hypothesis import strategies as st

import segbot_jax as segbot
from amrnn_jax import Transcript
from rnncore_jax.text.outline import Outline
from segbot_jax.chunking import chunks as chunking
from segbot_jax.cli import main
from segbot_jax.decoding.segments import parse
from tests.helpers.support import EXACT, random_params, stacked

TEXT = "We left at six. It rained all day long. Nobody spoke. The river rose over the old stone bridge. We slept. Dawn came."
GUIDE = """---
title: Field notes
---
Read this first.

# Bees

## The *queen* &amp; her `eggs`

She lays them all. She seldom flies.

```python
# Not a heading.
if hive:
    count(eggs)
```

## Drones

They do no work.

Bread
=====

Mix the flour. Let it rise.

<h3>In the <b>oven</b></h3>

It takes an hour.
"""
CAPTIONS = "".join(
    f"{n + 1}\n00:00:0{n},000 --> 00:00:0{n + 1},000\n{words}.\n\n" for n, words in enumerate(TEXT[:-1].split(". "))
)


@pytest.fixture(scope="module")
def model():
    untrained = segbot.new([segbot.Document.from_segments("", [TEXT])], level="topic", structure=True, **EXACT)
    return untrained.with_params(stacked(random_params(segbot, untrained.config)))


def chunked(model, text, probability, *sizes, **keywords):
    """Chunk a text with these boundary probabilities in place of the model's, repeated as far as needed."""
    parsed = parse(text, model.config)
    probability = np.resize(probability, len(parsed.offsets) - 1)
    return chunking.Chunker.of(*sizes, **keywords).chunks(parsed, probability)


def texts(chunks):
    return [one.text for one in chunks]


def word_pieces():
    """Its own settings pad and truncate, as those of sentence encoders do."""
    letters = "abcdefghijklmnopqrstuvwxyz"
    pieces = ["[UNK]", "[CLS]", "[SEP]", "[PAD]", "the", *letters, *(f"##{letter}" for letter in letters)]
    wrapped = tokenizers.BertWordPieceTokenizer({piece: number for number, piece in enumerate(pieces)})
    tokenizer = tokenizers.Tokenizer.from_str(wrapped.to_str())
    tokenizer.enable_truncation(8)
    tokenizer.enable_padding(length=8)
    return tokenizer, lambda text: len(wrapped.encode(text))


MEASURES = {
    "characters": (None, len),
    "words": (str.split, lambda text: len(text.split())),
    "word pieces": word_pieces(),
    "more than its parts": (lambda text: len(text) ** 2 // 40,) * 2,
}
PARTS = [
    "We left.",
    "It rained, and so on",
    " ",
    "\n",
    "\n\n",
    "\r\n",
    "# Bees\n",
    "- a\n",
    "```\n",
    "    ",
    "\t",
    "\ufeff",
]
PARTS += ["x" * 70, "雨が降った。", "| a | b |\n|---|---|\n", "Ann: ", "Bob: ", "***", " " * 50, "A Title\n\n"]


@pytest.mark.parametrize("measure", MEASURES)
@settings(max_examples=150, deadline=None)
@given(
    parts=st.lists(st.sampled_from(PARTS), max_size=25),
    probability=st.lists(st.floats(0, 1), min_size=1, max_size=5),
    room=st.integers(3, 60),
    overlap=st.integers(0, 20),
    min_size=st.integers(0, 3),
)
def test_chunks_fit_and_hold_all_of_any_text(model, measure, parts, probability, room, overlap, min_size):
    text = "".join(["Go.\n", *parts])
    tokenizer, size = MEASURES[measure]
    chunks = chunked(model, text, probability, room + overlap, min_size, overlap, tokenizer)
    covered = np.zeros(len(text), bool)
    for one in chunks:
        assert one.text == text[one.start : one.end] == one.text.rstrip() != ""
        assert size(one.text) <= room + overlap
        covered[one.start : one.end] = True
    assert all(is_covered or character.isspace() for character, is_covered in zip(text, covered))
    for first, second in itertools.pairwise(chunks):
        assert first.start < second.start
        assert first.end < second.end
        assert size(text[second.start : first.end]) - size("") <= overlap


@settings(max_examples=100, deadline=None)
@given(st.lists(st.tuples(st.integers(1, 9), st.integers(-9, 5)), min_size=1, max_size=7), st.integers(0, 9))
def test_the_chunks_are_the_best_of_all(pieces, least):
    sizes, gains = np.array(pieces, float).T
    edges, count, most = np.append(0, sizes.cumsum()), len(pieces), 14

    def score(stops):
        own = np.diff(edges[[0, *stops]])
        for_size = chunking._SIZE_BONUS * (1 - (1 - own / most) ** 2) - chunking._TOO_SMALL_COST * (own < least)
        return (gains[np.array(stops) - 1] + for_size).sum() if own.max() <= most else -np.inf

    every = [[*inner, count] for n in range(count) for inner in itertools.combinations(range(1, count), n)]
    found = chunking.best_chunks(edges[:-1], edges[1:], gains, least, most)
    assert score(found) == pytest.approx(max(map(score, every)), abs=1e-6, rel=0)


def test_chunks_end_at_the_likely_boundaries(model):
    found = chunked(model, TEXT, [0.001, 0.9, 0.001, 0.9, 0.001, 1], 70)
    assert [one.split()[0] for one in texts(found)] == ["We", "Nobody", "We"]


def test_a_least_size_joins_a_small_topic_to_its_neighbour(model):
    likely = [0.999999, 0.001, 0.9999, 0.001, 0.001, 1]
    assert texts(chunked(model, TEXT, likely, 70))[0] == "We left at six."
    assert min(map(len, texts(chunked(model, TEXT, likely, 70, min_size=30)))) >= 30
    assert texts(model.chunk("Go.", 70, min_size=30)) == ["Go."]


def test_an_overlap_is_whole_sentences_or_else_words(model):
    _, second, third = texts(chunked(model, TEXT, [0.001, 0.001, 0.999, 0.999, 0.001, 1], 80, overlap=20))
    assert second.startswith("Nobody spoke. The river")
    assert third == "old stone bridge. We slept. Dawn came."


@pytest.mark.parametrize(("overlap", "opening"), [(24, "| Wasp | sting |"), (10, "sting |")])
def test_an_overlap_of_a_table_is_whole_rows_or_opens_with_a_word(model, overlap, opening):
    text = "| Insect | Use |\n|---|---|\n| Bee | honey |\n| Wasp | sting |\n\nBoth of them fly all through the summer."
    _, second = texts(chunked(model, text, [0.5], 60 + overlap, overlap=overlap))
    assert second.splitlines()[0] == opening


def test_each_section_opens_a_chunk_that_knows_its_headings(model):
    found = chunked(model, GUIDE, [1e-9], 1000, overlap=50)
    assert [(one.text.split("\n")[0], one.headings) for one in found] == [
        ("---", ()),
        ("# Bees", ("Bees", "The queen & her eggs")),
        ("## Drones", ("Bees", "Drones")),
        ("Bread", ("Bread",)),
        ("<h3>In the <b>oven</b></h3>", ("Bread", "In the oven")),
    ]


@pytest.mark.parametrize("saved", [GUIDE, "\ufeff" + GUIDE.replace("\n", "\r\n")], ids=["clean", "windows"])
def test_a_later_chunk_of_a_section_has_its_headings(model, saved):
    (code,) = (one for one in model.chunk(saved, 70) if "count(eggs)" in one.text)
    assert code.text.startswith("```python")
    assert code.headings == ("Bees", "The queen & her eggs")


def test_plain_headings_lose_only_their_markup():
    text = "1. Aims\n\nWe set out to see.\n\n**The way *up***\n\nIt was steep."
    assert [one.path for one in Outline.of(text).headings] == [("1. Aims",), ("The way up",)]


def test_code_that_is_too_large_is_cut_between_its_lines(model):
    lines = [f"    step({number}, of=all)" for number in range(9)]
    found = texts(model.chunk("\n".join(["```", *lines, "```"]), 50))
    assert [line for one in found for line in one.split("\n")] == ["```", *lines, "```"]


@pytest.mark.parametrize("overlap", [0, 15])
def test_a_transcripts_chunks_have_its_words_and_times(model, overlap):
    found = model.chunk(CAPTIONS, 60, overlap=overlap)
    assert (found[0].start, found[-1].end) == (0, len(CAPTIONS))
    assert (found[0].times[0], found[-1].times[1]) == (0, 6)
    for one in found:
        assert one.text in TEXT
        assert len(one.text) <= 60
        assert all(word in CAPTIONS[one.start : one.end] for word in one.text.split())
    spoken = Transcript(model.units(TEXT), [(n, n + 1) for n in range(6)])
    assert [(one.text, one.times) for one in model.chunk(spoken, 60, overlap=overlap)] == [
        (one.text, one.times) for one in found
    ]


def test_a_stream_gives_what_single_calls_give(model):
    every = [TEXT, "", " \n", GUIDE]
    assert list(model.chunk_stream(iter(every), 50, overlap=9)) == [model.chunk(one, 50, overlap=9) for one in every]


@pytest.mark.parametrize(
    ("text", "keywords", "message"),
    [
        (TEXT, {"max_size": 0}, "max_size must be a whole number from 1 up"),
        (TEXT, {"max_size": 9, "overlap": 0.1}, "overlap must be a whole number"),
        (TEXT, {"max_size": 9, "overlap": 9}, "max_size 9 has no room for overlap 9"),
        (TEXT, {"max_size": 9, "overlap": 4, "min_size": 6}, "no room for overlap 4 and min_size 6"),
        (TEXT, {"max_size": 9, "tokenizer": 5}, "tokenizer must be a name, a tokenizer or a function"),
        (TEXT, {"max_size": 9, "tokenizer": lambda text: {"input_ids": [1]}}, "a flat list of tokens"),
        (TEXT, {"max_size": 9, "tokenizer": lambda text: np.zeros((1, 4))}, "a flat list of tokens"),
        (TEXT, {"max_size": 2, "tokenizer": word_pieces()[0]}, "the character 'W' alone is larger"),
        (["We left."], {"max_size": 9}, "only a string or a transcript"),
    ],
)
def test_refusals(model, text, keywords, message):
    with pytest.raises(segbot.InputError, match=message):
        model.chunk(text, **keywords)


def test_the_command_prints_a_line_for_each_chunk(model, tmp_path, capsys, monkeypatch):
    tokenizer, _ = word_pieces()
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    model.save(tmp_path / "model")
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(GUIDE.encode())))
    flags = ["--max-size", "40", "--min-size", "12", "--overlap", "8", "--tokenizer", str(tmp_path)]
    assert main(["chunk", "--model", str(tmp_path / "model"), *flags]) == 0
    expected = model.chunk(GUIDE, 40, min_size=12, overlap=8, tokenizer=tokenizer)
    assert list(map(json.loads, capsys.readouterr().out.splitlines())) == [
        {"id": "-", "start": one.start, "end": one.end, "text": one.text, "headings": list(one.headings)}
        for one in expected
    ]
