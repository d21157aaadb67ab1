"""The default reader: every word of the question and of each choice hops through the story.

One BiGRU encodes all texts, and a word is its vector joined with its state. So cosine attention finds equal and similar
words before any training, and training has something to improve on.
"""

from functools import partial

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from amrnn_jax.attention import Reading
from amrnn_jax.layout import Batch
from amrnn_jax.params import Matching, MatchingHop, Params
from amrnn_jax.passages import BLOCK, REACHES, best_in_passages, by_block, sentence_means
from amrnn_jax.shared_rows import SharedRows
from amrnn_jax.text_words import Texts
from rnncore_jax.nn.arrays import AnyArray, Tree
from rnncore_jax.nn.bert import Affine
from rnncore_jax.nn.bigru import bigru
from rnncore_jax.nn.dropout import Dropout
from rnncore_jax.nn.embedding import Lookup
from rnncore_jax.nn.masking import inverse_norm, masked_softmax

Words = Float[Array, "stories text_words width"]  # Those of a story's questions and choices.
Story = Float[Array, "stories words width"]
StoryMask = Bool[AnyArray, "stories words"]
Attention = Float[Array, "stories questions texts words"]
Findings = Float[Array, "stories questions texts features"]
Fit = Float[Array, "stories questions texts 2"]  # How well a text's best passage matches, and the question's does.

_STATE_WEIGHT = 0.5  # Of a word's state beside its vector.
_PRIOR_WORDS = 8  # Zero vectors that join a story's words in their mean.
_FOCUS_SCALE = 4  # Mean cosines differ by little, so the weights on them are in larger units.
_RIVAL_SCALE = 8  # And so do the choices' fits.


def read(params: Params, x: Float[Array, "distinct features"], batch: Batch, dropout: Dropout) -> Reading:
    """Encode, hop, compare each word with what it read, and judge each choice by its words."""
    config, weights = params.config, params.matching
    assert weights is not None
    words, story = encode(params, x, batch, dropout)
    if config.hops:
        words, story = centred(words, story, batch.story_mask)
    shape = batch.text_lines.first.shape  # Stories, questions and texts.
    texts = Texts.of(batch.text_words, words @ weights.importance, shape[1:])
    words = unit(words)

    if config.hops:
        story = unit(story if config.attention == "word" else sentence_means(story, batch))
        query, attention, fit = hops(params, words, texts, story, batch.attended(config.attention))
    else:
        query, attention, fit = words, jnp.zeros((0, *shape, batch.story.shape[1])), jnp.zeros((*shape, 2))
    findings, _ = texts.in_parts(partial(compare, weights, dropout), words, query, width=len(weights.compare.weight))
    return Reading(judge(weights, findings, fit[:, :, 1:], batch.choice_mask), attention)


@jax.named_scope("encode")
def encode(
    params: Params, x: Float[Array, "distinct features"], batch: Batch, dropout: Dropout
) -> tuple[Words, Float[Array, "stories encoded width"]]:
    """S_t = [x_t || y_f(t) || y_b(t)], for the questions and choices and for the story. 0 hops need no story."""
    rows = SharedRows(batch, batch.story.shape[1] if params.config.hops else 0)
    states = bigru(params.story, Lookup(x, rows.tokens), rows.mask, params.config.scan, dropout.at(rows.coordinates))
    encoded = jnp.concatenate([jnp.take(x, rows.tokens, axis=0, mode="clip"), _STATE_WEIGHT * states[-1]], axis=-1)
    return rows.text_words(encoded), rows.stories(encoded)


def centred(words: Words, story: Story, mask: StoryMask) -> tuple[Words, Story]:
    """What all of a story's words share says nothing about any passage. A very short story keeps some of it."""
    shares = mask / (mask.sum(1, keepdims=True) + _PRIOR_WORDS)
    centre = shares[:, None].astype(story.dtype) @ story
    return words - centre, story - centre


def unit(x: Float[Array, "*batch width"]) -> Float[Array, "*batch width"]:
    return x * inverse_norm(x)[..., None]


def hops(
    params: Params, words: Words, texts: Texts, story: Story, mask: StoryMask
) -> tuple[Words, Float[Array, "hops stories questions texts words"], Fit]:
    """The words with all that they read added, each hop's attention, and the hops' mean fit."""
    config, weights = params.config, params.matching
    assert weights is not None

    def one_hop(query: Words, own: Tree) -> tuple[Words, tuple[Attention, Fit]]:
        if config.hop is None:
            return hop(own, query, texts, story, mask)
        query, attention = config.hop(params.hop, query, story, mask)
        return query, (texts.mean(attention), jnp.zeros((len(story), *texts.shape, 2)))

    query, by_hop = jax.lax.scan(one_hop, words, weights.hops, length=config.hops, unroll=4)
    attention, fit = by_hop
    return query, attention, fit.mean(0)


