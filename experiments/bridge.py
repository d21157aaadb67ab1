"""From the JAX side's configs and batches to the plain values that the twins take."""

import dataclasses
from typing import Any

import numpy as np

from amrnn_jax.evidence import FEATURES
from rnncore_jax.config import Settings
from rnncore_jax.nn.weights import named


def twin_config(config: Settings) -> dict[str, Any]:
    sizes = {"input_size": config.input_size, "learned_size": config.learned_size, "evidence_size": len(FEATURES)}
    return dataclasses.asdict(config) | sizes


def twin_arrays(batch: Any) -> dict[str, np.ndarray]:
    return {name: np.asarray(array) for name, array in named(batch).items()}
