"""Checking the vectors that a user gives in place of words, or beside them."""

import numpy as np
from jaxtyping import Float

from rnncore_jax.errors import InputError


def as_matrix(owner: str, vectors: object) -> Float[np.ndarray, "rows width"]:
    """The user's vectors as float32, if they are one or more rows of finite numbers."""
    try:
        matrix = np.asarray(vectors, np.float32)
    except (TypeError, ValueError) as error:
        raise InputError(f"{owner}: the vectors must be a matrix of numbers ({error})") from error
    if matrix.ndim != 2 or not matrix.size:
        raise InputError(f"{owner}: the vectors must be a matrix with a row per unit, not of shape {matrix.shape}")
    if not np.isfinite(matrix).all():
        raise InputError(f"{owner}: the vectors hold a value that is not finite")
    return matrix


def given_vectors(owner: str, vectors: object, rows: int, width: int) -> Float[np.ndarray, "rows width"] | None:
    """An example's own vectors, if they are what the model takes. `width` is 0 for a model that takes none."""
    if (vectors is None) == bool(width):
        raise InputError(f"{owner}: the model {'needs' if width else 'was not trained on'} vectors of your own")
    if vectors is None:
        return None
    matrix = as_matrix(owner, vectors)
    if matrix.shape != (rows, width):
        raise InputError(f"{owner}: expected vectors of shape {(rows, width)}, not {matrix.shape}")
    return matrix
