"""AMRNN (Tseng, Shen, Lee and Lee, 2016): read the story in hops from the question, then pick the nearest choice."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from amrnn_jax.attention import cosine, divide_by_sum
from amrnn_jax.config import Config
from amrnn_jax.evidence import FEATURES
from rnncore_jax.nn.bigru import BiGRU, bigru, init_bigru, summary
from rnncore_jax.nn.dropout import Dropout, drop, dropout_from
from rnncore_jax.nn.embedding import Embedding, Lookup, Tokens, check_ids, embed, init_embedding
from rnncore_jax.nn.masking import masked_log_softmax, masked_softmax
from rnncore_jax.nn.recurrence import Scan
from rnncore_jax.nn.weights import cast, l2_penalty


class Params(struct.PyTreeNode):
    embedding: Embedding
    question: BiGRU  # Encodes the choices too.
    story: BiGRU
    log_scales: Float[Array, "2"] | None  # Of the softmax over words, and of the one over choices.
    evidence: Float[Array, "features"] | None
    config: Config = struct.field(pytree_node=False)


class Batch(NamedTuple):
    """A row is a story with all its questions. The texts of all rows are packed into lines, with gaps between."""

    tokens: Tokens
    story: Int[Array, "stories words"]  # Into `tokens`.
    story_mask: Bool[Array, "stories words"]
    sentence_ends: Bool[Array, "stories words"]
    lines: Int[Array, "lines length"]  # Into `tokens`.
    line_mask: Bool[Array, "lines length"]
    spans: Int[Array, "stories questions texts 2"]  # First and last place in the lines: the question, then each choice.
    choice_mask: Bool[Array, "stories questions choices"]
    right: Bool[Array, "stories questions choices"]
    evidence: Float[Array, "stories questions choices features"]


class Output(NamedTuple):
    scores: Float[Array, "stories questions choices"]  # Logits; with the paper's normalisation, plain cosines.
    attention: Float[Array, "hops stories questions words"]


def init(key: PRNGKeyArray, config: Config) -> Params:
    """One model's weights. Map over keys for an ensemble."""
    return Params(
        embedding=init_embedding(key, config),
        question=init_bigru(key, "question", config, config.update_bias),
        story=init_bigru(key, "story", config, config.update_bias),
        log_scales=jnp.log(jnp.array([10.0, 1.0 if config.evidence else 5.0]))
        if config.normalization == "softmax"
        else None,
        evidence=jnp.zeros(len(FEATURES)) if config.evidence else None,
        config=config,
    )


@jax.named_scope("question")
def encode_texts(
    params: Params, words: Float[Array, "distinct features"], batch: Batch, dropout: Dropout | None
) -> Float[Array, "stories questions texts width"]:
    """V = [y_f(T) || y_b(1)], for each question and each choice."""
    scan = Scan(params.config.recurrence, params.config.unroll)
    states = bigru(params.question, Lookup(words, batch.lines), batch.line_mask, scan, dropout)[-1]
    return drop(summary(jax.lax.collapse(states, 0, 2), batch.spans[..., 0], batch.spans[..., 1]), dropout, "texts")


@jax.named_scope("hop")
def hop(
    params: Params,
    query: Float[Array, "stories questions width"],
    story: Float[Array, "stories words width"],
    mask: Bool[Array, "stories words"],
) -> tuple[Float[Array, "stories questions width"], Float[Array, "stories questions words"]]:
    """Read the story once: V_Q(k) = V_Q(k-1) + V_S(k), where V_S is the attention-weighted sum of the S_t."""
    alpha = cosine(query, story)
    if params.log_scales is None:
        weights = divide_by_sum(alpha, mask[:, None])
    else:
        weights = masked_softmax(jnp.exp(params.log_scales[0]) * alpha, mask[:, None])
    return query + weights.astype(story.dtype) @ story, weights


@jax.jit
def forward(params: Params, batch: Batch, dropout: Dropout | None = None) -> Output:
    """Every choice's score, and every hop's attention."""
    config = params.config
    params = cast(params, config.precision).replace(log_scales=params.log_scales, evidence=params.evidence)
    words = embed(params.embedding, batch.tokens, config, dropout)
    texts = encode_texts(params, words, batch, dropout)
    query, choices = texts[:, :, 0], texts[:, :, 1:]
    attention = jnp.zeros((0, *query.shape[:2], batch.story.shape[1]))
    if config.hops:
        with jax.named_scope("story"):  # S_t = [y_f(t) || y_b(t)], once for all of the story's questions.
            scan = Scan(config.recurrence, config.unroll)
            story = bigru(params.story, Lookup(words, batch.story), batch.story_mask, scan, dropout)[-1]
        mask = batch.story_mask if config.attention == "word" else batch.sentence_ends
        query, attention = jax.lax.scan(lambda q, _: hop(params, q, story, mask), query, length=config.hops, unroll=4)
    scores = cosine(query[:, :, None], choices)[:, :, 0]
    if params.log_scales is not None:  # Unscaled, four cosines could not give a probability above 0.71.
        scores *= jnp.exp(params.log_scales[1])
    if params.evidence is not None:
        scores += batch.evidence @ params.evidence
    return Output(scores, attention)


def loss(
    params: Params,
    batch: Batch,
    key: PRNGKeyArray | None = None,
    *,
    dropout: Float[Array, ""] | float | None = None,
    l2: Float[Array, ""] | float | None = None,
) -> Float[Array, ""]:
    """The mean loss per question, plus λ/2 · ‖ω‖². A key turns dropout on; the rates default to the config's."""
    config = params.config
    check_ids(batch.tokens, config)
    noise = dropout_from(key, config.rate("dropout") if dropout is None else dropout, config.word_dropout)
    scores = forward(params, batch, noise).scores
    if config.normalization == "sum":  # The paper's targets: 1 for a right choice and 0 otherwise.
        each = jnp.sum((scores - batch.right) ** 2, axis=-1, where=batch.choice_mask)
    else:
        log_p = masked_log_softmax(scores, jnp.asarray(batch.choice_mask))
        each = -jnp.sum(log_p, axis=-1, where=batch.right) / jnp.maximum(batch.right.sum(-1), 1)
    questions = jnp.maximum(batch.choice_mask.any(-1).sum(), 1)
    return each.sum() / questions + l2_penalty(params, config.rate("l2") if l2 is None else l2)
