"""Greedy decoding of a whole batch, by a whole ensemble, in one loop on the device."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from rnncore_jax.nn.gru import cell, project
from rnncore_jax.nn.weights import cast, over_members
from segbot_jax.model import Batch, Encoded, Params, encode, point


class Limits(NamedTuple):
    """Bounds on a segment's length, and where each row lies in the sequence that it is a window of."""

    least: Int[Array, ""]
    most: Int[Array, ""]
    carried: Int[Array, "batch"]  # Units of the first segment that lie before the window.
    beyond: Int[Array, "batch"]  # Units after the window.


class Decoded(NamedTuple):
    """True at each segment's last unit, and there the members' mean probability and its standard deviation."""

    ends: Bool[Array, "batch units"]
    probability: Float[Array, "batch units"]
    disagreement: Float[Array, "batch units"]


def divisible(units: Array | int, least: Array | int, most: Array | int) -> Array | bool:
    """Whether so many units can be cut into segments whose lengths all lie within the bounds."""
    return -(-units // most) * least <= units


def _allowed(
    limits: Limits, start: Int[Array, "batch"], mask: Bool[Array, "batch units"]
) -> Bool[Array, "batch units"]:
    """The ends that keep this segment, and all later ones, within the limits. Failing that, one segment is short."""
    least, most, carried, beyond = limits
    position, count = jnp.arange(mask.shape[1]), mask.sum(1, keepdims=True)
    opening = jnp.where(start == 0, -carried, start)[:, None]
    length, total = position + 1 - opening, count + beyond[:, None] - opening
    possible, rest_fits = divisible(total, least, most), divisible(total - length, least, most)
    fits = jnp.where(possible, (length >= least) & rest_fits, (length >= least) | rest_fits) & (length <= most)
    # The last unit of a window stands for every end from there on.
    longest = jnp.where(possible, jnp.minimum(most, total - (-(-total // most) - 1) * least), most)
    return jnp.where((position == count - 1) & (beyond[:, None] > 0), length <= longest, fits)


def decode_together(members: Params, batch: Batch, limits: Limits | None = None) -> Decoded:
    """At each step the members' distributions are averaged, and all go on from the one end that is picked."""
    members = cast(members, members.config.precision)
    encoded = over_members(lambda params: encode(params, batch), members)
    position, count = jnp.arange(batch.mask.shape[1]), batch.mask.sum(1)

    def step(carry: tuple[Array, tuple[Array, ...], Decoded]) -> tuple[Array, tuple[Array, ...], Decoded]:
        start, states, found = carry
        token = jnp.take_along_axis(batch.indices, start[:, None], axis=1, mode="clip")[:, 0]

        def advance(params: Params, encoded: Encoded, states: tuple[Array, ...]) -> tuple[tuple[Array, ...], Array]:
            layers = [encoded.inputs.rows[token]]
            for gru, h in zip(params.decoder, states):
                layers.append(cell(gru, h, project(gru, layers[-1])))
            return tuple(layers[1:]), jnp.exp(point(params, encoded.keys, layers[-1], start, batch.mask))

        states, each = over_members(advance, members, encoded, states)
        mean, candidates = each.mean(0), batch.mask & (position >= start[:, None])
        allowed = candidates if limits is None else candidates & _allowed(limits, start, batch.mask)
        end = jnp.maximum(jnp.argmax(jnp.where(allowed, mean, -1), axis=1), start)
        chosen = candidates & (position == end[:, None])
        found = jax.tree.map(lambda new, old: jnp.where(chosen, new, old), Decoded(chosen, mean, each.std(0)), found)
        return end + 1, states, found

    nothing = Decoded(jnp.zeros(batch.mask.shape, bool), *[jnp.zeros(batch.mask.shape)] * 2)
    with jax.named_scope("decode"):  # Every step moves every start forward, so there are at most `units` of them.
        return jax.lax.while_loop(lambda c: (c[0] < count).any(), step, (0 * count, encoded.initial, nothing))[2]


@jax.jit
def decode(params: Params, batch: Batch) -> Decoded:
    """One model's greedy segmentation of each row."""
    return decode_together(jax.tree.map(lambda x: x[None], params), batch)
