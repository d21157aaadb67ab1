import dataclasses
import itertools
import random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import segbot_jax as segbot
from experiments.corpora.sources import gum_files
from experiments.ready_models.edu import raw_text_f1
from segbot_jax.data import topic_features
from segbot_jax.data.batching import cut_into_examples
from segbot_jax.data.corpus import encode_corpus
from segbot_jax.data.topic_features import sentence_vectors
from segbot_jax.segmenter import BUNDLED
from segbot_jax.toy import clauses
from tests.helpers.support import SMALL

AWKWARD = [
    "",
    " \r\n\t",
    "Oak",
    "\n\n If you can, call.  \n",
    "... !!!",
    "x" * 5000,
    "因为下雨，我们离开了。",
    "\ud83d\0 \u0301",
]


@pytest.fixture(scope="module")
def bundled():
    return segbot.load()


def cuts(segments):
    return [one.end for one in segments]


def test_the_bundled_model_cuts_clauses_whatever_the_quotes(bundled):
    assert [one.text for one in bundled.segment("Although it rained, we left.")] == ["Although it rained, ", "we left."]
    curly, straight = "He wrote “I can’t come” because he’s ill.", "He wrote \"I can't come\" because he's ill."
    assert cuts(bundled.segment(curly)) == cuts(bundled.segment(straight))
    assert sum(path.stat().st_size for path in BUNDLED.iterdir()) < 8_000_000


@pytest.mark.slow
def test_the_bundled_model_keeps_its_scores(bundled, data):
    files = gum_files("test", data)
    f1 = bundled.evaluate(segbot.read(files))["f1"]
    assert f1 >= 0.925
    assert raw_text_f1(bundled, files) >= f1 - 0.02


def test_the_bundled_model_never_cuts_a_name_or_fenced_code(bundled):
    parts = ["Run ", "Node.js", ":\n", "```\nif a, then b. C\n\nd\n```\n", "Wait"]
    assert [one.text for one in bundled.segment("".join(parts), max_units=1)] == parts


@pytest.mark.parametrize(("crossing", "forced"), [(1, True), (10, False)])
def test_a_sentence_start_is_a_boundary_only_where_the_corpus_agrees(crossing, forced):
    words = ["We", "saw", ":", "a", "fox"]
    documents = [segbot.Document("", words, [0] if i < crossing else [0, 3], sentences=[0, 3]) for i in range(40)]
    config = segbot.new(documents, **SMALL).config
    assert documents[0].sequences(config) == ([(0, 3), (3, 5)] if forced else [(0, 5)])


def test_topic_features_are_the_same_a_block_at_a_time(monkeypatch):
    document = segbot.Document("", [" ".join(one.units) for one in clauses(30, 0)], level="topic")
    model = segbot.new([document], neighbours=3, **SMALL)
    whole = model.encode([document]).table.vectors
    monkeypatch.setattr(topic_features, "_BLOCK", 4)
    np.testing.assert_allclose(model.encode([document]).table.vectors, whole, atol=1e-5)


def check_joins_and_batches(model, texts):
    for text, together in zip(texts, model.segment_many(texts), strict=True):
        alone = model.segment(text)
        assert "".join(one.text for one in alone) == text
        assert all(one.text == text[one.start : one.end] != "" for one in alone)
        assert cuts(together) == cuts(alone)
        assert [one.probability for one in together] == pytest.approx([one.probability for one in alone], abs=1e-5)


def test_awkward_texts_join_back_alone_and_in_a_batch(bundled):
    check_joins_and_batches(bundled, AWKWARD)


@settings(max_examples=60)
@given(st.lists(st.text(st.characters() | st.sampled_from(" \n.,"), max_size=30), max_size=4))
def test_any_text_joins_back_alone_and_in_a_batch(segmenter, texts):
    check_joins_and_batches(segmenter, texts)


def test_a_stream_is_read_lazily(segmenter):
    first = next(segmenter.segment_stream(itertools.repeat("Our train stopped when the pump stopped." + " " * 50_000)))
    assert first[0].text == "Our train stopped "


def test_windows_leave_no_boundary_at_a_seam():
    def document(seed, lengths):
        parts = [" ".join(["so", *["on"] * length]) for length in random.Random(seed).choices(lengths, k=60)]
        return segbot.Document.from_segments("", parts)

    train = [document(seed, [1, 1, 2, 3, 5, 8, 13, 20]) for seed in range(8)]
    model = segbot.fit(train, **SMALL | {"epochs": 8, "window": 16})
    long = document(9, [1, 2, 5, 11, 12, 15, 16, 17, 70])
    assert [one.start for one in model.segment(long)] == list(long.starts)


@settings(max_examples=150)
@given(st.integers(1, 150), st.integers(1, 50), st.integers(0, 12), st.sets(st.integers(0, 149), max_size=4))
def test_the_maximum_always_holds_and_the_minimum_wherever_it_can(segmenter, count, least, slack, sentences):
    words = list(
        itertools.islice(itertools.cycle(["the", "pump", "stopped", "when", "our", "train", "was", "late"]), count)
    )
    document = segbot.Document("", words, sentences=sorted(start for start in sentences if start < count))
    lengths = [one.end - one.start for one in segmenter.segment(document, min_units=least, max_units=least + slack)]
    possible = any(k * least <= count <= k * (least + slack) for k in range(1, count + 1))
    assert sum(lengths) == count
    assert max(lengths) <= least + slack
    assert sum(length < least for length in lengths) == (not possible)


