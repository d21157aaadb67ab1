"""A batch for several devices is several small batches joined along the first axis of every array.

Each such shard has its own tokens and lines, and its indices point only into itself. So no device reads another's rows,
and a training step exchanges nothing but gradients and scalars.
"""

from collections.abc import Callable, Sequence
from typing import Protocol, Self, TypeVar, runtime_checkable

import jax
import numpy as np
from jax import lax
from jaxtyping import Float, Int

from rnncore_jax.nn.arrays import AnyArray, Tree
from rnncore_jax.nn.embedding import Tokens
from rnncore_jax.nn.trees import mesh_axis


@runtime_checkable
class Sharded(Protocol):
    """What the batches of both models have."""

    @property
    def tokens(self) -> Tokens: ...

    @property
    def examples(self) -> Int[AnyArray, "*rows"]:
        """The document or question that each row comes from, or -1."""

    def weighted(self, weights: Float[AnyArray, "*rows"]) -> Self:
        """The batch as a member sees it that gives its examples these weights."""

    @property
    def shards(self) -> Int[AnyArray, "shards"]:
        """One element per shard, so that their number is a shape, which is known under `jit`."""


Batch = TypeVar("Batch", bound=Sharded)
Result = TypeVar("Result")
ONE_SHARD = np.zeros(1, np.int32)


def join_shards(shards: Sequence[Batch]) -> Batch:
    return jax.tree.map(lambda *leaves: np.concatenate(leaves), *shards)


def map_shards(function: Callable[[Batch], Result], batch: Batch, row_axes: Tree = 0) -> Result:
    """Apply `function` to each shard, and join the results along `row_axes`, a prefix tree as in `vmap`."""
    count = len(batch.shards)
    if count == 1:
        return function(batch)
    shards = jax.tree.map(lambda x: x.reshape(count, len(x) // count, *x.shape[1:]), batch)
    results = jax.vmap(function, out_axes=row_axes, spmd_axis_name=mesh_axis("batch"))(shards)
    return jax.tree.map(lambda x, axis: lax.collapse(x, axis, axis + 2), results, jax.tree.broadcast(row_axes, results))
