"""The cuts of a model that reads structure, against a search of every segmentation."""

import itertools

import numpy as np
import pytest

import segbot_jax as segbot
from segbot_jax.decoding import cutter
from segbot_jax.decoding.least_error import least_error
from segbot_jax.decoding.windows import Ends
from segbot_jax.metrics import window_size


def cuts_for(inner, regularity=0):
    probability = np.append(inner, 1.0)
    return least_error(Ends(probability > 1, probability, 0 * probability), regularity).chosen


@pytest.mark.parametrize("seed", range(30))
def test_no_segmentation_that_keeps_the_likely_cuts_expects_fewer_errors(seed):
    rng = np.random.default_rng(seed)
    inner = rng.beta(0.7, rng.uniform(1.5, 6), size=9)
    size = window_size(10, 1 + inner.sum())
    every = np.array(list(itertools.product([False, True], repeat=9)))
    chance = np.where(every, inner, 1 - inner).prod(1)
    has_cut = np.lib.stride_tricks.sliding_window_view(every, size, axis=1).any(-1)
    expected_errors = sum((marks[:, None] != marks).sum(-1) for marks in (has_cut, every)) @ chance

    found = cuts_for(inner)[:-1]
    assert found[inner >= 0.5].all()
    least = expected_errors[every[:, inner >= 0.5].all(1)].min()
    assert expected_errors[(every == found).all(1)].item() == pytest.approx(least)


def test_a_stretch_that_surely_has_a_boundary_is_cut_once_at_its_likeliest_place():
    inner = np.full(40, 0.001)
    inner[18:23] = [0.2, 0.3, 0.4, 0.3, 0.2]
    assert np.flatnonzero(cuts_for(inner)).tolist() == [20, 40]


@pytest.mark.parametrize(("inner", "expected"), [([], [0]), ([0.9], [0, 1]), ([0.0] * 5, [5]), ([1.0] * 2, [0, 1, 2])])
def test_short_texts_and_certainties(inner, expected):
    assert np.flatnonzero(cuts_for(inner)).tolist() == expected


@pytest.mark.parametrize(("regularity", "expected"), [(0, [40]), (0.9, [20, 40])])
def test_doubts_add_up_to_a_boundary_only_if_boundaries_keep_apart(regularity, expected, monkeypatch):
    probability = np.append(np.full(40, 1e-4), 1)
    probability[19:22] = [0.19, 0.2, 0.19]  # Their sum is 0.58, and as independent places they have one with 0.475.
    monkeypatch.setattr(cutter, "find_marginals", lambda *_, **__: [Ends(probability > 1, probability, probability)])
    document = segbot.Document("", ["Same."] * 41, level="topic")
    model = segbot.new([document], structure=True, regularity=regularity, hidden=2)
    assert [one.end - 1 for one in model.segment(document)] == expected


def test_regularity_is_refused_where_it_would_do_nothing():
    with pytest.raises(segbot.InputError, match="regularity is for a model with structure"):
        segbot.Config(level="topic", regularity=0.5)
