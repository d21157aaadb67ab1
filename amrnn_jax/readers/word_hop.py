"""Defines the matching reader's hop, in which each word of a question or a choice attends to the story.

A text is a question or one of its choices. Its word i has a query q_i, and a share_i of the text's weight. A text's
shares add up to 1. The story's word t has a vector S_t of length 1. The hop is built on five terms:

block     A block is 8 consecutive words of the story. Block b holds words 8b to 8b + 7.
passage   The passage (k, b) is block b with k blocks on either side. The reach k is 1 or 3, so a passage has 24 or 56
          words, or fewer at the story's ends. Passages overlap, and need no punctuation.
match     A text's match with a passage is the weighted mean, over the text's words, of each one's best cosine there.
pull      A block's pull on a text is a weighted sum of matches with the passages around that block: the question's
          matches and, for a choice, its own too. It raises the attention that the text's words pay to the block.
          The learned weights of the sum are called the focus.
fit       A text's fit is two numbers that the choice's logit is made from. The first is half the mean pull of the
          blocks that draw the text. The second is its mean match with the short passages that draw its question.

`attend` returns the matches, the attention and what each word read, and `passage_fit` returns the fit. Both call
`pull`. In shapes, `words` counts the story's words, and `text_words` those of all its texts, end to end.

hop.cc computes `attend` on a CPU, and is tested against it.
"""

from functools import partial, reduce
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Shaped

from amrnn_jax.batch import Batch
from amrnn_jax.readers.text_words import Texts
from rnncore_jax.nn.arrays import AnyArray
from rnncore_jax.nn.masking import IMPOSSIBLE, inverse_norm, masked_softmax
from rnncore_jax.nn.precision import at_least_float32, precise_products
from rnncore_jax.runtime.compiling import unfused

# hop.cc has its own copy of these three.
BLOCK = 8  # The words in a block.
REACHES = (1, 3)  # The blocks on either side of a passage's middle block, for each length of passage.
NO_MATCH = -2.0  # Stands for the cosine with a word that may not be read. It is below every true cosine.

FOCUS_SCALE = 4  # Multiplies the pull in a softmax. Mean cosines differ by little, so the focus is in larger units.
_PULL_TERMS = 2  # A choice's pull has a term for the question and one for itself. Its fit takes their mean.

Words = Float[Array, "stories text_words width"]  # A vector for each word of a story's questions and choices.
Story = Float[Array, "stories words width"]
Cosines = Float[Array, "stories text_words words"]  # Of each word of a text with each word of the story.
StoryMask = Bool[AnyArray, "stories words"]  # True at the words that a hop may read.
Attention = Float[Array, "stories questions texts words"]  # Text 0 is the question, and the others are its choices.
Matches = Float[Array, "stories questions texts passage_lengths blocks"]
Focus = Float[Array, "2 passage_lengths"]  # The weights of the question's matches, then of a choice's own.
Fit = Float[Array, "stories questions texts 2"]  # Where the text itself is pulled, then where its question is.


class Attended(NamedTuple):
    """Holds the results of `attend`."""

    matches: Matches
    attention: Attention  # The weighted mean of the attention of each text's words.
    read: Words  # The story's vectors, weighted by each word's attention. It is zero for padding.


@precise_products()
def attend(
    scale: Float[Array, ""], focus: Focus, queries: Words, texts: Texts, story: Story, mask: StoryMask
) -> Attended:
    """Find the passages that match each text, and let each of the text's words read the story, chiefly there.

        match(text, k, b)  = Σ_i share_i · max over t in passage (k, b) of cos(q_i, S_t)
        a_it               = softmax_t(scale · cos(q_i, S_t) + 4 · pull(the text of i, the block of t))
        read_i             = Σ_t a_it S_t
        attention(text, t) = Σ_i share_i · a_it

    The sums over i cover one text's words, and t covers the words in `mask` [stories, words]. The vectors of `story`
    [stories, words, width] must have length 1. `queries` [stories, text words, width] may have any length.

    Returns the matches [stories, questions, texts, passage lengths, blocks], the attention [stories, questions, texts,
    words], and what was read [stories, text words, width].
    """
    words = story.shape[1]
    cosines = texts.once_if_whole(lambda queries: at_least_float32(unit(queries) @ story.mT), queries, width=words)

    def match_passages(texts: Texts, queries: Words) -> tuple[Matches, None]:
        matches = texts.mean(best_in_passages(cosines(queries), mask))
        return matches.reshape(*matches.shape[:3], len(REACHES), -1), None

    def read_story(scaled_pull: Array, texts: Texts, queries: Words) -> tuple[Attention, Words]:
        numerators = _numerators(scale, cosines(queries), texts.to_words(scaled_pull), mask)
        denominators = numerators.sum(-1) + ~jnp.any(mask, axis=-1, keepdims=True)  # 1 if nothing may be read.
        # Dividing after the products avoids writing the normalised attention as an array of its own.
        inverse = jnp.where(texts.text >= 0, 1 / denominators, 0)
        read = (numerators.astype(story.dtype) @ story) * inverse[..., None].astype(story.dtype)
        attention = texts._replace(share=texts.share * inverse).mean(numerators)
        return attention, read

    # `in_parts` calls the function on all the words or, where memory would not hold that, on some at a time.
    matches, _ = texts.in_parts(match_passages, queries, width=words)
    scaled_pull = FOCUS_SCALE * pull(focus, matches)
    attention, read = texts.in_parts(partial(read_story, scaled_pull), queries, width=words)
    return Attended(matches, attention, read)


