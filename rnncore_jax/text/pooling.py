"""From the states of a sentence's pieces to one vector, as a sentence-transformers model says it is done."""

import dataclasses
import json
from collections.abc import Callable, Mapping, Sequence
from typing import Self, cast

import numpy as np
from flax import struct
from jaxtyping import Float

from rnncore_jax.errors import InputError
from rnncore_jax.nn.bert import Affine
from rnncore_jax.text.hub import Repository
from rnncore_jax.text.pretrained import tensors

# Each takes the states, and the first piece that is pooled. Several modes are joined in this order.
_MODES: dict[str, Callable[[np.ndarray, int], np.ndarray]] = {
    "cls": lambda states, first: states[first],
    "max": lambda states, first: states[first:].max(0),
    "mean": lambda states, first: states[first:].mean(0),
    "mean_sqrt_len_tokens": lambda states, first: states[first:].sum(0) / (len(states) - first) ** 0.5,
    "weightedmean": lambda states, first: np.average(states[first:], 0, np.arange(first, len(states)) + 1),
    "lasttoken": lambda states, first: states[-1],
}
_SWITCHES = ("cls_token", "max_tokens", "mean_tokens", "mean_sqrt_len_tokens", "weightedmean_tokens", "lasttoken")
_ACTIVATIONS: dict[str, Callable[[np.ndarray], np.ndarray]] = {"Tanh": np.tanh, "Identity": np.asarray}


class Pooling(struct.PyTreeNode):
    """The defaults are for an encoder that says nothing of it."""

    dense: tuple[Affine, ...] = ()
    activations: tuple[str, ...] = struct.field(pytree_node=False, default=())  # One after each dense layer.
    modes: tuple[str, ...] = struct.field(pytree_node=False, default=("mean",))
    normalize: bool = struct.field(pytree_node=False, default=False)
    max_length: int = struct.field(pytree_node=False, default=256)  # In pieces, with the two marks around them.
    prefix: str = struct.field(pytree_node=False, default="")
    pools_prefix: bool = struct.field(pytree_node=False, default=True)
    lower_case: bool = struct.field(pytree_node=False, default=False)

    @classmethod
    def read(cls, repository: Repository) -> Self:
        if (path := repository.find("modules.json")) is None:
            return cls()
        modules = [(one["type"].rpartition(".")[2], one["path"]) for one in json.loads(path.read_bytes())]
        kinds, dense = [kind for kind, _ in modules], [folder for kind, folder in modules if kind == "Dense"]
        normalize = kinds[-1:] == ["Normalize"]
        if kinds != ["Transformer", "Pooling", *["Dense"] * len(dense), *["Normalize"] * normalize]:
            supported = "a Transformer, a Pooling, any Dense layers and a Normalize"
            raise InputError(f"{repository.name}: its modules are {', '.join(kinds)}; we read {supported}")
        pooling = repository.settings(f"{modules[1][1]}/config.json")
        reading = repository.settings("sentence_bert_config.json")
        return cls(
            activations=tuple(_activation(repository, folder) for folder in dense),
            dense=tuple(_dense(repository, folder) for folder in dense),
            modes=_modes(repository, pooling),
            normalize=normalize,
            max_length=cast(int, reading.get("max_seq_length") or _tokenizer_limit(repository)),
            prefix=_default_prefix(repository.settings("config_sentence_transformers.json")),
            pools_prefix=bool(pooling.get("include_prompt", True)),
            lower_case=bool(reading.get("do_lower_case")),
        )

    def changes(self) -> dict[str, object]:
        """How it differs from the defaults, as JSON. The dense layers' weights are its leaves."""
        fields = [field for field in dataclasses.fields(self) if field.name != "dense"]
        return {one.name: getattr(self, one.name) for one in fields if getattr(self, one.name) != one.default}

    def width(self, state_width: int) -> int:
        return len(self.dense[-1].bias) if self.dense else len(self.modes) * state_width

    def __call__(self, states: Float[np.ndarray, "pieces width"], prefix_pieces: int) -> Float[np.ndarray, "pooled"]:
        first = 0 if self.pools_prefix or not self.prefix else min(1 + prefix_pieces, len(states) - 1)
        vector = np.concatenate([_MODES[mode](states, first) for mode in self.modes])
        for layer, activation in zip(self.dense, self.activations):
            vector = _ACTIVATIONS[activation](vector @ layer.weight + layer.bias)
        return (vector / max(float(np.linalg.norm(vector)), 1e-12) if self.normalize else vector).astype(np.float32)


def _modes(repository: Repository, settings: Mapping[str, object]) -> tuple[str, ...]:
    """Older files have a switch for each."""
    switched_on = [mode for mode, switch in zip(_MODES, _SWITCHES) if settings.get(f"pooling_mode_{switch}")]
    named = settings.get("pooling_mode") or switched_on
    modes = (named,) if isinstance(named, str) else tuple(cast(Sequence[str], named))
    if not modes or not set(modes) <= _MODES.keys():
        raise InputError(
            f"{repository.name}: its pooling is {', '.join(modes) or 'not given'}; we know {', '.join(_MODES)}"
        )
    return modes


def _tokenizer_limit(repository: Repository) -> object:
    """The encoder's positions bound it too."""
    return repository.settings("tokenizer_config.json").get("model_max_length", 2**31)


def _default_prefix(settings: Mapping[str, object]) -> str:
    name = settings.get("default_prompt_name")
    return "" if name is None else cast(Mapping[object, str], settings["prompts"])[name]


def _activation(repository: Repository, folder: str) -> str:
    name = str(repository.settings(f"{folder}/config.json").get("activation_function", "Tanh")).rpartition(".")[2]
    if name not in _ACTIVATIONS:
        raise InputError(f"{repository.name}: {folder} ends in {name}; we know {' and '.join(_ACTIVATIONS)}")
    return name


def _dense(repository: Repository, folder: str) -> Affine:
    has_bias = repository.settings(f"{folder}/config.json").get("bias", True)
    with tensors(repository, [f"{folder}/model.safetensors"]) as tensor:
        weight = np.ascontiguousarray(tensor("linear.weight").T)
        return Affine(weight, tensor("linear.bias") if has_bias else np.zeros(weight.shape[1], np.float32))