@jax.named_scope("hop")
def hop(
    weights: MatchingHop, query: Words, texts: Texts, story: Story, mask: StoryMask
) -> tuple[Words, tuple[Attention, Fit]]:
    """Find the passages that match the question and each choice. Then each word reads there, and adds what it read."""

    def with_story(query: Words) -> Float[Array, "stories text_words words"]:
        return (unit(query) @ story.mT).astype(jnp.float32)

    cosines = texts.once_if_whole(with_story, query, width=story.shape[1])

    def match_passages(texts: Texts, query: Words) -> tuple[Array, None]:
        matches = texts.mean(best_in_passages(cosines(query), mask))
        return matches.reshape(*matches.shape[:3], len(REACHES), -1), None

    def attend(focus: Array, texts: Texts, query: Words) -> tuple[Attention, Words]:
        bias = jnp.repeat(texts.to_words(focus), BLOCK, axis=-1)[..., : story.shape[1]]
        attention = masked_softmax(jnp.exp(weights.log_scale) * cosines(query) + bias, mask[:, None])
        return texts.mean(attention), query + weights.gain * (attention.astype(story.dtype) @ story)

    matches, _ = texts.in_parts(match_passages, query, width=story.shape[1])
    focus, fit = focus_on_passages(weights, matches, by_block(mask, False).any(-1))
    attention, query = texts.in_parts(partial(attend, focus), query, width=story.shape[1])
    return query, (attention, fit)


def focus_on_passages(
    weights: MatchingHop,
    matches: Float[Array, "stories questions texts passage_lengths blocks"],
    mask: Bool[Array, "stories blocks"],
) -> tuple[Float[Array, "stories questions texts blocks"], Fit]:
    """A choice is drawn to where both it and the question match. The question is drawn to where it does."""
    is_choice = jnp.arange(matches.shape[2])[:, None, None] > 0
    of_question, its_own = jnp.broadcast_to(matches[:, :, :1], matches.shape), is_choice * matches
    pull = jnp.sum(jnp.stack([of_question, its_own], axis=3) * weights.focus[..., None], axis=(3, 4))
    passages = masked_softmax(_FOCUS_SCALE * pull, mask[:, None, None])
    at_its_own, at_the_questions = (passages * pull).sum(-1) / 2, (passages[:, :, :1] * matches[:, :, :, 0]).sum(-1)
    return _FOCUS_SCALE * pull, jnp.stack([at_its_own, at_the_questions], axis=-1)


@jax.named_scope("compare")
def compare(weights: Matching, dropout: Dropout, texts: Texts, words: Words, query: Words) -> tuple[Findings, None]:
    """By text, what a small layer makes of each word beside what it read. Last comes their plain product."""
    found = query - words
    width = words.shape[-1]  # An element of a unit vector has a size of about 1 / sqrt(width).
    product = (words * found).sum(-1, keepdims=True)
    pair = [words * found * (width / 3), (words - found) * width**0.5, product * width**0.5]
    return texts.mean(jnp.concatenate([dropout(layer(weights.compare, pair), "findings"), product], axis=-1)), None


@jax.named_scope("judge")
def judge(
    weights: Matching,
    findings: Findings,
    fit: Float[Array, "stories questions choices 2"],
    mask: Bool[AnyArray, "stories questions choices"],
) -> Float[Array, "stories questions choices"]:
    """From a choice's findings, the question's, and its passages' fit, also as against the other choices'."""
    own, product = findings[:, :, 1:, :-1], findings[:, :, 1:, -1]
    asked = jnp.broadcast_to(findings[:, :, :1, :-1], own.shape)
    usual = jnp.sum(fit * mask[..., None], 2, keepdims=True) / jnp.maximum(mask.sum(2), 1)[..., None, None]
    opinion = layer(weights.judge, [own, asked, 2 * fit, _RIVAL_SCALE * (fit - usual)]) @ weights.verdict
    return opinion + 2 * jnp.stack([product, fit[..., 0]], axis=-1) @ weights.direct


def layer(weights: Affine, inputs: list[Array]) -> Array:
    """Under a ReLU, a bias that moves all choices alike would have a gradient of rounding errors for Adam to follow."""
    return jax.nn.silu(jnp.concatenate(inputs, axis=-1) @ weights.weight + weights.bias)