def best_in_passages(cosines: Cosines, mask: StoryMask) -> Float[Array, "stories text_words passages"]:
    """Return the best cosine of each word i of a text within each passage.

        best(i, k, b) = max over t in passage (k, b) of cos(q_i, S_t), or -2 if `mask` allows no word there

    Takes the cosines [stories, text words, words]. Returns [stories, text words, passages], where the last axis has
    a short passage for each block, and then a long one for each block.
    """
    readable = jnp.where(mask[:, None], cosines, NO_MATCH)
    best_in_blocks = _largest(by_block(readable, NO_MATCH))
    # On an accelerator, the backward pass compares the blocks again, which writes less than keeping the comparisons.
    return jax.lax.platform_dependent(best_in_blocks, cpu=unfused(_best_nearby), default=jax.checkpoint(_best_nearby))


def pull(focus: Focus, matches: Matches) -> Float[Array, "stories questions texts blocks"]:
    """Say how strongly each block b of the story draws the attention of each text.

        pull(question, b) = Σ_k focus[0, k] · match(question, k, b)
        pull(choice, b)   = Σ_k focus[0, k] · match(question, k, b) + Σ_k focus[1, k] · match(choice, k, b)

    The focus has a column for each reach k. So a question is drawn to where it matches, and a choice to where both it
    and its question do.

    Takes the focus [2, passage lengths] and the matches [stories, questions, texts, passage lengths, blocks].
    Returns [stories, questions, texts, blocks].
    """
    is_choice = jnp.arange(matches.shape[2])[:, None, None] > 0
    of_question = jnp.broadcast_to(matches[:, :, :1], matches.shape)
    of_choice = is_choice * matches  # Zero for the question itself.
    terms = jnp.stack([of_question, of_choice], axis=3) * focus[..., None]
    return jnp.sum(terms, axis=(3, 4))


def passage_fit(focus: Focus, matches: Matches, mask: StoryMask) -> Fit:
    """Measure how strongly each text is drawn to its own passages, and how well it matches its question's.

        p(text, b)   = softmax_b(4 · pull(text, b)), over the blocks that have a word in `mask`
        fit(text)[0] = Σ_b p(text, b) · pull(text, b) / 2
        fit(text)[1] = Σ_b p(question, b) · match(text, the shorter reach, b)

    Takes the focus [2, passage lengths], the matches [stories, questions, texts, passage lengths, blocks] and the
    mask [stories, words]. Returns [stories, questions, texts, 2].
    """
    pulls = pull(focus, matches)
    logits = FOCUS_SCALE * pulls
    has_words = by_block(mask, False).any(-1)
    p = masked_softmax(logits, has_words[:, None, None])
    at_its_own = (p * pulls).sum(-1) / _PULL_TERMS
    at_the_questions = (p[:, :, :1] * matches[:, :, :, 0]).sum(-1)
    return jnp.stack([at_its_own, at_the_questions], axis=-1)


def sentence_means(story: Float[Array, "stories words width"], batch: Batch) -> Float[Array, "stories words width"]:
    """Replace the vector of each word of the story with the mean vector of its sentence.

        S_t ← the mean of S_u over the words u of t's sentence

    This serves `attention="sentence"`, whose mask then allows only each sentence's last word. The story is
    [stories, words, width], before and after.
    """

    def of_one_story(words: Array, ends: Array, mask: Array) -> Array:
        sentence_of_word = jnp.cumsum(ends) - ends
        sums = jax.ops.segment_sum(words * mask[:, None], sentence_of_word, words.shape[0])
        counts = jax.ops.segment_sum(mask.astype(jnp.int32), sentence_of_word, words.shape[0])
        means = sums / jnp.maximum(counts, 1)[:, None]
        return means[sentence_of_word]

    return jax.vmap(of_one_story)(story, jnp.asarray(batch.sentence_ends), jnp.asarray(batch.story_mask))


