"""Greedy decoding of a whole batch, by a whole ensemble, in one loop on the device."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from rnncore_jax.model.functions import check_inputs
from rnncore_jax.model.params import one_member
from rnncore_jax.nn.dropout import NO_DROPOUT
from rnncore_jax.nn.gru import advance, split_gates
from rnncore_jax.nn.shards import map_shards
from rnncore_jax.nn.trees import as_ensemble, over_members
from segbot_jax.candidates import Candidates
from segbot_jax.layout import Batch
from segbot_jax.limits import Limits, allowed_ends
from segbot_jax.model import Encoded, Params, encode, point, run_decoder

_LEAST_ROWS = 16  # That a step of decoding works on.


class Decoded(NamedTuple):
    """True at each segment's last unit, and there the members' mean probability and its standard deviation."""

    ends: Bool[Array, "batch units"]
    probability: Float[Array, "batch units"]
    disagreement: Float[Array, "batch units"]


class _Carry(NamedTuple):
    starts: Int[Array, "batch"]  # Of each row's next segment.
    states: list[Float[Array, "members batch width"]]
    found: Decoded


def decode_together(members: Params, batch: Batch, limits: Limits | None = None) -> Decoded:
    """At each step the members' distributions are averaged, and all go on from the one end that is picked.

    Rows differ in their number of segments, so a step advances only the quarter that have the most units left.
    """
    members = split_gates(members.in_precision())
    encoded = over_members(lambda params: encode(params, batch, NO_DROPOUT), members)
    (batch_size, units), lengths = batch.mask.shape, batch.mask.sum(1)
    at_once = max(batch_size // 4, _LEAST_ROWS)

    def step(carry: _Carry) -> _Carry:
        left = (lengths - carry.starts).astype(float)
        rows = jax.lax.top_k(left, at_once)[1] if batch_size > at_once else slice(None)
        start = carry.starts[rows]
        token = jnp.take_along_axis(batch.indices[rows], start[:, None], axis=1, mode="clip")[:, 0]
        candidates = Candidates(batch.units.first[rows], start, lengths[rows], units)

        def member_step(params: Params, encoded: Encoded, states: list[Array]) -> tuple[list[Array], Array]:
            layers = run_decoder(params, encoded.x[token], [state[rows] for state in states], advance)
            log_p = point(params, encoded.keys, layers[-1], candidates)
            return [state.at[rows].set(new) for state, new in zip(states, layers)], jnp.exp(log_p)

        states, each = over_members(member_step, members, encoded, carry.states)
        allowed = candidates.mask
        if limits is not None:
            allowed = allowed_ends(
                limits._replace(carried=limits.carried[rows], beyond=limits.beyond[rows]), candidates
            )
        end = jnp.maximum(jnp.argmax(jnp.where(allowed, each.mean(0), -1), axis=1), start)
        chosen = candidates.mask & (jnp.arange(units) == end[:, None])
        new = Decoded(chosen, each.mean(0), each.std(0))
        found = jax.tree.map(lambda x, old: old.at[rows].set(jnp.where(chosen, x, old[rows])), new, carry.found)
        return _Carry(carry.starts.at[rows].set(end + 1), states, found)

    zero = jnp.zeros((len(members.w2), batch_size, members.w2.shape[1]))
    states = [zero if first is None else first.astype(zero.dtype) for first in encoded.first_states]
    nothing = Decoded(jnp.zeros((batch_size, units), bool), *[jnp.zeros((batch_size, units))] * 2)
    with jax.named_scope("decode"):  # Every step moves a start forward, so the loop ends.
        first = _Carry(jnp.zeros_like(lengths), states, nothing)
        return jax.lax.while_loop(lambda carry: (carry.starts < lengths).any(), step, first).found


@jax.jit
def decode(params: Params, batch: Batch) -> Decoded:
    """One model's greedy segmentation of each row."""
    check_inputs(batch.tokens, params.config)
    members = as_ensemble(jax.lax.stop_gradient(one_member(params)))
    return map_shards(lambda shard: decode_together(members, shard), jax.lax.stop_gradient(batch))
