"""Operations on a whole tree of weights."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

Tree = TypeVar("Tree")


def cast(tree: Tree, dtype: str) -> Tree:
    """The weights in the precision of the computation. Gradients flow back to the float32 originals."""
    return jax.tree.map(lambda x: x.astype(dtype), tree)


def l2_penalty(tree: Any, strength: Float[Array, ""] | float) -> Float[Array, ""] | float:
    """λ/2 · ‖ω‖². Free when the strength is known to be zero."""
    if isinstance(strength, float) and strength == 0:
        return 0.0
    return strength / 2 * sum(jnp.sum(x * x) for x in jax.tree.leaves(tree))


def select(members: Tree, index: int | Sequence[int]) -> Tree:
    """One member of an ensemble, or a smaller ensemble, on the host."""
    return jax.tree.map(lambda x: np.asarray(x)[np.asarray(index)], members)


def over_members(function: Callable[..., Any], *members: Any) -> Any:
    """`jax.vmap(function)(*members)`, without the batched products for an ensemble of one."""
    if len(jax.tree.leaves(members)[0]) > 1:
        return jax.vmap(function)(*members)
    return jax.tree.map(lambda x: x[None], function(*jax.tree.map(lambda x: x[0], members)))


def named(tree: Any) -> dict[str, Any]:
    """Leaves by dotted path, such as `encoder.0.1.bias`. Model folders and checkpoints store these names."""
    return {
        jax.tree_util.keystr(path, simple=True, separator="."): leaf for path, leaf in jax.tree.leaves_with_path(tree)
    }


def from_named(like: Tree, leaves: dict[str, Any]) -> Tree:
    return jax.tree.unflatten(jax.tree.structure(like), [leaves[name] for name in named(like)])
