"""The Hugging Face Hub, as a mock of its client's one function that we call. Nothing here opens a connection."""

import shutil
from types import SimpleNamespace

import pytest

import segbot_jax as segbot
from rnncore_jax.text.encoder import Encoder
from segbot_jax.cli import main
from segbot_jax.ready import BUNDLED
from tests.test_compatibility import FORMAT_1

huggingface_hub = pytest.importorskip("huggingface_hub")


class NotFoundError(OSError):
    response = SimpleNamespace(status_code=404)


class Hub:
    """Its one repository, `user/name`, has the commit `c1` on `main`, and `c0` under the tag `old`."""

    def __init__(self, root):
        self.root, self.asked, self.unreachable = root, [], None

    def __call__(self, repo_id, filename, revision=None):
        self.asked.append((filename, revision))
        commit = {None: "c1", "old": "c0"}.get(revision, revision)
        if repo_id != "user/name" or not (self.root / commit / filename).exists():
            raise NotFoundError("404 Client Error")
        if filename == self.unreachable:
            raise ConnectionError("no route")
        return str(self.root / commit / filename)


@pytest.fixture
def hub(tmp_path, monkeypatch):
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", hub := Hub(tmp_path))
    return hub


def test_a_model_opens_by_name_and_revision(hub, segmenter, capsys):
    shutil.copytree(BUNDLED, hub.root / "c1")
    segmenter.save(hub.root / "c0")
    assert segbot.load("hf://user/name").config == segbot.load().config
    assert hub.asked == [("model.json", None), ("weights.safetensors", "c1"), ("pretrained.safetensors", "c1")]
    assert segbot.load("hf://user/name@old").segment("We left.") == segmenter.segment("We left.")
    assert main(["segment", "--model", "hf://user/typo"]) == 2
    assert "user/typo: its model.json is not to be had from Hugging Face (404" in capsys.readouterr().err


def test_an_encoder_takes_a_revision_and_is_refused_from_its_config_alone(hub):
    for commit in ("c0", "c1"):
        shutil.copytree(FORMAT_1 / "segbot_jax-pooled/encoder", hub.root / commit)
    (hub.root / "c1/config.json").write_text('{"model_type": "t5"}')
    with pytest.raises(segbot.InputError, match="user/name: a t5 model"):
        Encoder.load("user/name")
    assert {file for file, _ in hub.asked} == {"config.json"}
    assert Encoder.load("user/name@old").pooling.modes == ("cls",)


def test_a_file_that_cannot_be_fetched_counts_as_absent_only_offline(hub, monkeypatch, caplog):
    shutil.copytree(FORMAT_1 / "segbot_jax-pooled/encoder", hub.root / "c1")
    hub.unreachable = "modules.json"
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", False)
    with pytest.raises(segbot.InputError, match=r"modules\.json is not to be had .*no route"):
        Encoder.load("user/name")
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    assert Encoder.load("user/name").pooling.modes == ("mean",)
    assert "modules.json is not in the offline cache" in caplog.text
