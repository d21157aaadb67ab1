"""Defines `Model`, the base class of `Segmenter` and `Reader`: an ensemble that can be saved, split and stacked.

Every model is an ensemble, even if it has only one member.
"""

import dataclasses
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, Generic, Never, Self, TypeVar, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax.stages import Lowered

from rnncore_jax.data.featurizer import Featurizer
from rnncore_jax.errors import InputError
from rnncore_jax.model.calibration import Calibration
from rnncore_jax.model.config import LOSS_RATES, ModelSettings, Settings
from rnncore_jax.model.extra import DrawExtra
from rnncore_jax.model.members import Member
from rnncore_jax.model.memory import check_weights_fit
from rnncore_jax.model.params import ModelParams
from rnncore_jax.model.parts import Part, as_signature, same_setting
from rnncore_jax.model.statistics import Scores
from rnncore_jax.model.weights import known_words, stack_weights, starting_weights, with_encoder
from rnncore_jax.nn.scan import Recurrence
from rnncore_jax.nn.shards import Sharded
from rnncore_jax.nn.trees import from_named, named, select
from rnncore_jax.pretrained.encoder import Encoder
from rnncore_jax.runtime.compiling import check_not_forked, compile_all
from rnncore_jax.store.files import Folder, locate, visible_files
from rnncore_jax.store.folder import Contents, fetch, read_folder, write_folder

Config = TypeVar("Config", bound=Settings, covariant=True)
Params = TypeVar("Params", bound=ModelParams[ModelSettings], covariant=True)
Value = TypeVar("Value")


