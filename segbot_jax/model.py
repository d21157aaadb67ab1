"""SegBot (Li, Sun and Joty, 2018): encode the units, decode a state for each start, point at the segment's end."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import struct
from jax.lax import collapse
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from rnncore_jax.nn.bigru import BiGRU, bigru, init_bigru, summary
from rnncore_jax.nn.dropout import Dropout, drop, dropout_from
from rnncore_jax.nn.embedding import Embedding, Lookup, Tokens, check_ids, embed, init_embedding
from rnncore_jax.nn.gru import GRU, init_gru
from rnncore_jax.nn.lines import Lines
from rnncore_jax.nn.masking import IMPOSSIBLE, standardize
from rnncore_jax.nn.noise import initial
from rnncore_jax.nn.recurrence import Scan, recur
from rnncore_jax.nn.weights import cast, l2_penalty
from segbot_jax.config import Config
from segbot_jax.pointer import point, score_pairs


class Params(struct.PyTreeNode):
    embedding: Embedding
    encoder: BiGRU
    decoder: tuple[GRU, ...]
    w1: Float[Array, "encoded width"]
    w2: Float[Array, "width width"]
    v: Float[Array, "width"]
    config: Config = struct.field(pytree_node=False)


class Batch(NamedTuple):
    """Padded rows, and a layout of them that lets the model skip the padding."""

    tokens: Tokens
    indices: Int[Array, "batch units"]  # Into `tokens`.
    mask: Bool[Array, "batch units"]
    ends: Int[Array, "batch segments"]  # The last unit of each gold segment, then -1. Decoding ignores it.
    units: Lines  # What the encoder reads.
    segments: Lines  # What the decoder reads.
    pairs: Int[Array, "pairs 2"]  # Each segment's place in `segments`, with each unit that could end it. Then zeros.


class Encoded(NamedTuple):
    words: Float[Array, "distinct features"]
    keys: Float[Array, "places width"]  # W1 h_j, as `Batch.units` lays them out.
    initial: tuple[Float[Array, "batch width"] | None, ...]  # Each decoder layer's first state. None is zero.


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
    config, lines = params.config, batch.units
    words = embed(params.embedding, batch.tokens, config, dropout)
    x: Array | Lookup = Lookup(words, lines.pack(batch.indices))
    if config.normalize_inputs:
        x = lines.pack(standardize(words[batch.indices], batch.mask))
    layers = bigru(params.encoder, x, lines.mask, Scan(config.recurrence, config.unroll), dropout)
    keys = collapse(drop(layers[-1], dropout, "encoded"), 0, 2) @ params.w1
    if config.decoder == "narrow":  # The paper gives no first state, so it is zero.
        return Encoded(words, keys, (None,))
    last = lines.first + batch.mask.sum(1) - 1
    return Encoded(words, keys, tuple(summary(collapse(states, 0, 2), lines.first, last) for states in layers))


@jax.jit
def _teacher_forced(params: Params, batch: Batch, dropout: Dropout | None) -> Float[Array, "places units"]:
    """The pointer's log distribution at each place of `batch.segments`. The decoder reads the gold starts."""
    config, lines = params.config, batch.segments
    params = cast(params, config.precision)
    words, keys, initial = encode(params, batch, dropout)
    starts = lines.pack(jnp.pad(batch.ends[:, :-1] + 1, ((0, 0), (1, 0))))
    with jax.named_scope("decoder"):
        states = words[batch.indices[lines.row, starts]]
        for gru, first in zip(params.decoder, initial):
            resting = None if first is None else first[lines.row]
            (states,) = recur((gru,), states, lines.mask, Scan(config.recurrence, config.unroll), resting)
    row, (segment, unit) = lines.row.ravel(), batch.pairs.T
    queries = collapse(states, 0, 2) @ params.w2
    scores = score_pairs(config, params.v, keys, queries, batch.units.first[row[segment]] + unit, segment)
    u = jnp.zeros((len(row), batch.mask.shape[1])).at[segment, unit].add(scores, mode="promise_in_bounds")
    return point(config, u, starts.ravel(), batch.mask.sum(1)[row] * lines.mask.ravel())


def log_probabilities(params: Params, batch: Batch) -> Float[Array, "batch segments units"]:
    """The pointer's log distribution over ends for each gold segment, under teacher forcing."""
    log_p = batch.segments.unpack(_teacher_forced(params, batch, None), batch.ends.shape[1])
    return jnp.where(batch.ends[..., None] >= 0, log_p, IMPOSSIBLE)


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
    log_p = _teacher_forced(params, batch, noise)
    gold = jnp.where(batch.segments.mask, batch.segments.pack(batch.ends), -1).ravel()
    total = -jnp.sum(log_p, where=jnp.arange(log_p.shape[-1]) == gold[:, None])
    count = jnp.maximum(jnp.sum(batch.ends >= 0), 1) if config.loss == "mean" else 1
    return total / count + l2_penalty(params, config.rate("l2") if l2 is None else l2)
