"""Spreading members and batches over the devices of every host."""

import math
from functools import partial
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from rnncore_jax.config import Settings
from rnncore_jax.nn.embedding import Tokens
from rnncore_jax.runtime import compiled
from rnncore_jax.train.step import Loss, train_step


def make_mesh(members: int) -> Mesh:
    """As many devices as divide the members share them out, with no communication. The rest split each batch."""
    return Mesh(np.reshape(np.array(jax.devices()), (math.gcd(members, jax.device_count()), -1)), ("members", "batch"))


def _place(tree: Any, mesh: Mesh, *axes: str) -> Any:
    """Every host holds the same arrays, and keeps its own shards."""
    sharding = NamedSharding(mesh, PartitionSpec(*axes))
    if jax.process_count() == 1:
        return jax.device_put(tree, sharding)
    return jax.tree.map(lambda x: jax.make_array_from_callback(x.shape, sharding, np.asarray(x).__getitem__), tree)


def shard_state(state: Any, mesh: Mesh) -> Any:
    return _place(state, mesh, "members")


def shard_batch(batch: Any, mesh: Mesh) -> Any:
    """Rows are split. The table of distinct tokens, which any row may index, is replicated."""
    if mesh.size == 1:
        return batch
    return type(batch)(*(_place(x, mesh) if isinstance(x, Tokens) else _place(x, mesh, "batch") for x in batch))


def sharded_step(loss: Loss, config: Settings, mesh: Mesh) -> Any:
    """The compiled `train_step`. It donates the state, and gives every host every member's loss."""
    shardings = NamedSharding(mesh, PartitionSpec("members")), NamedSharding(mesh, PartitionSpec())
    return compiled(partial(train_step, loss, config), donate_argnums=0, out_shardings=shardings)


def to_host(tree: Any) -> Any:
    """A whole copy on every host."""

    def fetch(x: Any) -> np.ndarray:
        remote = isinstance(x, jax.Array) and not x.is_fully_addressable
        return np.array(multihost_utils.process_allgather(x, tiled=True) if remote else x)

    return jax.tree.map(fetch, tree)


def on_any_host(flag: bool) -> bool:
    """Every host must call this at the same point, so it is also a barrier."""
    return flag if jax.process_count() == 1 else bool(multihost_utils.process_allgather(np.array(flag)).any())


def is_first_host() -> bool:
    return jax.process_index() == 0