@dataclass(frozen=True, eq=False, repr=False)
class Model(Generic[Config, Params]):
    """Holds the weights of one or more members, with the featurizer that they share and a record of each.

    Attributes:
        params: The weights. Every leaf has a leading member axis, even in a model with one member.
        featurizer: The vocabulary, and any pretrained word vectors or encoder.
        members: For each member, its `seed`, `learning_rate`, `l2`, `dropout`, `swept` settings, kept `epoch`, dev
            `score` and `status`.
        ready_name: The name of the ready model, if this is one that comes with the package or some of its members.
        is_warm: Whether `warm_up` has been called.

    Example:
        >>> import segbot_jax as segbot
        >>> model = segbot.new(vector_size=3, hidden=4, members=2)
        >>> [member.seed for member in model.members]
        [0, 1]
        >>> model.params.v.shape
        (2, 4)
    """

    params: Params
    featurizer: Featurizer
    members: tuple[Member, ...]
    ready_name: str | None = None
    is_warm: bool = dataclasses.field(default=False, init=False)

    # Each subclass sets these three.
    kind: ClassVar[str]  # "segbot" or "amrnn", as a model folder records it.
    config_type: ClassVar[type[Settings]]
    init: ClassVar[Callable[..., ModelParams[ModelSettings]]]  # Draws one member's params from a key and a config.

    def __repr__(self) -> str:
        return f"{type(self).__name__}(members={len(self.members)}, weights_per_member={self.weight_count:,})"

    # The public methods, which docs/api.md lists.

    @cached_property
    def config(self) -> Config:
        """Return all of the model's settings.

        Returns:
            The package's `Config`. It carries the model's vocabulary, so `prepare` gives words the model's own ids.

        Example:
            >>> import segbot_jax as segbot
            >>> segbot.load().config.level
            'edu'
        """
        config = cast(Config, self.params.config)  # `of` has put all settings there, not just those of the tree.
        return config.with_featurizer(self.featurizer)

    @cached_property
    def calibration(self) -> Calibration:
        """Return the calibration that the model predicts with, which `calibrated` fits.

        Returns:
            A record with a `temperature` and SegBot's `threshold`, which are 1 and None until they are fitted. Members
            that were calibrated in different ensembles and then stacked get the median.

        Example:
            >>> import segbot_jax as segbot
            >>> segbot.new(vector_size=3, hidden=4).calibration
            Calibration(temperature=1.0, threshold=None)
        """
        members = [self.members[index] for index in self.predicting]
        if len(members) == 1:
            return members[0].alone
        return Calibration.among([member.together for member in members])

    def member(self, index: int) -> Self:
        """Return one member of the ensemble as a model of its own.

        Args:
            index: The member's position in `members`, from 0. A member that diverged is refused.

        Returns:
            A model of the same class, whose params have a member axis of length one.

        Example:
            >>> import segbot_jax as segbot
            >>> second = segbot.new(vector_size=3, hidden=4, members=2).member(1)
            >>> second.config.seed, second.params.v.shape
            (1, (1, 4))
        """
        is_whole_number = np.ndim(index) == 0 and np.asarray(index).dtype.kind in "iu"
        if not is_whole_number or not 0 <= index < len(self.members):
            raise InputError(f"no member {index!r}: the model has members 0 to {len(self.members) - 1}")
        if self.members[index].diverged:
            raise InputError(f"member {index} diverged in training; the others are {', '.join(map(str, self.usable))}")
        return self.subset([int(index)])

    def with_params(self, params: ModelParams[ModelSettings]) -> Self:
        """Return the same model with other weights.

        Args:
            params: A tree with the architecture and the shapes of `self.params`, member axis included. Its values must
                be finite, except in members that diverged.

        Returns:
            A model with a copy of those weights, and with this model's settings and vocabulary. Its members' kept
            epochs and dev scores are forgotten.

        Example:
            >>> import segbot_jax as segbot
            >>> model = segbot.load()
            >>> halved = model.with_params(jax.tree.map(lambda leaf: leaf / 2, model.params))
            >>> halved.members[0].epoch, halved.members[0].score
            (0, None)
        """
        if not isinstance(params, type(self.params)):
            raise InputError(f"with_params takes a tree like the model's params, not {type(params).__name__}")
        architecture = self.config.architecture
        for name, value in params.config.completed().architecture.items():
            if value != architecture[name]:
                raise InputError(f"the params are for {name} {value}, not the model's {architecture[name]}")
        given = {
            name: np.array(leaf, jnp.result_type(leaf, np.float32)) for name, leaf in named(params.weights()).items()
        }
        self._check_new_weights(given)
        new_params = from_named(self.params, named(self.params) | given)
        members = [member.without_history() for member in self.members]
        return self.of(self.config, new_params, self.featurizer, members)

    def _check_new_weights(self, given: Mapping[str, np.ndarray]) -> None:
        """Refuse weights unless they have the model's own names and shapes, and are finite in every usable member."""
        current = named(self.params.weights())
        for name in sorted(current.keys() | given.keys()):
            shape = given[name].shape if name in given else "missing"
            expected = current[name].shape if name in current else "missing"
            if shape != expected:
                raise InputError(f"{name} is {shape}, but in model.params, with the member axis, it is {expected}")
            if not np.isfinite(given[name][self.usable]).all():
                raise InputError(f"{name} holds a value that is not finite")

    @classmethod
    def stack(cls, models: Iterable[Self]) -> Self:
        """Join separately trained models into one ensemble.

        Args:
            models: One or more models of this class, with the same architecture and pretrained vectors. Their
                vocabularies may differ.

        Returns:
            A model with all their members in order, over the union of their vocabularies.

        Example:
            >>> import segbot_jax as segbot
            >>> models = [segbot.new(vector_size=3, hidden=4, seed=seed) for seed in (0, 7)]
            >>> [member.seed for member in segbot.stack(models).members]
            [0, 7]
        """
        models = list(models)
        if not models or not all(isinstance(model, cls) for model in models):
            raise InputError(f"stack takes one or more {cls.__name__} models")
        params, featurizer = stack_weights([(model.params, model.featurizer) for model in models])
        members = [member for model in models for member in model._members_to_stack()]
        return cls.of(models[0].config, params, featurizer, members)

    def _members_to_stack(self) -> list[Member]:
        """Return the members' records, changed so that each member that predicts here will predict in a stack."""
        members = list(self.members)
        for index in self.predicting:
            if members[index].lost:
                members[index] = dataclasses.replace(members[index], status="stopped")
        return members

    def save(self, folder: Folder) -> None:
        """Write the model to a folder that holds all that `load` needs, pretrained vectors included.

        Args:
            folder: A new or empty folder, on the disk or as gs://BUCKET/FOLDER. docs/formats.md describes its files.

        Example:
            >>> import segbot_jax as segbot
            >>> segbot.load().save("my-model")  # doctest: +SKIP
            >>> model = segbot.load("my-model")  # doctest: +SKIP
        """
        if files := visible_files(locate(folder)):
            raise InputError(f"{folder}: already holds {files[0]}; choose a new or empty folder")
        contents = self.contents()
        is_trained = all(member.epoch for member in self.members)
        if is_trained:
            # Forget the words that no member learned, so that one fold's members do not carry another fold's words.
            vocabulary = self.featurizer.vocabulary.with_only(known_words(self.params))
            contents = contents._replace(featurizer=dataclasses.replace(self.featurizer, vocabulary=vocabulary))
        write_folder(locate(folder), contents)

    def warm_up(self) -> Self:
        """Compile a few standard shapes now, and keep to them from here on, so that no request waits for the compiler.

        docs/performance.md tells which calls and inputs that covers. A model with a fine-tuned encoder is refused.

        Returns:
            This same model, now warm. A model that is made from it, as by `member`, is cold again.

        Example:
            >>> import segbot_jax as segbot
            >>> model = segbot.load().warm_up()  # doctest: +SKIP
        """
        if self.config.train_encoder:
            raise InputError("warm_up needs a frozen encoder: the shapes of a fine-tuned one follow each text")
        if isinstance(self.featurizer.source, Encoder):
            self.featurizer.source.warm_up(self.config.reads_sentences, self.config.reads_openings)
        compile_all(self.standard_programs())
        object.__setattr__(self, "is_warm", True)
        return self

    # What each subclass implements, and documents, for its own kind of example.

    def evaluate(self, examples: Iterable[Never]) -> Scores:
        """Score the model's predictions on labelled examples."""
        raise NotImplementedError

    def batches(self, examples: Iterable[Never]) -> Sequence[Sharded]:
        """Encode examples with the model's vocabulary, and deal them into batches."""
        raise NotImplementedError

    def calibrated(self, examples: Iterable[Never]) -> Self:
        """Return the same model with a calibration that is fitted on these development examples."""
        raise NotImplementedError

    def standard_programs(self) -> Iterable[Lowered]:
        """Return the lowered prediction program of each standard shape, for `warm_up` to compile."""
        raise NotImplementedError

    # The rest is for the library. First come the ways to make a model.

    @classmethod
    def of(
        cls, config: Settings, params: ModelParams[ModelSettings], featurizer: Featurizer, members: Iterable[Member]
    ) -> Self:
        """Make a model, with its config and its rates brought into line with its members and its vocabulary.

        A setting on which the members differ gets a value for each. Any other gets their one shared value.
        """
        members = tuple(map(dataclasses.replace, members))  # Copies, since the records are mutable.
        by_member = {
            name: [member.setting(name, config.rate(name)) for member in members] for name in config.sweepable()
        }
        by_member["seed"] = [members[0].seed]
        swept = {name for name, values in by_member.items() if len(set(values)) > 1}
        settings = {name: values if name in swept else values[0] for name, values in by_member.items()}
        config = config.replace(members=len(members), vocabulary_size=len(featurizer.vocabulary), **settings)
        config = config.completed().with_featurizer(None)
        # One member of a sweep keeps its rates as leaves, so that its tree matches the other members'.
        leaf_names = swept | set(params.rates or ())
        rates = {name: np.array(by_member[name]) for name in LOSS_RATES if name in leaf_names}
        params = params.replace(config=config).with_rates(**rates)
        return cls(cast(Params, params), featurizer, members)

    @classmethod
    def untrained(
        cls,
        config: Settings,
        featurizer: Featurizer,
        start: ModelParams[ModelSettings] | None = None,
        extra: DrawExtra | None = None,
        to_fit: bool = False,
    ) -> Self:
        """Make a model whose members have fresh weights, or copies of those in `start`. `extra` is as for `fit`.

        A model too large for the memory is refused. With `to_fit`, the memory that training needs counts too.
        """
        check_not_forked()
        check_weights_fit(cls._member_shapes(config, featurizer), config, to_fit)
        params = starting_weights(cls.init, config, featurizer, start, extra)
        return cls.of(config, params, featurizer, Member.untrained(config))

    @classmethod
    def load(cls, folder: Folder, recurrence: Recurrence | None = None, **parts: Part | None) -> Self:
        """Open a model folder. No code in it is run, so a part of the user's own has to be given again."""
        return cls.from_contents(read_folder(fetch(folder)), folder, recurrence, **parts)

    @classmethod
    def from_contents(
        cls, contents: Contents, folder: Folder, recurrence: Recurrence | None, **parts: Part | None
    ) -> Self:
        """Make a model of what was read from `folder`, or refuse it if its weights do not match its settings."""
        kind, settings, weights, featurizer, members = contents
        if kind != cls.kind:
            raise InputError(f"{folder}: holds a model of kind {kind!r}, not {cls.kind!r}")
        given_parts = {name: part for name, part in parts.items() if part}
        try:
            config = _saved_config(cls.config_type, settings, given_parts)
        except InputError as error:
            raise InputError(f"{folder}: {error}") from error
        if recurrence is not None:
            config = config.replace(recurrence=recurrence)
        template = cls._member_shapes(config, featurizer)
        expected_shapes = {name: (len(members), *leaf.shape) for name, leaf in named(template).items()}
        saved_shapes = {name: array.shape for name, array in weights.items()}
        if saved_shapes != expected_shapes or len(featurizer.vocabulary) != config.vocabulary_size:
            cause = " and ".join(["model.json", *(f"this {name}" for name in given_parts)])
            raise InputError(f"{folder}: the weights do not match {cause}")
        return cls.of(config, from_named(template, weights), featurizer, members)

    @classmethod
    def _member_shapes(cls, config: Settings, featurizer: Featurizer) -> ModelParams[ModelSettings]:
        """Return a tree with the shapes of one member's weights, without drawing them."""
        of_first_member = {name: config.rate(name) for name in config.read_by_init}
        return jax.eval_shape(lambda: with_encoder(cls.init(jax.random.key(0), config, **of_first_member), featurizer))

    def subset(self, indices: Sequence[int]) -> Self:
        """Return a model of the members at these indices, in that order."""
        members = [self.members[index] for index in indices]
        chosen = self.of(self.config, select(self.params, indices), self.featurizer, members)
        return dataclasses.replace(chosen, ready_name=self.ready_name)

    def as_ready(self, name: str) -> Self:
        """Return a copy that is marked as a ready model of the package, and so warns of text that is not English."""
        return dataclasses.replace(self, featurizer=self.featurizer.for_english(), ready_name=name)

    def calibrated_by(self, fit: Callable[[Self], Calibration]) -> Self:
        """Return a copy with the calibrations that `fit` finds for the whole ensemble, and for each member alone."""
        together = fit(self)
        members = list(self.members)
        for index in self.usable:
            alone = together if self.predicting == [index] else fit(self.member(index))
            members[index] = dataclasses.replace(members[index], alone=alone, together=together)
        return dataclasses.replace(self, members=tuple(members))

    # What prediction and saving read of a model.

    @property
    def weight_count(self) -> int:
        """Count the numbers that one member trains."""
        return sum(leaf[0].size for leaf in jax.tree.leaves(self.params.weights()))

    @property
    def usable(self) -> list[int]:
        """List the indices of the members that can predict alone, which are all that did not diverge."""
        return [index for index, member in enumerate(self.members) if not member.diverged]

    @property
    def predicting(self) -> list[int]:
        """List the indices of the members that predict together.

        Usable members that lost under halving are left out, unless there are no others.
        """
        return [index for index in self.usable if not self.members[index].lost] or self.usable

    @property
    def predictors(self) -> Params:
        """Return the weights of the members that predict together, on the device."""
        check_not_forked()
        return self._predictors

    @cached_property
    def _predictors(self) -> Params:
        """Put the predicting members' weights on the device, once."""
        all_predict = len(self.predicting) == len(self.members)
        params = self.params if all_predict else select(self.params, self.predicting)
        return params.for_prediction()

    def by_member(self, values: Iterable[Value]) -> list[Value | None]:
        """Turn a value for each usable member into a list by member index, with None for the members that diverged."""
        by_index = dict(zip(self.usable, values, strict=True))
        return [by_index.get(index) for index in range(len(self.members))]

    def contents(self) -> Contents:
        """Return what a model folder stores of this model."""
        return Contents(self.kind, self.config.as_json(), named(self.params.weights()), self.featurizer, self.members)


AnyModel = Model[Settings, ModelParams[ModelSettings]]
SomeModel = TypeVar("SomeModel", bound=AnyModel)


def _saved_config(config_type: type[Settings], saved: Mapping[str, object], parts: Mapping[str, Part]) -> Settings:
    """Build a config from the settings in model.json, with the user's parts in place of their signatures.

    A part is refused if it is missing, if the model has no use for it, or if it computes something else.
    """
    signatures = {name: signature for name, value in saved.items() if (signature := as_signature(value))}
    if name := min(signatures.keys() - parts.keys(), default=None):
        raise InputError(f"the model needs your own {name}, {signatures[name]['own']}; in Python, give {name}= to load")
    if name := min(parts.keys() - signatures.keys(), default=None):
        raise InputError(f"the model has the built-in {name}; leave {name}= out")
    config = config_type().replace(**{**saved, **parts})
    for name, signature in signatures.items():
        if not same_setting(signature, config.as_json()[name]):
            raise InputError(f"this {name} computes something else than the model's own, {signature['own']}")
    return config
