"""The embedding and the bidirectional GRU of both twins."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from experiments.twins.config import Config
from experiments.twins.paper_gru import PaperGRU

Arrays = Mapping[str, np.ndarray]  # A JAX batch, by field name.
Batch = dict[str, Tensor]


def tensors(arrays: Arrays, device: str) -> Batch:
    """Lengths stay on the host, where packing wants them."""
    batch = {name: torch.tensor(array) for name, array in arrays.items()}
    batch = {name: x.long() if x.dtype == torch.int32 else x for name, x in batch.items()}
    return {name: x if name.endswith("lengths") else x.to(device) for name, x in batch.items()}


def trimmed_tokens(arrays: Arrays, *indices: np.ndarray) -> dict[str, np.ndarray]:
    used = 1 + max(index.max() for index in indices)
    return {"ids": arrays["tokens.ids"][:used], "vectors": arrays["tokens.vectors"][:used]}


def make_table(config: Config) -> nn.Embedding | None:
    rows = config["vocabulary_size"] + config["hashes"]
    return nn.Embedding(rows, config["learned_size"]) if config["learned_size"] else None


def embed(table: nn.Embedding | None, batch: Batch, config: Config, training: bool) -> Tensor:
    """A row per distinct token, as on the JAX side."""
    rows, ids = batch["vectors"], batch["ids"]
    if table is not None:
        if training and config["word_dropout"]:
            ids = ids.clone()
            ids[:, 0] *= torch.rand(len(ids), device=ids.device) >= config["word_dropout"]
        rows = torch.cat([rows, table(ids).sum(1)], -1)
    return functional.dropout(rows, config["dropout"], training)


def make_bigru(config: Config, packed: bool) -> "BiGRU | PaperGRU":
    if config["reset"] == "after":
        return BiGRU(config, packed)
    return PaperGRU(config["input_size"], config["hidden"], config["layers"], True, config["dropout"])


class BiGRU(nn.GRU):
    """`nn.GRU` on ragged, time-major input, in either of the two ways that are exact under padding.

    Packed input skips the padding. Padded input has the faster kernels, but the backward direction then has to
    be a forward GRU over each row reversed in place.
    """

    def __init__(self, config: Config, packed: bool) -> None:
        layers, hidden = config["layers"], config["hidden"]
        super().__init__(
            config["input_size"], hidden, layers, dropout=config["dropout"] * (layers > 1), bidirectional=True
        )
        self.packed = packed
        self._one_way: list[nn.GRU] = []

    def _directions(self) -> list[nn.GRU]:
        """One-way GRUs that share this module's parameters."""
        if not self._one_way:
            for weights in self.all_weights:
                gru = nn.GRU(weights[0].shape[1], self.hidden_size)
                gru.weight_ih_l0, gru.weight_hh_l0, gru.bias_ih_l0, gru.bias_hh_l0 = weights
                gru.flatten_parameters()
                self._one_way.append(gru)
        return self._one_way

    def encode(self, x: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """The top layer's states [time, batch, 2H], and each layer's [last forward || first backward]."""
        if bool((lengths == len(x)).all()):
            states, finals = self(x)
        elif self.packed:
            packed, finals = self(pack_padded_sequence(x, lengths, enforce_sorted=False))
            states = pad_packed_sequence(packed)[0]
        else:
            states, finals = self._padded(x, lengths.to(x.device))
        return states, torch.cat([finals[0::2], finals[1::2]], -1)

    def _padded(self, x: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        time, row = torch.arange(len(x), device=x.device)[:, None], torch.arange(len(lengths), device=x.device)
        mirror = (torch.where(time < lengths, lengths - 1 - time, time) * len(row) + row).flatten()

        def reverse(y: Tensor) -> Tensor:
            return y.flatten(0, 1).index_select(0, mirror).view_as(y)

        finals, directions = [], self._directions()
        for layer in range(self.num_layers):
            x = functional.dropout(x, self.dropout, self.training and layer > 0)
            ahead, back = directions[2 * layer](x)[0], directions[2 * layer + 1](reverse(x))[0]
            finals += [ahead[lengths - 1, row], back[lengths - 1, row]]
            x = torch.cat([ahead, reverse(back)], -1)
        return x, torch.stack(finals)
