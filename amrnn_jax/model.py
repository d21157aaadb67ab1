"""AMRNN (Tseng, Shen, Lee and Lee, 2016): read the story in hops from the question, then pick the nearest choice."""

from functools import partial
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Shaped

from amrnn_jax.attention import cosine, divide_by_sum
from amrnn_jax.config import Config
from amrnn_jax.evidence import FEATURES
from amrnn_jax.layout import Batch
from rnncore_jax.errors import InputError
from rnncore_jax.model.functions import check_ids, model_function
from rnncore_jax.model.params import ModelParams, init_embedding, one_member
from rnncore_jax.nn.arrays import AnyArray, Key, Rate, Tree
from rnncore_jax.nn.bigru import Layers, bigru, init_bigru, summary
from rnncore_jax.nn.dropout import Dropout
from rnncore_jax.nn.embedding import Lookup, embed
from rnncore_jax.nn.masking import masked_log_softmax, masked_softmax, weighted_mean


class Params(ModelParams[Config]):
    question: Layers  # Encodes the choices too.
    story: Layers
    log_scales: Float[AnyArray, "2"] | None  # Of the softmax over words, and of the one over choices.
    evidence: Float[AnyArray, "features"] | None
    hop: Tree = None  # The weights of a hop of the user's own.

    always_float32: ClassVar[tuple[str, ...]] = ("log_scales", "evidence")


class Output(NamedTuple):
    scores: Float[Array, "stories questions choices"]  # Logits; with the paper's normalisation, plain cosines.
    attention: Float[Array, "hops stories questions words"]


def init(key: Key, config: Config, *, update_bias: Rate | None = None) -> Params:
    """One model's weights. Map over keys for an ensemble, and over `update_bias` if that differs between members."""
    if update_bias is None and "update_bias" in config.swept:
        raise InputError("update_bias differs between members, and init makes no member; use new, or pass update_bias=")
    bias = config.rate("update_bias") if update_bias is None else update_bias

    def encoder(name: str) -> Layers:
        reset_after = config.reset == "after"
        return init_bigru(key, name, config.input_size, config.hidden, config.layers, reset_after, bias)

    scales = jnp.array([10.0, 1.0 if config.evidence else 5.0])
    return Params(
        embedding=init_embedding(key, config),
        question=encoder("question"),
        story=encoder("story"),
        log_scales=jnp.log(scales) if config.normalization == "softmax" else None,
        evidence=jnp.zeros(len(FEATURES)) if config.evidence else None,
        hop=config.hop.draw(key, config.part_width) if config.hop else None,
        config=config.with_featurizer(None),
    )


@jax.named_scope("question")
def encode_texts(
    params: Params, x: Float[Array, "distinct features"], batch: Batch, dropout: Dropout
) -> Float[Array, "stories questions texts width"]:
    """V = [y_f(T) || y_b(1)], for each question and each choice."""
    lines = batch.text_lines
    y = bigru(params.question, Lookup(x, batch.texts), lines.mask, params.config.scan, dropout.at(lines.unsharded))[-1]
    return dropout(summary(y, lines), "texts")


@jax.named_scope("story")
def encode_story(
    params: Params, x: Float[Array, "distinct features"], batch: Batch, dropout: Dropout
) -> Float[Array, "stories words width"]:
    """S_t = [y_f(t) || y_b(t)], once for all of the story's questions."""
    return bigru(params.story, Lookup(x, batch.story), batch.story_mask, params.config.scan, dropout)[-1]


@jax.named_scope("hop")
def hop(
    params: Params,
    query: Float[Array, "stories questions width"],
    story: Float[Array, "stories words width"],
    mask: Bool[AnyArray, "stories words"],
) -> tuple[Float[Array, "stories questions width"], Float[Array, "stories questions words"]]:
    """Read the story once: V_Q(k) = V_Q(k-1) + V_S(k), where V_S is the attention-weighted sum of the S_t."""
    if params.config.hop is not None:
        return params.config.hop(params.hop, query, story, mask)
    alpha = cosine(query, story)
    if params.log_scales is None:
        weights = divide_by_sum(alpha, mask[:, None])
    else:
        weights = masked_softmax(jnp.exp(params.log_scales[0]) * alpha, mask[:, None])
    return query + weights.astype(story.dtype) @ story, weights


def score_choices(
    params: Params,
    query: Float[Array, "stories questions width"],
    choices: Float[Array, "stories questions choices width"],
    evidence: Float[AnyArray, "stories questions choices features"],
) -> Float[Array, "stories questions choices"]:
    """cos(V_Q(n), V_choice). The scale and the evidence are not in the paper."""
    scores = cosine(query[:, :, None], choices)[:, :, 0]
    if params.log_scales is not None:  # Unscaled, four cosines could not give a probability above 0.71.
        scores *= jnp.exp(params.log_scales[1])
    if params.evidence is None:
        return scores
    if not evidence.shape[-1]:
        raise InputError("the model weighs evidence, which this batch lacks; for Batch.of, set evidence=False")
    return scores + evidence @ params.evidence


@partial(model_function, row_axes=Output(scores=0, attention=1))  # type: ignore[arg-type]
def forward(params: Params, batch: Batch, key: Key | None = None) -> Output:
    """Every choice's score, and every hop's attention. A key turns dropout on."""
    config, dropout = params.config, params.dropout(key).at(batch.unsharded)
    x = embed(params.embedding, batch.tokens, config.precision, dropout)
    texts = encode_texts(params, x, batch, dropout)
    query, choices = texts[:, :, 0], texts[:, :, 1:]
    attention = jnp.zeros((0, *query.shape[:2], batch.story.shape[1]))
    if config.hops:
        story, mask = encode_story(params, x, batch, dropout), batch.attended(config.attention)
        query, attention = jax.lax.scan(lambda q, _: hop(params, q, story, mask), query, length=config.hops, unroll=4)
    return Output(score_choices(params, query, choices, batch.evidence), attention)


def log_probabilities(
    params: Params, batch: Batch, key: Key | None = None
) -> Float[Array, "stories questions choices"]:
    """The log softmax of the scores, over each question's choices."""
    return masked_log_softmax(forward(params, batch, key).scores, batch.choice_mask)


def loss(
    params: Params, batch: Batch, key: Key | None = None, *, dropout: Rate | None = None, l2: Rate | None = None
) -> Float[Array, ""]:
    """The mean loss per question, plus λ/2 · ‖ω‖². A key turns dropout on; the rates default to the member's."""
    params = one_member(params).with_rates(dropout=dropout)
    check_ids(batch.tokens, params.config)
    return loss_against(batch.right, params, batch, key) + params.penalty(l2)


def loss_against(
    targets: Shaped[AnyArray, "stories questions choices"], params: Params, batch: Batch, key: Key | None
) -> Float[Array, ""]:
    """The paper's targets are 1 for a right choice and 0 otherwise. A teacher's are its probabilities."""
    targets = jnp.where(batch.choice_mask, jnp.asarray(targets, float), 0)
    if params.config.normalization == "sum":
        each = jnp.sum((forward(params, batch, key).scores - targets) ** 2, axis=-1, where=batch.choice_mask)
    else:
        each = -jnp.sum(targets * log_probabilities(params, batch, key), axis=-1) / jnp.maximum(targets.sum(-1), 1)
    return weighted_mean(each, batch.weights, counts=jnp.any(batch.choice_mask, axis=-1))
