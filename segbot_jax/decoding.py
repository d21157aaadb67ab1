"""Greedy decoding of a whole batch, by a whole ensemble, in one loop on the device."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from rnncore_jax.nn.gru import cell, project, split_gates
from rnncore_jax.nn.weights import cast, over_members
from segbot_jax.model import Batch, Encoded, Params, encode
from segbot_jax.pointer import point, score

_LEAST_ROWS = 16  # That a step of decoding works on.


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
    limits: Limits, start: Int[Array, "batch"], counts: Int[Array, "batch"], units: int
) -> Bool[Array, "batch units"]:
    """The ends that keep this segment, and all later ones, within the limits. Failing that, one segment is short."""
    least, most, carried, beyond = limits
    position, count = jnp.arange(units), counts[:, None]
    opening = jnp.where(start == 0, -carried, start)[:, None]
    length, total = position + 1 - opening, count + beyond[:, None] - opening
    possible, rest_fits = divisible(total, least, most), divisible(total - length, least, most)
    fits = jnp.where(possible, (length >= least) & rest_fits, (length >= least) | rest_fits) & (length <= most)
    # The last unit of a window stands for every end from there on.
    longest = jnp.where(possible, jnp.minimum(most, total - (-(-total // most) - 1) * least), most)
    return jnp.where((position == count - 1) & (beyond[:, None] > 0), length <= longest, fits)


def decode_together(members: Params, batch: Batch, limits: Limits | None = None) -> Decoded:
    """At each step the members' distributions are averaged, and all go on from the one end that is picked.

    Rows differ in their number of segments, so a step advances only the quarter that have the most units left.
    """
    config, (rows, units) = members.config, batch.mask.shape
    members = split_gates(cast(members, config.precision))
    encoded = over_members(lambda params: encode(params, batch), members)
    position, counts, at_once = jnp.arange(units), batch.mask.sum(1), max(rows // 4, _LEAST_ROWS)

    def step(carry: tuple[Array, list[Array], Decoded]) -> tuple[Array, list[Array], Decoded]:
        starts, states, found = carry
        row: Any = jax.lax.top_k((counts - starts).astype(float), at_once)[1] if rows > at_once else slice(None)
        start, count = starts[row], counts[row]
        token = jnp.take_along_axis(batch.indices[row], start[:, None], axis=1, mode="clip")[:, 0]

        def advance(params: Params, encoded: Encoded, states: list[Array]) -> tuple[list[Array], Array]:
            layers = [encoded.words[token]]
            for gru, h in zip(params.decoder, states):
                layers.append(cell(gru, h[row], project(gru, layers[-1])))
            keys = jnp.take(encoded.keys, batch.units.first[row, None] + position, axis=0, mode="clip")
            u = score(config, params.v, keys + (layers[-1] @ params.w2)[:, None])
            return [h.at[row].set(new) for h, new in zip(states, layers[1:])], jnp.exp(point(config, u, start, count))

        states, each = over_members(advance, members, encoded, states)
        mean, candidates = each.mean(0), (position >= start[:, None]) & (position < count[:, None])
        allowed = candidates
        if limits is not None:
            allowed &= _allowed(
                limits._replace(carried=limits.carried[row], beyond=limits.beyond[row]), start, count, units
            )
        end = jnp.maximum(jnp.argmax(jnp.where(allowed, mean, -1), axis=1), start)
        chosen = candidates & (position == end[:, None])
        new = Decoded(chosen, mean, each.std(0))
        found = jax.tree.map(lambda x, old: old.at[row].set(jnp.where(chosen, x, old[row])), new, found)
        return starts.at[row].set(end + 1), states, found

    zero = jnp.zeros((len(members.v), rows, members.v.shape[1]), config.precision)
    states = [zero if first is None else first for first in encoded.initial]
    nothing = Decoded(jnp.zeros((rows, units), bool), *[jnp.zeros((rows, units))] * 2)
    with jax.named_scope("decode"):  # Every step moves a start forward, so the loop ends.
        return jax.lax.while_loop(lambda c: (c[0] < counts).any(), step, (0 * counts, states, nothing))[2]


@jax.jit
def decode(params: Params, batch: Batch) -> Decoded:
    """One model's greedy segmentation of each row."""
    return decode_together(jax.tree.map(lambda x: x[None], params), batch)
