"""A stack of bidirectional GRU layers."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from rnncore_jax.nn.dropout import Dropout, drop
from rnncore_jax.nn.embedding import Lookup
from rnncore_jax.nn.gru import GRU, init_gru
from rnncore_jax.nn.recurrence import Scan, recur

BiGRU = tuple[tuple[GRU, GRU], ...]


def init_bigru(
    key: PRNGKeyArray, features: int, hidden: int, layers: int, reset_after: bool, update_bias: float = 0.0
) -> BiGRU:
    def direction(layer: int, side: int) -> GRU:
        own = jax.random.fold_in(key, 2 * layer + side)
        return init_gru(own, 2 * hidden if layer else features, hidden, reset_after, update_bias)

    return tuple((direction(layer, 0), direction(layer, 1)) for layer in range(layers))


def bigru(
    layers: BiGRU,
    inputs: Float[Array, "batch time features"] | Lookup,
    mask: Bool[Array, "batch time"],
    scan: Scan,
    dropout: Dropout | None = None,
) -> list[Float[Array, "batch time width"]]:
    """Every layer's [forward || backward] states, zero under padding. Dropout acts between layers."""
    states: list[Array] = []
    for depth, directions in enumerate(layers):
        below = drop(states[-1], dropout, f"layer {depth}") if states else inputs
        states.append(jnp.concatenate(recur(directions, below, mask, scan), axis=-1))
    return states


def summary(
    states: Float[Array, "batch time width"], first: Int[Array, "batch texts"], last: Int[Array, "batch texts"]
) -> Float[Array, "batch texts width"]:
    """[forward state at a text's last word || backward state at its first]."""
    at_last, at_first = (jnp.take_along_axis(states, at[..., None], axis=1, mode="clip") for at in (last, first))
    return jnp.where(jnp.arange(states.shape[-1]) < states.shape[-1] // 2, at_last, at_first)
