"""Parts of a model that the user writes. A folder holds no code, so it records what they compute instead."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NotRequired, TypedDict, cast

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from rnncore_jax.errors import InputError
from rnncore_jax.nn.arrays import Key, Tree


class Signature(TypedDict):
    """How a file refers to something of the user's own."""

    own: str  # Its name.
    probe: NotRequired[list[float]]  # What it gives on fixed inputs, which tells it from another of the same name.


@dataclass(frozen=True)
class Part(ABC):
    """A function with weights of its own. `init(key, width)` draws them, as a tree of float arrays."""

    init: Callable[[Key, int], Tree]

    def __post_init__(self) -> None:
        if not callable(self.init) or not callable(self.function):
            raise InputError(f"a {type(self).__name__} is made of two functions")

    @property
    @abstractmethod
    def function(self) -> Callable[..., object]: ...

    @abstractmethod
    def probe(self, weights: Tree, width: int) -> Array:
        """Its output on fixed inputs."""

    def draw(self, key: Key, width: int) -> Tree:
        weights = jax.tree.map(jnp.asarray, self.init(key, width))
        if not all(jnp.issubdtype(leaf.dtype, jnp.floating) for leaf in jax.tree.leaves(weights)):
            raise InputError(f"a {type(self).__name__}'s init must return float arrays, since all are trained")
        return jax.tree.map(lambda leaf: leaf.astype(jnp.float32), weights)

    def signature(self, width: int) -> Signature:
        """Kept, because every save of a run writes it."""
        if width not in self._signatures:
            shapes = jax.eval_shape(lambda: self.draw(jax.random.key(0), width))
            weights = jax.tree.map(lambda leaf: fixed_values(*leaf.shape) / 4, shapes)
            self._signatures[width] = signature(name_of(self.function), lambda: self.probe(weights, width))
        return self._signatures[width]

    @cached_property
    def _signatures(self) -> dict[int, Signature]:
        return {}


def fixed_values(*shape: int, phase: float = 1.0) -> Float[Array, "..."]:
    """Irregular numbers that, unlike random ones, no version of JAX changes."""
    return jnp.asarray(np.sin(phase + np.arange(np.prod(shape)) ** 1.5).reshape(shape), jnp.float32)


def name_of(function: object) -> str:
    """Looking through `functools.partial`."""
    return getattr(getattr(function, "func", function), "__name__", type(function).__name__)


def signature(name: str, probe: Callable[[], Array]) -> Signature:
    with jax.default_matmul_precision("highest"):
        values = np.asarray(jax.jit(probe)(), np.float32)
    return Signature(own=name, probe=np.nan_to_num(values).ravel().tolist())


def as_signature(value: object) -> Signature | None:
    return cast(Signature, value) if isinstance(value, Mapping) and "own" in value else None


def same_setting(saved: object, given: object) -> bool:
    """Two signatures with probes agree if they compute the same, whatever they are called."""
    old, new = as_signature(saved), as_signature(given)
    if not (old and new and "probe" in old and "probe" in new):
        return saved == given
    if len(old["probe"]) != len(new["probe"]):
        return False
    return bool(np.allclose(old["probe"], new["probe"], rtol=1e-3, atol=1e-4 * np.abs(old["probe"]).max()))
