"""What is timed."""

from typing import Literal, NamedTuple


class Row(NamedTuple):
    work: Literal["train", "predict", "single", "bigru", "run"]
    data: Literal["scidtb", "choi", "toefl", "none"]
    settings: dict[str, object]
    preset: str = "default"
    frozen: int = 0  # The width of random frozen word vectors, which cost exactly what GloVe's would.
    shape: tuple[int, int, int] = (0, 0, 0)  # Of a BiGRU row: batch, time and hidden size.


_EDU: dict[str, object] = {"hidden": 64, "buckets": 2}
_TOPIC = {**_EDU, "level": "topic", "batch_size": 16, "buckets": 3}
_QA: dict[str, object] = {"hashes": 0, "hidden": 128, "hops": 2, "evidence": False, "average": 0.0}
_MATCHING: dict[str, object] = {"hashes": 0}

ROWS = {
    "segbot-train-default": Row("train", "scidtb", {"buckets": 2}),
    "segbot-train-edu-1-layer": Row("train", "scidtb", _EDU, "pytorch", frozen=300),
    "segbot-train-edu-6-layers": Row("train", "scidtb", {**_EDU, "layers": 6}, "pytorch", frozen=300),
    "segbot-train-topic": Row("train", "choi", _TOPIC, "pytorch", frozen=300),
    "amrnn-train": Row("train", "toefl", _QA, "evidence", frozen=300),
    "segbot-predict": Row("predict", "scidtb", _EDU, "pytorch", frozen=300),
    "amrnn-predict": Row("predict", "toefl", _QA, "evidence", frozen=300),
    "segbot-one-sentence": Row("single", "scidtb", _EDU, "pytorch", frozen=300),
    "amrnn-one-question": Row("single", "toefl", _QA, "evidence", frozen=300),
    "segbot-train-8-members": Row("train", "scidtb", {**_EDU, "members": 8}, "pytorch", frozen=300),
    "amrnn-train-8-members": Row("train", "toefl", {**_QA, "members": 8}, "evidence", frozen=300),
    "amrnn-matching-train": Row("train", "toefl", _MATCHING, frozen=300),
    "amrnn-matching-predict": Row("predict", "toefl", _MATCHING, frozen=300),
    "amrnn-matching-one-question": Row("single", "toefl", _MATCHING, frozen=300),
    "amrnn-matching-train-8-members": Row("train", "toefl", {**_MATCHING, "members": 8}, frozen=300),
    "segbot-whole-run": Row("run", "scidtb", {}),
    "bigru-1x32": Row("bigru", "none", {}, shape=(1, 32, 64)),
    "bigru-64x32": Row("bigru", "none", {}, shape=(64, 32, 64)),
    "bigru-8x800": Row("bigru", "none", {}, shape=(8, 800, 128)),
    "bigru-32x700": Row("bigru", "none", {}, shape=(32, 700, 128)),
}
BIGRU_FEATURES = 300
