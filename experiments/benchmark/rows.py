"""What is timed."""

from typing import Any, Literal, NamedTuple


class Row(NamedTuple):
    work: Literal["train", "predict", "single", "bigru", "run"]
    data: Literal["scidtb", "choi", "toefl", "none"]
    settings: dict[str, Any]


# "frozen" is the width of random frozen word vectors, which cost exactly what GloVe's would.
_EDU = {"preset": "pytorch", "frozen": 300, "hidden": 64, "buckets": 2}
_TOPIC = {**_EDU, "level": "topic", "batch_size": 16, "buckets": 3}
_QA = {"frozen": 300, "hashes": 0, "hidden": 128, "hops": 2, "evidence": False, "average": 0.0}

ROWS = {
    "segbot-train-default": Row("train", "scidtb", {"buckets": 2}),
    "segbot-train-edu-1-layer": Row("train", "scidtb", _EDU),
    "segbot-train-edu-6-layers": Row("train", "scidtb", {**_EDU, "layers": 6}),
    "segbot-train-topic": Row("train", "choi", _TOPIC),
    "amrnn-train": Row("train", "toefl", _QA),
    "segbot-predict": Row("predict", "scidtb", _EDU),
    "amrnn-predict": Row("predict", "toefl", _QA),
    "segbot-one-sentence": Row("single", "scidtb", _EDU),
    "amrnn-one-question": Row("single", "toefl", _QA),
    "segbot-train-8-members": Row("train", "scidtb", {**_EDU, "members": 8}),
    "amrnn-train-8-members": Row("train", "toefl", {**_QA, "members": 8}),
    "segbot-whole-run": Row("run", "scidtb", {}),
    "bigru-1x32": Row("bigru", "none", {"batch": 1, "time": 32, "hidden": 64}),
    "bigru-64x32": Row("bigru", "none", {"batch": 64, "time": 32, "hidden": 64}),
    "bigru-8x800": Row("bigru", "none", {"batch": 8, "time": 800, "hidden": 128}),
    "bigru-32x700": Row("bigru", "none", {"batch": 32, "time": 700, "hidden": 128}),
}
BIGRU_FEATURES = 300
