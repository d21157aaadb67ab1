"""What a Segmenter and a Reader share: an ensemble of one or more members that can be saved, split and stacked."""

import dataclasses
import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Generic, Self, TypeVar

import jax
import numpy as np

from rnncore_jax.config import SWEEPS, Settings
from rnncore_jax.errors import InputError
from rnncore_jax.nn.gru import split_gates
from rnncore_jax.nn.weights import from_named, named, select
from rnncore_jax.text.encoder import Encoder
from rnncore_jax.text.features import Featurizer
from rnncore_jax.text.vocabulary import Vocabulary
from rnncore_jax.train.folder import Contents, read_folder, write_folder
from rnncore_jax.train.progress import Member
from rnncore_jax.train.run import digest
from rnncore_jax.train.storage import visible_files

Config = TypeVar("Config", bound=Settings)


@dataclass(frozen=True, eq=False, repr=False)
class Model(Generic[Config]):
    """`params` always has a leading member axis. `members` tells how each was trained, and its dev score."""

    params: Any
    featurizer: Featurizer
    members: tuple[Member, ...]

    kind: ClassVar[str]
    config_type: ClassVar[type[Any]]
    init: ClassVar[Callable[..., Any]]

    def __repr__(self) -> str:
        size = sum(leaf[0].size for leaf in jax.tree.leaves(self.params))
        return f"{type(self).__name__}(members={len(self.members)}, weights_per_member={size:,})"

    @property
    def config(self) -> Config:
        return self.params.config

    @cached_property
    def _on_device(self) -> Any:
        return jax.device_put(split_gates(self.params))

    @classmethod
    def of(cls, params: Any, featurizer: Featurizer, members: Iterable[Member]) -> Self:
        """A model whose config agrees with its members."""
        members = tuple(members)
        rates = {name: [getattr(member, name) for member in members] for name in SWEEPS}
        swept = {name: values if len(set(values)) > 1 else values[0] for name, values in rates.items()}
        config = params.config.replace(members=len(members), seed=members[0].seed, **swept)
        return cls(params.replace(config=config), featurizer, members)

    @classmethod
    def load(cls, folder: str | os.PathLike[str]) -> Self:
        """Open a model folder. No code in it is run."""
        kind, settings, weights, featurizer, members = read_folder(Path(folder))
        if kind != cls.kind:
            raise InputError(f"{folder}: holds a model of kind {kind!r}, not {cls.kind!r}")
        try:
            config = cls.config_type().replace(**settings)
        except InputError as error:
            raise InputError(f"{folder}: {error}") from error
        like = jax.eval_shape(lambda: with_encoder(cls.init(jax.random.key(0), config), featurizer))
        expected = {name: (len(members), *leaf.shape) for name, leaf in named(like).items()}
        found = {name: array.shape for name, array in weights.items()}
        if found != expected or len(featurizer.vocabulary.words) != config.vocabulary_size:
            raise InputError(f"{folder}: the weights do not match model.json")
        return cls.of(from_named(like, weights), featurizer, members)

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write a folder that stands alone. It must be new or empty."""
        if files := visible_files(Path(folder)):
            raise InputError(f"{folder}: already holds {files[0]}; choose a new or empty folder")
        self._write(Path(folder))

    def _write(self, folder: Path) -> None:
        config = dataclasses.asdict(self.config)
        config["vectors"] = self.config.vectors and Path(self.config.vectors).name
        write_folder(folder, Contents(self.kind, config, named(self.params), self.featurizer, self.members))

    def evaluate(self, examples: Iterable[Any]) -> dict[str, Any]:
        raise NotImplementedError

    def member(self, index: int) -> Self:
        """One member as a model of its own."""
        return self._subset([index])

    def _subset(self, indices: list[int]) -> Self:
        if wrong := [index for index in indices if not 0 <= index < len(self.members)]:
            raise InputError(f"no member {wrong[0]}: the model has members 0 to {len(self.members) - 1}")
        return self.of(select(self.params, indices), self.featurizer, [self.members[index] for index in indices])

    @classmethod
    def stack(cls, models: Iterable[Self]) -> Self:
        """One ensemble of separately trained models with the same architecture and pretrained vectors."""
        models = list(models)
        if not models or not all(isinstance(model, cls) for model in models):
            raise InputError(f"stack takes one or more {cls.__name__} models")
        words = [word for model in models for word in model.featurizer.vocabulary.words]
        models = [model._with_words(words) for model in models]
        expected = models[0]._architecture()
        for position, model in enumerate(models[1:], 1):
            for name, value in model._architecture().items():
                if value != expected[name]:
                    raise InputError(f"cannot stack: model {position} has {name} {value}, but model 0 {expected[name]}")
        trees = [model.params.replace(config=models[0].config) for model in models]
        params = jax.tree.map(lambda *leaves: np.concatenate(leaves), *trees)
        return cls.of(params, models[0].featurizer, [member for model in models for member in model.members])

    def _architecture(self) -> dict[str, Any]:
        names = {"vectors": bool(self.config.vectors), "encoder": bool(self.config.encoder)}
        return (
            self.config.group("model", "input", "data")
            | names
            | {"pretrained vectors": pretrained_digest(self.featurizer)}
        )

    def _with_words(self, words: Iterable[str]) -> Self:
        """The same function over another vocabulary, in which a new word starts as the word it was read as."""
        old, vocabulary = self.featurizer.vocabulary, Vocabulary(tuple(dict.fromkeys(words)))
        rows = np.array([old.find(word) for word in vocabulary.words])
        table, offsets = self.params.embedding.table, self.params.embedding.offsets
        embedding = self.params.embedding.replace(
            table=None if table is None else np.concatenate([table[:, rows], table[:, len(old.words) :]], axis=1),
            offsets=None if offsets is None else offsets[:, rows] * (rows != 0)[:, None],
        )
        params = self.params.replace(embedding=embedding, config=self.config.replace(vocabulary_size=len(rows)))
        return type(self)(params, Featurizer(vocabulary, self.featurizer.source), self.members)


def pretrained_digest(featurizer: Featurizer) -> str:
    source = featurizer.source
    if isinstance(source, Encoder):
        return source.fingerprint[:16]
    return "none" if source is None else digest([source.vocabulary.words, source.table])


def with_encoder(params: Any, featurizer: Featurizer) -> Any:
    """Put the pretrained encoder among one member's weights, if it is to be fine-tuned."""
    if params.config.train_encoder and isinstance(featurizer.source, Encoder):
        return params.replace(embedding=params.embedding.replace(encoder=featurizer.source.bert))
    return params
