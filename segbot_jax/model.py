"""SegBot (Li, Sun and Joty, 2018): encode the units, decode a state for each start, point at the segment's end."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from rnncore_jax.nn.bigru import BiGRU, bigru, init_bigru, summary
from rnncore_jax.nn.dropout import Dropout, drop, dropout_from
from rnncore_jax.nn.embedding import Embedding, Lookup, Tokens, check_ids, embed, init_embedding
from rnncore_jax.nn.gru import GRU, init_gru
from rnncore_jax.nn.masking import masked_log_softmax, standardize
from rnncore_jax.nn.noise import initial
from rnncore_jax.nn.recurrence import Scan, recur
from rnncore_jax.nn.weights import cast, l2_penalty
from segbot_jax.config import Config

_POINTER_ELEMENTS = 2**23  # The most of the [segments, units, width] tensor that exists at once.


class Params(struct.PyTreeNode):
    embedding: Embedding
    encoder: BiGRU
    decoder: tuple[GRU, ...]
    w1: Float[Array, "encoded width"]
    w2: Float[Array, "width width"]
    v: Float[Array, "width"]
    config: Config = struct.field(pytree_node=False)


class Batch(NamedTuple):
    tokens: Tokens
    indices: Int[Array, "batch units"]  # Into `tokens`.
    mask: Bool[Array, "batch units"]
    ends: Int[Array, "batch segments"]  # The last unit of each gold segment, then -1. Decoding ignores it.
    slots: Int[Array, "batch some"]  # Where in `ends.ravel()` the real ones lie, then -1: the loss skips the padding.


class Encoded(NamedTuple):
    inputs: Lookup
    keys: Float[Array, "batch units width"]  # W1 h_j
    initial: tuple[Float[Array, "batch width"], ...]  # Each decoder layer's first state.


def init(key: PRNGKeyArray, config: Config) -> Params:
    """One model's weights. Map over keys for an ensemble."""
    after, wide = config.reset == "after", config.decoder == "wide"
    width, depth = (2 * config.hidden, config.layers) if wide else (config.hidden, 1)
    inputs = [config.input_size, *[width] * (depth - 1)]
    return Params(
        embedding=init_embedding(key, config),
        encoder=init_bigru(key, "encoder", config),
        decoder=tuple(init_gru(key, f"decoder {i}", size, width, after) for i, size in enumerate(inputs)),
        w1=initial(key, "w1", (2 * config.hidden, width), 2 * config.hidden),
        w2=initial(key, "w2", (width, width), width),
        v=initial(key, "v", (width,), width),
        config=config,
    )


@jax.named_scope("encoder")
def encode(params: Params, batch: Batch, dropout: Dropout | None = None) -> Encoded:
    """h_n = [forward h_n || backward h_n]."""
    config = params.config
    inputs = Lookup(embed(params.embedding, batch.tokens, config, dropout), batch.indices)
    x = standardize(inputs.rows[inputs.indices], batch.mask) if config.normalize_inputs else inputs
    layers = bigru(params.encoder, x, batch.mask, Scan(config.recurrence, config.unroll), dropout)
    keys = drop(layers[-1], dropout, "encoded") @ params.w1
    if config.decoder == "narrow":  # The paper gives no first state, so it is zero.
        return Encoded(inputs, keys, (jnp.zeros_like(keys[:, 0]),))
    last = batch.mask.sum(1, keepdims=True) - 1
    return Encoded(inputs, keys, tuple(summary(states, 0 * last, last)[:, 0] for states in layers))


