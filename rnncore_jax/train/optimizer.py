"""The built-in optimiser, and what it takes to run and checkpoint any other."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array

from rnncore_jax.errors import InputError
from rnncore_jax.model.config import Settings
from rnncore_jax.model.parts import Signature, fixed_values, signature
from rnncore_jax.nn.arrays import Rate, Tree


def adam(config: Settings, learning_rate: Rate, total_steps: int) -> optax.GradientTransformation:
    """Clipping, then Adam or AdamW. Checkpoints name Adam's state by its position in this chain."""

    def at_its_rate(path: jax.tree_util.KeyPath, direction: Array) -> Array:
        pretrained = jax.tree_util.keystr(path).startswith(".embedding.encoder")
        return -(config.encoder_learning_rate if pretrained else learning_rate) * direction

    schedule = _schedule(config, total_steps)
    return optax.chain(
        optax.clip_by_global_norm(config.clip),
        optax.scale_by_adam(),
        optax.add_decayed_weights(config.weight_decay) if config.weight_decay else optax.identity(),
        optax.identity() if schedule is None else optax.scale_by_schedule(schedule),
        optax.stateless(lambda directions, _: jax.tree.map_with_path(at_its_rate, directions)),
    )


def _schedule(config: Settings, total_steps: int) -> optax.Schedule | None:
    """The share of the learning rate at each step."""
    if config.schedule == "constant":
        return optax.linear_schedule(0.0, 1.0, config.warmup) if config.warmup else None
    if config.warmup >= total_steps:
        raise InputError(
            f"warmup is {config.warmup} steps, which leaves none of the run's {total_steps} for the cosine"
        )
    return optax.warmup_cosine_decay_schedule(0.0, 1.0, config.warmup, total_steps)


def storable(optimizer: optax.GradientTransformation) -> optax.GradientTransformationExtraArgs:
    """The same optimiser, with a state of plain arrays whose types never change. Random keys are held as their bits."""
    optimizer = optax.with_extra_args_support(optimizer)

    def stored(leaf: Array, like: jax.ShapeDtypeStruct) -> Array:
        return jax.random.key_data(leaf) if _is_key(like) else jnp.asarray(leaf, like.dtype)

    def restored(leaf: Array, like: jax.ShapeDtypeStruct) -> Array:
        return jax.random.wrap_key_data(leaf, dtype=like.dtype) if _is_key(like) else leaf

    def init(params: Tree) -> Tree:
        return jax.tree.map(stored, optimizer.init(params), jax.eval_shape(optimizer.init, params))

    def update(updates: Tree, state: Tree, params: Tree = None, **extra_args: object) -> tuple[Tree, Tree]:
        like = jax.eval_shape(optimizer.init, params)
        updates, state = optimizer.update(updates, jax.tree.map(restored, state, like), params, **extra_args)
        return updates, jax.tree.map(stored, state, like)

    return optax.GradientTransformationExtraArgs(init, update)


def _is_key(like: jax.ShapeDtypeStruct) -> bool:
    return jnp.issubdtype(like.dtype, jax.dtypes.prng_key)


def descend(
    optimizer: optax.GradientTransformation, objective: Callable[[Tree], Array], params: Tree, state: Tree
) -> tuple[Tree, Tree, Array]:
    """One update: the new weights, the new state, and the objective before it. Line searches get what they need."""
    value, grads = jax.value_and_grad(objective)(params)
    with jax.named_scope("optimizer"):
        updates, state = storable(optimizer).update(grads, state, params, value=value, grad=grads, value_fn=objective)
        return optax.apply_updates(params, updates), state, value


def optimizer_signature(optimizer: optax.GradientTransformation, members: Tree) -> Signature:
    """How far its first steps move weights of this shape down a bowl."""

    def bowl(params: Tree) -> Array:
        return sum((jnp.sum((leaf - 1) ** 2) for leaf in jax.tree.leaves(params)), jnp.zeros(()))

    def step(carry: tuple[Tree, Tree], _: None) -> tuple[tuple[Tree, Tree], Array]:
        params, state, _value = descend(optimizer, bowl, *carry)
        return (params, state), optax.tree.norm(optax.tree.sub(params, carry[0]))

    def probe() -> Array:
        params = jax.tree.map(lambda leaf: jnp.zeros(leaf.shape[1:]) + fixed_values(*leaf.shape[1:][-1:]), members)
        return jax.lax.scan(step, (params, storable(optimizer).init(params)), length=8)[1]

    return signature("optimizer", probe)
