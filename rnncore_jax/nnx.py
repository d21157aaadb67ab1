"""Flax NNX modules. Only modules named `nnx` import it, since that fails with some versions of Flax and JAX."""

from typing import Generic, Self, TypeVar

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array

from rnncore_jax.nn.arrays import AnyArray, Key
from rnncore_jax.nn.bigru import Layers
from rnncore_jax.nn.layer import Lengths, init_gru, run_gru
from rnncore_jax.nn.trees import named

__all__ = ["GRU"]

Weights = TypeVar("Weights")


class TreeModule(nnx.Module, Generic[Weights]):
    """A tree of weights, each as an `nnx.Param`. With `rngs`, dropout is on until `eval()` is called."""

    def __init__(self, weights: Weights, rngs: nnx.Rngs | None = None) -> None:
        self.structure = jax.tree.structure(weights)
        self.leaves = nnx.List(
            (nnx.Variable if name.startswith("rates.") else nnx.Param)(jnp.asarray(leaf))
            for name, leaf in named(weights).items()
        )
        self.dropout_keys = nnx.data(None if rngs is None else rngs["dropout"].fork())
        self.deterministic = False

    @property
    def weights(self) -> Weights:
        """The current weights, as the tree that the pure functions take."""
        return jax.tree.unflatten(self.structure, [leaf[...] for leaf in self.leaves])

    def next_key(self) -> Key | None:
        return None if self.deterministic or self.dropout_keys is None else self.dropout_keys()


class GRU(TreeModule[Layers]):
    """`run_gru` as a module, with the arguments of `torch.nn.GRU(batch_first=True)`."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        *,
        bias: bool = True,
        dropout: float = 0.0,
        bidirectional: bool = False,
        rngs: nnx.Rngs,
    ) -> None:
        weights = init_gru(rngs.params(), input_size, hidden_size, num_layers, bias=bias, bidirectional=bidirectional)
        super().__init__(weights, rngs if dropout else None)
        self.dropout = dropout

    @classmethod
    def of(cls, weights: Layers) -> Self:
        """A module without dropout around weights from `gru_from_torch` or `init_gru`."""
        module = cls(1, 1, rngs=nnx.Rngs(0))
        TreeModule.__init__(module, weights)
        return module

    def __call__(self, x: AnyArray, lengths: Lengths | None = None, h0: AnyArray | None = None) -> tuple[Array, Array]:
        return run_gru(self.weights, x, lengths, h0, dropout=self.dropout, key=self.next_key())
