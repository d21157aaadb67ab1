"""`load("topics")`. The slow tests download its encoder, so they run only where the corpora do."""

import json

import huggingface_hub
import pytest

import segbot_jax as segbot
from experiments.corpora import topics as topic_corpora
from segbot_jax.cli import main
from segbot_jax.segmenter import BUNDLED_TOPICS
from tests.helpers.samples import LAID_OUT

BEES = [
    "Honey bees live in large colonies.",
    "Each colony has a single queen, who lays all of its eggs.",
    "The worker bees build the comb and feed the larvae.",
    "They also fly out to gather nectar and pollen.",
    "Back in the hive, the bees turn the nectar into honey.",
    "This honey feeds the colony through the winter.",
]
TRAINS = [
    "The first railways were built to carry coal from mines.",
    "Their wagons were pulled along the rails by horses.",
    "Steam locomotives soon replaced the horses on these railways.",
    "The new trains could haul much heavier loads of coal.",
    "They later carried passengers between the railway stations of large towns.",
    "Most trains now run on diesel or electricity.",
]


@pytest.fixture(scope="module")
def model(data):
    return segbot.load("topics")


@pytest.fixture
def offline(monkeypatch):
    def download(*_, **__):
        raise ConnectionError("no network")

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)


def test_it_is_small_and_has_a_card():
    assert {path.name for path in BUNDLED_TOPICS.iterdir()} == {"README.md", "model.json", "weights.safetensors"}
    assert sum(path.stat().st_size for path in BUNDLED_TOPICS.iterdir()) < 5_000_000


def test_offline_the_error_names_the_encoder_and_the_cause(offline, capsys):
    assert main(["segment", "--model", "topics"]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert all(part in line for part in ("downloads its encoder on first use", "all-MiniLM-L6-v2", "no network"))


def test_only_a_model_in_a_folder_of_that_name_comes_first(offline, segmenter, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "topics").mkdir()
    with pytest.raises(segbot.InputError, match="downloads its encoder"):
        segbot.load("topics")
    segmenter.save("topics")
    assert segbot.load("topics").config.level == "edu"


@pytest.mark.slow
@pytest.mark.parametrize("between", [" ", "\n\n"])
def test_it_cuts_where_the_subject_changes(model, between):
    parts = [between.join(BEES) + between, between.join(TRAINS)]
    assert [one.text for one in model.segment("".join(parts))] == parts


@pytest.mark.slow
def test_a_heading_starts_a_topic(model):
    parts = ["# Bees\n" + " ".join(BEES[:3]) + "\n\n", "## Their food\n" + " ".join(BEES[3:])]
    assert [one.text for one in model.segment("".join(parts))] == parts


@pytest.mark.slow
def test_captions_without_stops_are_cut_at_a_cue_and_carry_times(data, tmp_path, capsys):
    spoken = [line.lower().replace(",", "").rstrip(".") for line in BEES + TRAINS]
    cues = [f"{i + 1}\n00:{i:02}:00,000 --> 00:{i:02}:30,000\n{line}\n\n" for i, line in enumerate(spoken)]
    (tmp_path / "talk.srt").write_text("".join(cues))
    assert main(["segment", str(tmp_path / "talk.srt"), "--model", "topics", "--count", "2", "--format", "jsonl"]) == 0
    first, second = json.loads(capsys.readouterr().out)["segments"]
    assert (first["times"], second["times"]) == ([0, 330], [360, 690])
    assert second["text"] == "".join(cues[6:])


@pytest.mark.slow
@pytest.mark.parametrize("name", LAID_OUT)
def test_segments_join_to_any_input(model, name):
    assert "".join(one.text for one in model.segment(LAID_OUT[name], max_words=6)) == LAID_OUT[name]


@pytest.mark.slow
def test_it_can_be_trained_further_and_saved_with_its_encoder(model, tmp_path, request):
    parts = [" ".join(BEES[:2]) + " ", " ".join(BEES[2:] + TRAINS)]
    assert [one.text for one in model.segment("".join(parts))] != parts
    train = [segbot.Document.from_segments("", parts, level="topic")]
    segbot.fit(train, init_from="topics", out=tmp_path, epochs=20, average=0, quiet=True)
    request.getfixturevalue("offline")
    assert [one.text for one in segbot.load(tmp_path).segment("".join(parts))] == parts


@pytest.mark.slow
def test_it_keeps_its_score_on_wiki50(model, data):
    assert model.evaluate(topic_corpora.wiki50(data))["pk"] == pytest.approx(0.253, abs=0.005)
