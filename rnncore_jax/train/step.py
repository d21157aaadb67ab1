"""The training state and the step. Every array has a leading member axis, and the whole step is mapped over it."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from flax import struct
from jaxtyping import Array, Float, Int, UInt32

from rnncore_jax.errors import InputError
from rnncore_jax.model.config import SWEEPS, Settings
from rnncore_jax.model.params import ModelParams
from rnncore_jax.model.weights import member_keys
from rnncore_jax.nn.arrays import Rate
from rnncore_jax.nn.shards import Sharded
from rnncore_jax.nn.trees import over_members
from rnncore_jax.train.optimizer import adam, descend, storable

Loss = Callable[..., Float[Array, ""]]  # Of (params, batch, key).


class Recipe(NamedTuple):
    """What a step does."""

    config: Settings
    loss: Loss
    own_optimizer: optax.GradientTransformation | None = None
    total_steps: int = 0  # Of the run, for a cosine schedule.

    def optimizer(self, learning_rate: Rate) -> optax.GradientTransformation:
        return self.own_optimizer or adam(self.config, learning_rate, self.total_steps)


class State(struct.PyTreeNode):
    params: ModelParams[Settings]
    optimizer: optax.OptState
    average: ModelParams[Settings] | None  # A moving average of `params`.
    rates: dict[str, Float[Array, "members"]]  # The settings that differ between members.
    key: UInt32[Array, "members 2"]
    step: Int[Array, "members"]

    @property
    def weights(self) -> ModelParams[Settings]:
        """The weights that are scored and kept."""
        return self.params if self.average is None else self.average


def init_state(recipe: Recipe, members: ModelParams[Settings]) -> State:
    """Member i gets the key and the rates that a lone run with `seed + i` would have."""
    config, params = recipe.config, members.weights()
    return State(
        params=params,
        optimizer=jax.vmap(storable(recipe.optimizer(0.0)).init)(params),
        average=jax.tree.map(jnp.copy, params) if config.average else None,
        rates={name: jnp.array(getattr(config, name)) for name in SWEEPS if isinstance(getattr(config, name), tuple)},
        key=jax.random.key_data(member_keys(config)),
        step=jnp.zeros(config.members, jnp.int32),
    )


def train_step(recipe: Recipe, state: State, batch: Sharded) -> tuple[State, Float[Array, "members"]]:
    """One update of every member on the same batch. The optimiser is inside the map, so members never interact."""
    config = recipe.config

    def member(state: State) -> tuple[State, Array]:
        rates: dict[str, Rate] = {name: state.rates.get(name, config.rate(name)) for name in SWEEPS}
        step = state.step + 1
        key = jax.random.fold_in(jax.random.wrap_key_data(state.key), step)

        def objective(params: ModelParams[Settings]) -> Array:
            """The penalty is added here, and hidden from the loss, so that any loss gets it exactly once."""
            shown = params.replace(config=config.replace(l2=0.0))
            shown = shown.with_rates(dropout=rates["dropout"]) if "dropout" in state.rates else shown
            return _scalar(recipe.loss(shown, batch, key)) + params.penalty(rates["l2"])

        optimizer = recipe.optimizer(rates["learning_rate"])
        params, optimizer_state, value = descend(optimizer, objective, state.params, state.optimizer)
        decay = jnp.minimum(config.average, step / (step + 9))  # Forgets the initial weights quickly.
        average = state.average and optax.incremental_update(params, state.average, 1 - decay)
        return state.replace(params=params, optimizer=optimizer_state, average=average, step=step), value

    return over_members(member, state)


def _scalar(loss: Array) -> Array:
    if not isinstance(loss, jax.Array) or loss.shape:
        found = f"an array of shape {loss.shape}" if isinstance(loss, jax.Array) else type(loss).__name__
        raise InputError(f"loss must return one number, computed from the params, not {found}")
    return loss.astype(jnp.float32)
