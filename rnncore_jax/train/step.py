"""The training state and the step. Every array has a leading member axis, and the whole step is mapped over it."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax
from flax import struct
from jaxtyping import Array, Float, Int, UInt32

from rnncore_jax.config import SWEEPS, Settings
from rnncore_jax.nn.weights import over_members

Loss = Callable[..., Float[Array, ""]]  # (params, batch, key, *, dropout, l2)


class State(struct.PyTreeNode):
    params: Any
    optimizer: optax.OptState
    average: Any  # A moving average of `params`, or None.
    rates: dict[str, Float[Array, "members"]]  # The settings that differ between members.
    key: UInt32[Array, "members 2"]
    step: Int[Array, "members"]

    @property
    def weights(self) -> Any:
        """The weights that are scored and kept."""
        return self.params if self.average is None else self.average


def _optimizer(config: Settings) -> optax.GradientTransformation:
    return optax.chain(optax.clip_by_global_norm(config.clip), optax.scale_by_adam())


def member_keys(config: Settings) -> Array:
    return jax.vmap(jax.random.key)(config.seed + jnp.arange(config.members))


def init_state(params: Any, config: Settings) -> State:
    """Member i gets the key and the rates that a lone run with `seed + i` would have."""
    return State(
        params=params,
        optimizer=jax.vmap(_optimizer(config).init)(params),
        average=jax.tree.map(jnp.copy, params) if config.average else None,
        rates={name: jnp.array(getattr(config, name)) for name in SWEEPS if isinstance(getattr(config, name), tuple)},
        key=jax.random.key_data(member_keys(config)),
        step=jnp.zeros(config.members, jnp.int32),
    )


def train_step(loss: Loss, config: Settings, state: State, batch: Any) -> tuple[State, Float[Array, "members"]]:
    """One update of every member on the same batch. Clipping is inside the map, so members never interact."""

    def member(state: State) -> tuple[State, Array]:
        rates = {name: state.rates.get(name, config.rate(name)) for name in SWEEPS}
        step = state.step + 1
        key = jax.random.fold_in(jax.random.wrap_key_data(state.key), step)
        value, grads = jax.value_and_grad(loss)(state.params, batch, key, dropout=rates["dropout"], l2=rates["l2"])

        def descend(path: Any, weight: Array, direction: Array) -> Array:
            pretrained = jax.tree_util.keystr(path).startswith(".embedding.encoder")
            return weight - (config.encoder_learning_rate if pretrained else rates["learning_rate"]) * direction

        with jax.named_scope("optimizer"):
            directions, optimizer = _optimizer(config).update(grads, state.optimizer)
            params = jax.tree.map_with_path(descend, state.params, directions)
            decay = jnp.minimum(config.average, step / (step + 9))  # Forgets the initial weights quickly.
            average = state.average and optax.incremental_update(params, state.average, 1 - decay)
        return state.replace(params=params, optimizer=optimizer, average=average, step=step), value

    return over_members(member, state)