def _selu(x: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """`jax.nn.selu` with exp in place of expm1, which is several times slower on a CPU."""
    return 1.0507009873554805 * jnp.where(x > 0, x, 1.6732632423543772 * (jnp.exp(jnp.minimum(x, 0)) - 1))


@jax.named_scope("pointer")
def point(
    params: Params,
    keys: Float[Array, "batch units width"],
    state: Float[Array, "batch width"],
    start: Int[Array, "batch"],
    mask: Bool[Array, "batch units"],
) -> Float[Array, "batch units"]:
    """log softmax(u), with u_j = v · tanh(W1 h_j + W2 d), over the units from the segment's start to the last."""
    mixed = keys + (state @ params.w2)[:, None]
    position = jnp.arange(mask.shape[1])
    candidates = mask & (position >= start[:, None])
    if params.config.pointer == "selu":
        return masked_log_softmax(_selu(_selu(mixed) @ params.v), candidates)
    u = (jnp.tanh(mixed) @ params.v).astype(jnp.float32)
    if params.config.pointer == "hazard":
        # Not in the paper: u_j is the log odds of ending at j, given no earlier end. The paper's scores have to
        # rank the next boundary above all later ones, which does not carry over to longer inputs.
        odds = jnp.where(position < mask.sum(1, keepdims=True) - 1, u - 2, 0)  # Most units end nothing.
        survives = jnp.where(candidates & (position < mask.sum(1, keepdims=True) - 1), jax.nn.log_sigmoid(-odds), 0)
        u = odds + jnp.cumsum(survives, axis=1)
    return masked_log_softmax(u, candidates)


@jax.jit
def _teacher_forced(
    params: Params, batch: Batch, slots: Int[Array, "chosen"], dropout: Dropout | None
) -> Float[Array, "chosen units"]:
    """The pointer's log distribution for some of the gold segments. The decoder reads the gold starts."""
    config = params.config
    params = cast(params, config.precision)
    inputs, keys, firsts = encode(params, batch, dropout)
    starts = jnp.pad(batch.ends[:, :-1] + 1, ((0, 0), (1, 0)))
    with jax.named_scope("decoder"):
        states = inputs.rows[jnp.take_along_axis(inputs.indices, starts, axis=1, mode="clip")]
        for gru, first in zip(params.decoder, firsts):
            (states,) = recur((gru,), states, batch.ends >= 0, Scan(config.recurrence, config.unroll), first)

    def some(chosen: Array) -> Array:
        row, segment = jnp.divmod(chosen, starts.shape[1])
        return point(params, keys[row], states[row, segment], starts[row, segment], batch.mask[row])

    at_once = max(1, _POINTER_ELEMENTS // keys[0].size)
    if len(slots) <= at_once:
        return some(slots)
    parts = jnp.pad(slots, (0, -len(slots) % at_once)).reshape(-1, at_once)
    return jax.lax.collapse(jax.lax.map(jax.checkpoint(some), parts), 0, 2)[: len(slots)]


def log_probabilities(params: Params, batch: Batch) -> Float[Array, "batch segments units"]:
    """The pointer's log distribution over ends for each gold segment, under teacher forcing."""
    return _teacher_forced(params, batch, jnp.arange(batch.ends.size), None).reshape(*batch.ends.shape, -1)


def loss(
    params: Params,
    batch: Batch,
    key: PRNGKeyArray | None = None,
    *,
    dropout: Float[Array, ""] | float | None = None,
    l2: Float[Array, ""] | float | None = None,
) -> Float[Array, ""]:
    """-log p(gold ends) + λ/2 · ‖ω‖². A key turns dropout on. The rates default to the config's, and may be traced."""
    config = params.config
    check_ids(batch.tokens, config)
    noise = dropout_from(key, config.rate("dropout") if dropout is None else dropout, config.word_dropout)
    slots = jnp.ravel(batch.slots)
    log_p = _teacher_forced(params, batch, jnp.maximum(slots, 0), noise)
    gold = jnp.where(slots >= 0, jnp.ravel(batch.ends)[slots], -1)
    total = -jnp.sum(log_p, where=jnp.arange(log_p.shape[-1]) == gold[:, None])
    count = jnp.maximum(jnp.sum(batch.ends >= 0), 1) if config.loss == "mean" else 1
    return total / count + l2_penalty(params, config.rate("l2") if l2 is None else l2)
