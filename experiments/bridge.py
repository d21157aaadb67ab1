"""From the JAX side's configs and batches to the plain values that the twins take."""

from typing import cast

import numpy as np

from amrnn_jax.evidence import FEATURES
from experiments.twins.config import Config
from rnncore_jax.model.config import Settings
from rnncore_jax.nn.shards import Sharded
from rnncore_jax.nn.trees import named


def twin_config(config: Settings) -> Config:
    sizes = {"input_size": config.input_size, "learned_size": config.learned_size, "evidence_size": len(FEATURES)}
    return cast(Config, config.group() | sizes)


def twin_arrays(batch: Sharded) -> dict[str, np.ndarray]:
    if len(batch.shards) > 1:
        raise ValueError("a twin takes a batch that was laid out for one device")
    return {name: np.asarray(array) for name, array in named(batch).items()}
