"""The kinds of array that functions take."""

from typing import TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, PyTree

from rnncore_jax.errors import InputError

AnyArray: TypeAlias = Array | np.ndarray  # Batches and saved weights are NumPy until a compiled function takes them.
Key: TypeAlias = PRNGKeyArray
Rate: TypeAlias = Float[Array, ""] | float  # Traced where it differs between the members of an ensemble.
Tree: TypeAlias = PyTree  # Arrays in any nesting.
Coordinates: TypeAlias = tuple[Int[AnyArray, "..."], ...]  # Of each element of an array, in a larger one.


def is_traced(*arrays: object) -> bool:
    """Whether any value is unknown until the compiled program runs, and so cannot be checked."""
    return any(isinstance(array, jax.core.Tracer) for array in arrays)


def is_known_zero(rate: Rate) -> bool:
    """Then its work can be left out of the program."""
    return isinstance(rate, float) and rate == 0


def as_array(values: object) -> AnyArray:
    """NumPy wherever the values are known, so that they can be checked even while a function is being traced."""
    return jnp.asarray(values) if is_traced(*jax.tree.leaves(values)) else np.asarray(values)


def check_mask(name: str, mask: AnyArray, shape: tuple[int, ...]) -> Bool[AnyArray, "..."]:
    """A user's mask as booleans, if it has this shape and, as far as can be known, padding only at the end."""
    mask = as_array(mask)
    if mask.shape != shape:
        raise InputError(f"{name} must have shape {shape}, not {mask.shape}")
    if not is_traced(mask) and (not np.isin(mask, (0, 1)).all() or (mask[..., 1:] > mask[..., :-1]).any()):
        raise InputError(f"{name} must be true for the real elements of each row, and then false for its padding")
    return mask.astype(bool)
