"""A stack of bidirectional GRU layers."""

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from rnncore_jax.config import Settings
from rnncore_jax.nn.dropout import Dropout, drop
from rnncore_jax.nn.embedding import Lookup
from rnncore_jax.nn.gru import GRU, init_gru
from rnncore_jax.nn.recurrence import Scan, recur

BiGRU = tuple[tuple[GRU, GRU], ...]


def init_bigru(key: PRNGKeyArray, name: str, config: Settings, update_bias: float = 0.0) -> BiGRU:
    def direction(layer: int, side: str) -> GRU:
        features = 2 * config.hidden if layer else config.input_size
        return init_gru(key, f"{name} {layer} {side}", features, config.hidden, config.reset == "after", update_bias)

    return tuple((direction(layer, "forward"), direction(layer, "backward")) for layer in range(config.layers))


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
    states: Float[Array, "places width"], first: Int[Array, "*texts"], last: Int[Array, "*texts"]
) -> Float[Array, "*texts width"]:
    """[forward state at a text's last word || backward state at its first]."""
    at_last, at_first = (jnp.take(states, at, axis=0, mode="clip") for at in (last, first))
    return jnp.where(jnp.arange(states.shape[-1]) < states.shape[-1] // 2, at_last, at_first)
