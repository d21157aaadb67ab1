"""Runs the `segbot` command, and then prints the seconds that it spent on sentence vectors. scaling.py uses it."""

import time
from collections.abc import Sequence
from unittest import mock

import numpy as np

from rnncore_jax.pretrained.encoder import Encoder
from segbot_jax import cli


def main() -> int:
    untimed = Encoder.sentence_vectors
    seconds: list[float] = []

    def timed(encoder: Encoder, sentences: Sequence[str], cache: bool, openings: bool = False) -> np.ndarray:
        started = time.perf_counter()
        vectors = untimed(encoder, sentences, cache, openings)
        seconds.append(time.perf_counter() - started)
        return vectors

    with mock.patch.object(Encoder, "sentence_vectors", timed):
        status = cli.main()
    print(sum(seconds))
    return status


if __name__ == "__main__":
    raise SystemExit(main())
