"""The settings that both models have. Each one is a keyword of `fit` and a flag of `train`."""

import dataclasses
import math
import types
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any, Literal, Self, get_args, get_origin

import numpy as np

from rnncore_jax.errors import InputError

PerMember = float | tuple[float, ...]
SWEEPS = ("learning_rate", "l2", "dropout")


def setting(default: Any, group: str, help: str, least: float = 0, below: float = 2**31) -> Any:
    """A field, its place in `--help`, and the range of its numbers. Fields of group "data" are set by `fit`."""
    return dataclasses.field(default=default, metadata={"group": group, "help": help, "range": (least, below)})


@dataclass(frozen=True, kw_only=True)
class Settings:
    hidden: int = setting(64, "model", "state size of each GRU direction", 1, 2**14)
    layers: int = setting(1, "model", "stacked GRU layers", 1, 65)
    reset: Literal["before", "after"] = setting("after", "model", "reset gate and recurrent product")

    embedding_size: int = setting(64, "input", "width of the learned embeddings", 1, 2**14)
    hashes: int = setting(4096, "input", "rows for hashed affixes and shapes; 0 for none", 0, 2**24)
    vectors: str | None = setting(None, "input", "GloVe, word2vec text or fastText file")
    encoder: str | None = setting(None, "input", "BERT-family model: hub name or folder")
    encoder_layers: int = setting(0, "input", "run only its lowest N layers; 0 for all")
    fine_tune: bool = setting(False, "input", "train the vectors or the encoder too")

    epochs: int = setting(30, "training", "most passes over the data", 1)
    patience: int = setting(5, "training", "epochs without a better dev score", 1)
    batch_size: int = setting(64, "training", "sequences or stories a step", 1)
    buckets: int = setting(1, "training", "length buckets, each compiled once", 1)
    learning_rate: PerMember = setting(6e-3, "training", "Adam's; one value, or one per member", 1e-12, math.inf)
    encoder_learning_rate: float = setting(3e-5, "training", "for a fine-tuned encoder", 0, math.inf)
    l2: PerMember = setting(0.0, "training", "L2 strength; one, or one per member", 0, math.inf)
    dropout: PerMember = setting(0.4, "training", "one rate, or one per member", 0, 1)
    word_dropout: float = setting(0.3, "training", "share of words shown as unknown", 0, 1)
    clip: float = setting(5.0, "training", "largest gradient norm", 1e-12, math.inf)
    average: float = setting(0.99, "training", "decay of the weight average; 0 for none", 0, 1)
    members: int = setting(1, "training", "models trained in one step", 1, 2**12)
    seed: int = setting(0, "training", "member i uses seed + i", 0, 2**31 - 2**12)
    data_seed: int = setting(0, "training", "seed of the batch order")

    precision: Literal["float32", "bfloat16"] = setting("float32", "speed", "of the computation")
    recurrence: Literal["auto", "split", "fused", "plain"] = setting("auto", "speed", "layout of the scan")
    unroll: int = setting(4, "speed", "steps per iteration of the fused layout", 1, 257)

    checkpoint_seconds: float = setting(30.0, "output", "least time between checkpoints", 0, math.inf)
    tensorboard: bool = setting(False, "output", "write TensorBoard logs to OUT/tensorboard")
    profile: bool = setting(False, "output", "write a JAX trace to OUT/profile")
    quiet: bool = setting(False, "output", "show no progress")

    vocabulary_size: int = setting(1, "data", "words, the unknown one included", 1)
    vector_size: int = setting(0, "data", "width of the frozen vectors")
    own_vectors: bool = setting(False, "data", "whether the user supplies them")
    split_hyphens: bool = setting(False, "data", "whether the corpus writes hyphens as tokens")

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            object.__setattr__(self, field.name, _checked(field, getattr(self, field.name)))
        if self.vectors and self.encoder:
            raise InputError("give vectors or encoder, not both")
        if self.fine_tune and not (self.vectors or self.encoder):
            raise InputError("fine_tune needs vectors or an encoder to tune")
        for name in SWEEPS:
            values = getattr(self, name)
            if isinstance(values, tuple) and self.members == 1:
                object.__setattr__(self, "members", len(values))
            if isinstance(values, tuple) and len(values) != self.members:
                raise InputError(f"{name} has {len(values)} values for {self.members} members")

    def replace(self, **changes: Any) -> Self:
        """A copy with some settings changed."""
        known = [field.name for field in dataclasses.fields(self)]
        if unknown := sorted(set(changes) - set(known)):
            raise InputError(f"unknown setting {unknown[0]!r}; the settings are {', '.join(known)}")
        return dataclasses.replace(self, **changes)

    def group(self, *names: str) -> dict[str, Any]:
        """The settings that `--help` lists under these headings."""
        return {f.name: getattr(self, f.name) for f in dataclasses.fields(self) if f.metadata["group"] in names}

    def rate(self, name: str, member: int = 0) -> float:
        """One member's value of a setting that can be swept."""
        value = getattr(self, name)
        return value[member] if isinstance(value, tuple) else value

    @property
    def learned_size(self) -> int:
        """Beside pretrained vectors, a learned embedding is there only for the hashed features."""
        return self.embedding_size if self.hashes or not self.vector_size else 0

    @property
    def input_size(self) -> int:
        return self.vector_size + self.learned_size

    @property
    def train_vectors(self) -> bool:
        return self.fine_tune and self.vectors is not None

    @property
    def train_encoder(self) -> bool:
        return self.fine_tune and self.encoder is not None


def inherited(name: str, default: Any) -> Any:
    """One of the shared settings with another default."""
    return dataclasses.field(default=default, metadata=Settings.__dataclass_fields__[name].metadata)


def preset_named(presets: Mapping[str, dict[str, Any]], name: str) -> dict[str, Any]:
    if name not in presets:
        raise InputError(f"unknown preset {name!r}; choose from {', '.join(presets)}")
    return presets[name]


def _checked(field: dataclasses.Field[Any], value: Any) -> Any:
    """The value in its one hashable spelling, or an error that names the setting."""
    kind = field.type
    value = value.tolist() if isinstance(value, np.generic | np.ndarray) else value
    if kind == PerMember and isinstance(value, list | tuple) and value:
        values = tuple(_number(field, one, float) for one in value)
        return values if len(values) > 1 else values[0]
    if kind in (int, float, PerMember):
        return _number(field, value, int if kind is int else float)
    if get_origin(kind) is Literal:
        if value not in get_args(kind):
            raise InputError(f"{field.name} must be one of {', '.join(get_args(kind))}, not {value!r}")
        return value
    value = str(value) if isinstance(value, PurePath) else value
    if isinstance(kind, type | types.UnionType) and not isinstance(value, kind):
        raise InputError(f"{field.name} must be {'true or false' if kind is bool else 'a name or path'}, not {value!r}")
    return value


def _number(field: dataclasses.Field[Any], value: Any, kind: type) -> Any:
    least, below = field.metadata["range"]
    if isinstance(value, bool) or not isinstance(value, int | kind):
        raise InputError(f"{field.name} must be {'a whole number' if kind is int else 'a number'}, not {value!r}")
    if not least <= value < below:
        bound = f"below {below}" if value >= below else f"at least {least}"
        raise InputError(f"{field.name} must be {bound}, not {value}")
    return kind(value)