def unit(x: Float[Array, "*batch width"]) -> Float[Array, "*batch width"]:
    """Scale each vector of `x` [..., width] to length 1, as x / ‖x‖. A zero vector stays zero."""
    return x * inverse_norm(x)[..., None]


def by_block(x: Shaped[AnyArray, "*batch words"], filler: float | bool) -> Shaped[Array, "*batch blocks block"]:
    """Cut `x` [..., words] into blocks [..., blocks, 8], and pad the last block with `filler`."""
    blocks = (x.shape[-1] + BLOCK - 1) // BLOCK
    padding = [(0, 0, 0)] * (x.ndim - 1) + [(0, blocks * BLOCK - x.shape[-1], 0)]
    return jax.lax.pad(x, jnp.array(filler, x.dtype), padding).reshape(*x.shape[:-1], blocks, BLOCK)


def _by_word(x: Float[Array, "*batch blocks"], words: int) -> Float[Array, "*batch words"]:
    """Give each of the story's words the value of its block."""
    return jnp.repeat(x, BLOCK, axis=-1)[..., :words]


@jax.custom_jvp
def _numerators(
    scale: Float[Array, ""], cosines: Cosines, bias: Float[Array, "stories text_words blocks"], mask: StoryMask
) -> Float[Array, "stories text_words words"]:
    """Return the numerators of softmax_t(scale · cos(q_i, S_t) + bias(i, the block of t)), and 0 outside `mask`."""
    logits = jnp.where(mask[:, None], scale * cosines + _by_word(bias, cosines.shape[-1]), IMPOSSIBLE)
    return jnp.where(mask[:, None], jnp.exp(logits - logits.max(-1, keepdims=True)), 0)


@_numerators.defjvp
def _numerators_with_tangent(primals: tuple[Array, ...], tangents: tuple[Array, ...]) -> tuple[Array, Array]:
    """Return the numerators and their tangent. The largest logit counts as a constant, since a softmax cancels it.

    The backward pass needs the logits' gradient twice: for the bias, and later for the cosines. The barrier makes XLA
    compute it both times, which is cheaper than writing it out and reading it back.
    """
    scale, cosines, _, _ = primals
    d_scale, d_cosines, d_bias, _ = tangents
    numerators = _numerators(*primals)
    through_bias = numerators * _by_word(d_bias, cosines.shape[-1])
    through_cosines = jax.lax.optimization_barrier(numerators) * (d_scale * cosines + scale * d_cosines)
    return numerators, through_bias + through_cosines


def _best_nearby(best: Float[Array, "stories text_words blocks"]) -> Float[Array, "stories text_words passages"]:
    """Turn each word's best cosine in each block [stories, text words, blocks] into its best in each passage.

        best(i, k, b) = max(best(i, b - k), ..., best(i, b + k))

    Returns [stories, text words, passages], with the passages of one reach k after those of the other.
    """
    blocks = best.shape[-1]

    def within(reach: int) -> Array:
        padded = jnp.pad(best, ((0, 0), (0, 0), (reach, reach)), constant_values=NO_MATCH)
        shifted = (padded[..., shift : shift + blocks] for shift in range(2 * reach + 1))
        return reduce(_larger, shifted)

    return jnp.concatenate([within(reach) for reach in REACHES], axis=-1)


def _larger(x: Array, y: Array) -> Array:
    """Return max(x, y) element by element. Where the two are equal, `x` gets the whole gradient.

    Dividing the gradient between equals, as `jnp.max` does, is far slower.
    """
    return jnp.where(x >= y, x, y)


@jax.custom_jvp
def _largest(x: Float[Array, "*batch n"]) -> Float[Array, "*batch"]:
    """Return the maximum along a short last axis. Of equal values, the first gets the whole gradient."""
    return x.max(-1)


@_largest.defjvp
def _largest_with_tangent(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    """Return the maximum along the last axis, and the tangent of the first element that reaches it."""
    (x,) = primals
    (tangent,) = tangents
    first = jax.lax.argmax(x, x.ndim - 1, jnp.int8)  # It is kept for the backward pass, so it is made small.
    is_chosen = jnp.arange(x.shape[-1], dtype=jnp.int8) == first[..., None]
    return _largest(x), jnp.where(is_chosen, tangent, 0).sum(-1)