def test_long_documents_are_trained_on_in_windows_cut_at_gold_boundaries(segmenter):
    document = segbot.Document("", ["a"] * 30, [0, 3, 7, 10, 25], [0])
    found = cut_into_examples(encode_corpus([document], segmenter.featurizer, segmenter.config), window=8)
    expected = [(0, [2, 6, 7]), (7, [2, 7]), (10, [7]), (16, [7]), (22, [2, 7])]
    assert [(one.offset, one.ends) for one in found] == expected


def test_a_model_cuts_raw_text_the_way_its_corpus_was_cut():
    words = ["It", "is", "well", "-", "known", ".", "We", "left", "."]
    by_document, by_sentence = (
        segbot.prepare([segbot.Document("", words, [0, 6], given)])[0] for given in (None, [0, 6])
    )
    assert (by_document.split_sentences, by_sentence.split_sentences, by_sentence.split_hyphens) == (False, True, True)


def topical(seed, count):
    """Every topic has words of its own that occur nowhere else, so there is nothing to memorise."""
    rng, documents = random.Random(seed), []
    for _ in range(count):
        topics = [["".join(rng.choices("abcdefghij", k=5)) for _ in range(6)] for _ in range(4)]
        texts = [
            " ".join(f"The {' '.join(rng.sample(words, 4))}." for _ in range(rng.randint(2, 5))) for words in topics
        ]
        documents.append(segbot.Document.from_segments("", texts))
    return documents


def test_topics_generalise_to_unseen_words_and_split_raw_text():
    model, test = segbot.fit(topical(0, 256), level="topic", **SMALL | {"epochs": 10}), topical(1, 32)
    assert model.evaluate(test)["pk"] < 0.05
    assert [one.text.strip() for one in model.segment(" ".join(test[0].texts))] == list(test[0].texts)
    with pytest.raises(segbot.InputError, match="level edu, but the model's level is topic"):
        model.evaluate([segbot.Document("words", ["a"])])


def test_a_sentence_vector_is_the_mean_of_its_words(bundled):
    expected = bundled.featurizer.source.lookup(["rain", "fell"]).mean(0)
    vectors, _ = sentence_vectors(bundled.featurizer.source, ["rain fell"], bundled.config, cache=False)
    np.testing.assert_allclose(vectors[0], expected)


def test_vectors_of_your_own_are_what_the_model_reads():
    def document(seed):
        marks = np.random.default_rng(seed).random(8) < 0.4
        return segbot.Document(
            "mine", ["w"] * 8, sorted({0, *np.flatnonzero(marks)}), [0], vectors=np.eye(2)[marks * 1]
        )

    model = segbot.fit(map(document, range(64)), **SMALL | {"epochs": 15, "hashes": 0, "dropout": 0.0})
    assert model.evaluate(map(document, range(64, 72)))["f1"] > 0.95
    with pytest.raises(segbot.InputError, match="needs vectors of your own"):
        model.segment("w w")
    with pytest.raises(segbot.InputError, match=r"mine: expected vectors of shape \(8, 2\)"):
        model.segment(dataclasses.replace(document(0), vectors=np.ones((7, 2))))


def test_bad_arguments(segmenter):
    with pytest.raises(segbot.InputError, match="min_units"):
        segmenter.segment("a", min_units=3, max_units=2)
    with pytest.raises(segbot.InputError, match="for one string, call segment"):
        segmenter.segment_many("abc")
    with pytest.raises(segbot.InputError, match="not bytes"):
        segmenter.segment(b"abc")
    with pytest.raises(segbot.InputError, match="starts must rise"):
        segbot.Document("", ["a", "b"], [0, 2])
    with pytest.raises(segbot.InputError, match="level must be edu or topic"):
        segbot.Document("", ["a"], level="word")


@pytest.mark.parametrize("field", ["starts", "sentences"])
@pytest.mark.parametrize("value", [[0, 1.5], np.array([0.2, 2.9]), [False, True], [0, float("nan")], [0, None], 1])
def test_an_index_is_never_rounded(field, value):
    with pytest.raises(segbot.InputError, match=f"mine: {field} must be a list of whole numbers"):
        segbot.Document("mine", list("abc"), **{field: value})
    assert getattr(segbot.Document("mine", list("abc"), **{field: np.array([0.0, 2.0])}), field) == (0, 2)


@pytest.mark.parametrize(
    ("text", "warns"),
    [
        ("昨天我们去了商店，因为面包吃完了。", True),
        ("Ayer fuimos a la tienda porque no quedaba pan en casa.", True),
        ("We left.", False),
        ("In Greek, the word for the sea is θάλασσα.", False),
    ],
)
def test_only_an_english_model_says_once_that_its_text_is_not_english(text, warns, segmenter, caplog):
    for model in (segmenter, segbot.load().member(0)):
        model.segment_many([text, text])
    assert ["does not look like English" in message for message in caplog.messages] == [True] * warns
