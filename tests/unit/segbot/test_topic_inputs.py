"""What a model with `cohesion`, `repetition`, `openings` or `content` reads of each sentence."""

import numpy as np
import pytest

import segbot_jax as segbot
from segbot_jax.cli import main
from segbot_jax.data import topic_features
from segbot_jax.data.topic_features import marker_words

QUICKLY = {"hidden": 8, "batch_size": 8, "epochs": 20, "learning_rate": 1e-2, "dropout": 0, "quiet": True}


def sentences(count, seed):
    rng = np.random.default_rng(seed)
    return [" ".join(f"w{word}rd" for word in rng.integers(0, 99, rng.integers(1, 9))) for _ in range(count)]


def inputs(units, **settings):
    document = segbot.Document("", units, level="topic")
    return segbot.new([document], **settings).encode([document]).table.vectors


def test_stretches_are_compared_by_their_sums():
    vectors = np.random.default_rng(0).normal(size=(150, 5))
    found = topic_features.stretch_cosines(vectors)
    for column, scale in enumerate(topic_features.COHESION_SCALES):
        for gap in range(1, 150):
            before, after = vectors[max(gap - scale, 0) : gap].sum(0), vectors[gap : gap + scale].sum(0)
            cosine = before @ after / np.linalg.norm(before) / np.linalg.norm(after)
            assert found[gap - 1, column] == pytest.approx(cosine)
    assert found[-1] == pytest.approx(0, abs=1e-6)


def test_a_short_document_has_the_neighbours_cosines_as_without_cohesion():
    units = sentences(30, seed=0)
    np.testing.assert_array_equal(inputs(units, cohesion=True)[:, :48], inputs(units))


def test_text_far_away_changes_nothing():
    shared = sentences(320, seed=0)
    first, second = (inputs(shared + sentences(192, seed), cohesion=True, repetition=True) for seed in (1, 2))
    np.testing.assert_array_equal(first[:256], second[:256])
    assert not np.array_equal(first[256:300], second[256:300])


@pytest.mark.parametrize("units", [[""], ["", ""], ["Same."] * 300, ["?", "a " * 5000, "\x00"]])
def test_degenerate_documents_give_numbers_of_the_usual_size(units):
    assert np.abs(inputs(units, cohesion=True, repetition=True, content=True)).max() <= 8


def test_repetition_counts_words_by_the_distance_to_their_other_uses():
    units = ["bees"] * 2 + ["so"] * 2 + ["bees"] + ["so"] * 18 + ["bees hive"]  # No bag holds "so".
    bees, hive = np.log(25 / 4) / np.log(25), 1
    expected = np.zeros((24, 2, 7))
    expected[[0, 1, 4, 23], 0, [6, 0, 2, 5]] = bees
    expected[[0, 1, 4, 23], 1, [0, 2, 5, 6]] = bees
    expected[23, :, 6] += hive
    found = inputs(units, cohesion=True, repetition=True)[:, -14:]
    np.testing.assert_allclose(found, np.log1p(2 * expected).reshape(24, 14), atol=1e-6)


def test_openings_are_the_same_whatever_all_sentences_share():
    openings = np.random.default_rng(0).normal(size=(600, 5)).astype("f")
    found = topic_features.opening_features(openings)
    np.testing.assert_allclose(topic_features.opening_features(openings + 2), found, atol=1e-4)
    np.testing.assert_allclose(np.linalg.norm(found, axis=1), 3, rtol=1e-5)
    assert not topic_features.opening_features(np.tile(openings[0], (7, 1))).any()


@pytest.mark.parametrize(
    ("settings", "cause"),
    [({"repetition": True}, "add to cohesion"), ({"cohesion": True, "openings": True}, "needs an encoder")],
)
def test_openings_and_repetition_are_refused_without_what_they_need(settings, cause):
    with pytest.raises(segbot.InputError, match=cause):
        inputs(["One.", "Two."], **settings)


def test_marker_words():
    assert marker_words("In 1990, " + "much " * 99 + "changed", segbot.Config().rules) == ["^In", "+1990", "$changed"]
    assert marker_words("", segbot.Config().rules) == ["^", "+", "$"]


@pytest.mark.parametrize("hashes", [0, 64])
def test_content_learns_which_words_open_a_topic(tmp_path, hashes):
    def document(seed):
        opens = np.random.default_rng(seed).random(12) < 0.3
        units = [f"{'So' if one else 'It'} went by." for one in opens]  # No bag holds such short words.
        starts = sorted({0, *np.flatnonzero(opens)})
        return segbot.Document("", units, starts, level="topic", vectors=np.zeros((12, 2)))

    documents = [document(seed) for seed in range(72)]
    segbot.fit(documents[:64], out=tmp_path, content=True, hashes=hashes, word_dropout=0, **QUICKLY)
    assert segbot.load(tmp_path).evaluate(documents[64:])["f1"] == 1


def test_content_learns_from_the_vectors_themselves():
    def document(seed):
        opens = np.random.default_rng(seed).permutation(np.arange(12) < 6)  # Cosines cannot tell which half is which.
        starts = sorted({0, *np.flatnonzero(opens)})
        return segbot.Document("", ["Same."] * 12, starts, level="topic", vectors=np.eye(2)[opens.astype(int)])

    documents = [document(seed) for seed in range(72)]
    model = segbot.fit(documents[:64], content=True, neighbours=1, hashes=0, average=0, **QUICKLY)
    assert model.evaluate(documents[64:])["f1"] == 1


@pytest.mark.parametrize("flags", ["--cohesion", "--content", "--level topic --cohesion --neighbours 0"])
def test_they_are_refused_where_they_would_do_nothing(tmp_path, capsys, flags):
    (tmp_path / "a.jsonl").write_text('{"segments": ["We left.", "It rained."]}')
    assert main(["train", "--train", str(tmp_path / "a.jsonl"), "--out", str(tmp_path / "m"), *flags.split()]) == 2
    assert "cohesion and content are for level topic" in capsys.readouterr().err
