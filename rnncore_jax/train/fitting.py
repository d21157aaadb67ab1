"""The steps of `fit` that do not depend on the model: settings, starting weights, the run folder and the result."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any, TypeVar

import jax
import numpy as np

from rnncore_jax.errors import InputError
from rnncore_jax.nn.weights import from_named, named, over_members
from rnncore_jax.text.features import Featurizer
from rnncore_jax.text.vocabulary import Vocabulary
from rnncore_jax.train.loop import Task, train
from rnncore_jax.train.model import Config, Model, pretrained_digest, with_encoder
from rnncore_jax.train.progress import Progress
from rnncore_jax.train.run import claim, digest
from rnncore_jax.train.step import member_keys

Fitted = TypeVar("Fitted", bound=Model[Any])


def starting_model(cls: type[Fitted], init_from: Fitted | str | os.PathLike[str] | None) -> Fitted | None:
    return cls.load(init_from) if isinstance(init_from, str | os.PathLike) else init_from


def continued(
    make: Callable[[dict[str, Any]], Config], start: Model[Config] | None, settings: dict[str, Any]
) -> Config:
    """The config that `make` builds from the settings, with the architecture and inputs of any starting model."""
    if start is None:
        return make(settings)
    fixed = start.config.group("model", "input", "data")
    fixed["fine_tune"] = settings.get("fine_tune", False) or fixed["fine_tune"]
    for name in sorted(set(settings) & set(fixed)):
        if settings[name] != fixed[name]:
            raise InputError(f"{name} comes from the model in init_from, which has {fixed[name]}; leave it out")
    config, count = make(settings | fixed), len(start.members)
    if config.members == 1 and "members" not in settings:
        return config.replace(members=count)
    if count not in (1, config.members):
        raise InputError(f"init_from has {count} members, which cannot start {config.members}")
    return config


def with_own_vectors(config: Config, vectors: Any) -> Config:
    """The config for data whose first item carries these vectors of the user's own, or None."""
    if vectors is None:
        return config
    if config.vectors or config.encoder or np.ndim(vectors) != 2:
        raise InputError("vectors of your own must be a matrix, and exclude the vectors and encoder settings")
    return config.replace(own_vectors=True, vector_size=np.shape(vectors)[1])


def featurize(
    words: Sequence[Sequence[str]], config: Config, start: Fitted | None
) -> tuple[Config, Featurizer, Fitted | None]:
    """The featurizer for a corpus, and the config and starting model that fit it."""
    if start is None:
        featurizer = Featurizer.build(words, config)
    else:
        start = start._with_words(start.featurizer.vocabulary.words + Vocabulary.of(words).words[1:])
        featurizer = start.featurizer
    width = config.vector_size if start or config.own_vectors else featurizer.width
    return config.replace(vocabulary_size=len(featurizer.vocabulary.words), vector_size=width), featurizer, start


def fit_model(
    cls: type[Fitted],
    config: Any,
    featurizer: Featurizer,
    start: Fitted | None,
    make_task: Callable[[], Task],
    data: Mapping[str, Iterable[Any]],
    out: str | os.PathLike[str] | None,
) -> Fitted:
    """Train in the folder `out`. `data` is what must not change between a run and its resumption."""
    folder = None if out is None else Path(out)
    if folder is None and (config.tensorboard or config.profile):
        raise InputError("tensorboard and profile need an out folder to write to")

    def model_of(best: Any, progress: Progress) -> Fitted:
        return cls(best, featurizer, tuple(progress.members))._subset(progress.usable)

    def export(best: Any, progress: Progress) -> None:
        assert folder is not None
        model_of(best, progress)._write(folder)

    with claim(folder, *_identity(cls, config, featurizer, start, data)) if folder else nullcontext():
        return model_of(*train(make_task(), _initial(cls, config, featurizer, start), config, folder, export))


def _identity(
    cls: type[Fitted], config: Any, featurizer: Featurizer, start: Fitted | None, data: Mapping[str, Iterable[Any]]
) -> tuple[dict[str, Any], dict[str, str]]:
    settings = {"model": cls.kind, **config.group("model", "input", "training"), "precision": config.precision}
    for free in ("epochs", "vectors", "encoder"):  # Files are known by their content, not their path.
        del settings[free]
    inputs = {name: digest(parts) for name, parts in data.items()}
    inputs["pretrained vectors"] = pretrained_digest(featurizer)
    inputs["starting weights"] = digest(map(np.asarray, jax.tree.leaves(start.params if start else None)))
    return settings, inputs


def _initial(cls: type[Fitted], config: Any, featurizer: Featurizer, start: Fitted | None) -> Any:
    """Fresh weights, then whatever the pretrained encoder and the starting model have in their place."""
    params = jax.jit(lambda: over_members(lambda key: cls.init(key, config), member_keys(config)))()
    given = named(start.params) if start else {}
    if config.train_encoder:
        drawn, params = named(params), with_encoder(params, featurizer)
        given = {name: x[None] for name, x in named(params).items() if name not in drawn} | given
    copies = {name: np.broadcast_to(x, (config.members, *x.shape[1:])) for name, x in given.items()}
    return from_named(params, named(params) | copies)
