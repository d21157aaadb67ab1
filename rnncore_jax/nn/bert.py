"""This module computes the BERT encoder, whose architecture RoBERTa, XLM-R, DistilBERT and MPNet share."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, Bool, Float, Int

from rnncore_jax.nn.arrays import AnyArray
from rnncore_jax.nn.masking import masked_softmax
from rnncore_jax.nn.precision import precise_products
from rnncore_jax.nn.randomness import NO_DROPOUT, Dropout

_DROPOUT_RATE = 0.1  # As in pretraining.
# MPNet sorts the distance from a query to a key into buckets, and has a bias for each.
_BUCKETS_A_SIDE = 16
_EXACT_DISTANCES = 8  # Each distance below this has a bucket of its own.
_BUCKETS_A_DOUBLING = 2  # Of the longer distances.


class Affine(NamedTuple):
    """An `Affine` holds a linear layer, whose weight is [inputs, outputs], or the scale and shift of a layer norm."""

    weight: AnyArray
    bias: AnyArray


class Layer(NamedTuple):
    """A `Layer` holds the weights of one transformer layer: self-attention, and then a feed-forward network."""

    query: Affine
    key: Affine
    value: Affine
    attended: Affine  # The projection of the attention's output.
    attended_norm: Affine
    expand: Affine
    contract: Affine
    output_norm: Affine


class Bert(struct.PyTreeNode):
    """A `Bert` holds all of an encoder's weights but the table of word pieces, which stays frozen on the host."""

    positions: Float[AnyArray, "positions width"]  # From the first position in use, with token type 0 added.
    norm: Affine
    layers: Layer  # Stacked on the first axis of every weight.
    heads: int = struct.field(pytree_node=False)
    epsilon: float = struct.field(pytree_node=False)  # Of the layer norms.
    relative: Float[AnyArray, "buckets heads"] | None = None  # MPNet's bias on attention, which all layers share.


def word_vectors(
    bert: Bert,
    pieces: Float[AnyArray, "batch time width"],
    mask: Bool[AnyArray, "batch time"],
    dropout: Dropout = NO_DROPOUT,
) -> Float[Array, "batch time width"]:
    """Encode word pieces, and return the mean of the upper half of the layers [batch, time, width].

    That mean carries more syntax than the last layer alone.
    """
    upper_half = (len(bert.layers.query.bias) + 1) // 2
    return encode(bert, pieces, mask, upper_half, dropout)


def encode(
    bert: Bert,
    pieces: Float[AnyArray, "batch time width"],
    mask: Bool[AnyArray, "batch time"],
    average: int = 1,
    dropout: Dropout = NO_DROPOUT,
) -> Float[Array, "batch time width"]:
    """Encode the word pieces' vectors, and return the mean of the last `average` layers' outputs."""
    _, total = _run_layers(bert, pieces, mask, range(average), dropout)
    return total / average


def last_and_middle(
    bert: Bert, pieces: Float[AnyArray, "batch time width"], mask: Bool[AnyArray, "batch time"]
) -> Float[Array, "batch time 2 width"]:
    """Encode word pieces, and return the outputs of the last layer and of the middle one, such as the third of six."""
    above_the_middle = len(bert.layers.query.bias) // 2
    outputs = _run_layers(bert, pieces, mask, range(above_the_middle, above_the_middle + 1), NO_DROPOUT)
    return jnp.stack(outputs, axis=2)


@precise_products()
def _run_layers(
    bert: Bert,
    pieces: Float[AnyArray, "batch time width"],
    mask: Bool[AnyArray, "batch time"],
    summed: range,
    dropout: Dropout,
) -> tuple[Float[Array, "batch time width"], Float[Array, "batch time width"]]:
    """Return the last layer's output, and the sum of the outputs of the layers `summed`, counted from 0 at the top.

    The first layer reads x = norm(pieces + positions), which stays [batch, time, width]. Each layer computes

        context = softmax(q kᵀ / sqrt(width of a head) + relative bias) v,  for each head
        x ← norm(x + attended(context))
        x ← norm(x + contract(GELU(expand(x))))
    """

    def linear(layer: Affine, x: Array) -> Array:
        return _product(x, layer.weight) + layer.bias

    def norm(layer: Affine, x: Array) -> Array:
        standardized = jax.nn.standardize(x, variance=x.var(-1, keepdims=True), epsilon=bert.epsilon)
        return standardized * layer.weight + layer.bias

    def attend(layer: Layer, x: Array) -> Array:
        """Return each piece's context from multi-head self-attention, with the heads side by side."""
        q, k, v = (linear(part, x).reshape(*mask.shape, bert.heads, -1) for part in layer[:3])
        scores = jnp.einsum("bqhd,bkhd->bhqk", q, k) * q.shape[-1] ** -0.5
        if relative_bias is not None:
            scores = scores + relative_bias
        attention = masked_softmax(scores, mask[:, None, None])
        return jnp.einsum("bhqk,bkhd->bqhd", attention.astype(x.dtype), v).reshape(x.shape)

    def apply_layer(carry: tuple[Array, Array], scanned: tuple[Layer, Array]) -> tuple[tuple[Array, Array], None]:
        """Apply one layer to x, and add its output to the total if it is among those that are summed."""
        x, total = carry
        layer, layers_above = scanned
        key = None if dropout.key is None else jax.random.fold_in(dropout.key, layers_above)
        drop = dropout._replace(key=key, rate=_DROPOUT_RATE)
        context = attend(layer, x)
        x = norm(layer.attended_norm, x + drop(linear(layer.attended, context), "attended"))
        inner = jax.nn.gelu(linear(layer.expand, x), approximate=False)
        x = norm(layer.output_norm, x + drop(linear(layer.contract, inner), "contracted"))
        is_summed = (summed.start <= layers_above) & (layers_above < summed.stop)
        return (x, jnp.where(is_summed, total + x, total)), None

    time = mask.shape[1]
    relative_bias = None if bert.relative is None else jnp.asarray(bert.relative).T[:, _distance_buckets(time)]
    x = norm(bert.norm, jnp.asarray(pieces) + bert.positions[:time])
    layers_above = jnp.arange(len(bert.layers.query.bias), dtype=jnp.uint32)[::-1]
    last_and_total, _ = jax.lax.scan(apply_layer, (x, jnp.zeros_like(x)), (bert.layers, layers_above))
    return last_and_total


def _product(x: Array, weight: AnyArray) -> Array:
    """Return x @ weight, with both rounded to bfloat16 if that is JAX's matmul precision.

    XLA ignores that precision on a CPU, though a CPU with bfloat16 instructions is twice as fast with them.
    """
    if jax.config.values["jax_default_matmul_precision"] != "bfloat16":
        return x @ weight
    return jnp.matmul(x.astype(jnp.bfloat16), weight.astype(jnp.bfloat16), preferred_element_type=x.dtype)


def _distance_buckets(time: int) -> Int[np.ndarray, "queries keys"]:
    """Return MPNet's bucket for the distance from each query to each key. Keys ahead of a query take the upper half."""
    ahead = np.arange(time) - np.arange(time)[:, None]
    distance = np.abs(ahead)
    doublings = np.log2(np.maximum(distance, _EXACT_DISTANCES) / _EXACT_DISTANCES)
    far = np.minimum(_EXACT_DISTANCES + _BUCKETS_A_DOUBLING * doublings, _BUCKETS_A_SIDE - 1).astype(int)
    return np.where(ahead > 0, _BUCKETS_A_SIDE, 0) + np.where(distance < _EXACT_DISTANCES, distance, far)
