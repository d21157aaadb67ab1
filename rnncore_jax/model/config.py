"""Declares the settings that both models have. Each one is a keyword of `fit` and a flag of `train`.

They come in four classes: input, model, training and run. A function takes the class that it reads, and `Settings` has
all four, so that a user writes `config.hidden` and `config.epochs` alike.

A declaration reads `setting(default, heading in --help, help text, least value, upper bound)`; see fields.py.
"""

import copy
import dataclasses
import math
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePath
from typing import TYPE_CHECKING, ClassVar, Literal, NamedTuple, Self, cast

from rnncore_jax.errors import InputError
from rnncore_jax.model.fields import PerMember, Value, WholePerMember, checked, is_per_member, setting
from rnncore_jax.model.parts import Part, Sizes
from rnncore_jax.model.sequence_encoder import SequenceEncoder
from rnncore_jax.model.twin_config import TwinConfig
from rnncore_jax.nn.scan import Recurrence, ScanOptions
from rnncore_jax.text.sentences import NEWEST_VERSION

if TYPE_CHECKING:
    from rnncore_jax.data.featurizer import Featurizer

ARCHITECTURE = ("model", "input", "data")  # The headings of the settings that a trained model cannot change.
LOSS_RATES = ("l2", "dropout", "word_dropout")  # The rates that the loss reads. Each may differ between members.
_FILES = ("vectors", "encoder")  # The settings that may hold a path.
_HUB_NAME = re.compile(r"\w[\w.-]*(/[\w.-]+)?(@.+)?")  # [USER/]NAME[@REVISION]

# Upper bounds, which a setting stays below.
_WIDTH_LIMIT = 2**14
_MEMBER_LIMIT = 2**12
_SEED_LIMIT = 2**31 - _MEMBER_LIMIT  # Member i uses seed + i, which must fit in an int32.
_TINY = 1e-12  # The least value of a setting that must be positive.


class Origin(NamedTuple):
    """Says where a model's pretrained vectors come from. The last three fields are arguments of `Encoder.load`."""

    vectors: str | None
    encoder: str | None
    layers: int
    pooled: bool = False
    prefix: str | None = None

    def pinned_to(self, revision: str | None) -> "Origin":
        """Return a copy whose encoder is `revision`, given as NAME@COMMIT, if the encoder is now that bare NAME."""
        is_same_name = revision is not None and revision.partition("@")[0] == self.encoder
        return self._replace(encoder=revision) if is_same_name else self


def public_name(encoder: str) -> str:
    """Return the name under which a model folder records an encoder: its name on the hub, or its folder's own.

    The parent folders are left out, since they could reveal a user's or a client's name.

    >>> public_name("/clients/acme/bert/"), public_name("google-bert/bert-base-cased@main")
    ('bert', 'google-bert/bert-base-cased@main')
    """
    if _HUB_NAME.fullmatch(encoder) and not Path(encoder).is_dir():
        return encoder
    return Path(os.path.normpath(encoder)).name or "encoder"


@dataclass(frozen=True, kw_only=True)
class SettingsGroup:
    """Holds some settings, and checks each against its declaration when it is made."""

    # The rates that may be None here, because a tree of params holds them as leaves, in `params.rates`.
    may_be_leaves: ClassVar[tuple[str, ...]] = ()

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            if value is not None or field.name not in self.may_be_leaves:
                object.__setattr__(self, field.name, checked(field, value))

    @classmethod
    def sweepable(cls) -> list[str]:
        """List the settings that may have a value for each member."""
        return [field.name for field in dataclasses.fields(cls) if is_per_member(field)]

    @property
    def swept(self) -> dict[str, tuple[float, ...]]:
        """Return the settings that have a value for each member, with those values."""
        return {name: values for name in self.sweepable() if isinstance(values := getattr(self, name), tuple)}

    def replace(self, **changes: object) -> Self:
        """Return a copy with some settings changed."""
        known = [field.name for field in dataclasses.fields(self)]
        if unknown := sorted(set(changes) - set(known)):
            raise InputError(f"unknown setting {unknown[0]!r}; the settings are {', '.join(known)}")
        return dataclasses.replace(self, **changes)  # type: ignore[arg-type]

    def under(self, *headings: str) -> dict[str, object]:
        """Return the settings under these headings of `--help`, by name. With no heading, return all settings."""
        fields = [field for field in dataclasses.fields(self) if not headings or field.metadata["heading"] in headings]
        return {field.name: getattr(self, field.name) for field in fields}

    def rate(self, name: str, member: int = 0) -> float:
        """Return one member's value of a setting that can be swept."""
        value = getattr(self, name)
        return value[member] if isinstance(value, tuple) else value


@dataclass(frozen=True, kw_only=True)
class InputSettings(SettingsGroup):
    """Holds the settings that decide how text becomes a model's input."""

    embedding_size: int = setting(64, "input", "width of the learned embeddings", 1, _WIDTH_LIMIT)
    hashes: int = setting(4096, "input", "rows for hashed affixes and shapes; 0 for none", 0, 2**24)
    vectors: str | None = setting(None, "input", "GloVe, word2vec text or fastText file")
    encoder: str | None = setting(None, "input", "BERT-family model: folder, or hub NAME[@REVISION]")
    encoder_layers: int = setting(0, "input", "run only its lowest N layers; 0 for all")
    fine_tune: bool = setting(False, "input", "train the vectors or the encoder too")

    vocabulary_size: int = setting(1, "data", "words, the unknown one included", 1)
    vector_size: int = setting(0, "data", "width of the frozen vectors")
    own_vectors: bool = setting(False, "data", "whether the user supplies them")
    split_hyphens: bool | None = setting(None, "data", "whether hyphens are tokens; None to follow the corpus")
    text_rules: int = setting(NEWEST_VERSION, "data", "which rules read raw text; see store/migrate.py", least=-(2**31))

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.vectors and self.encoder:
            raise InputError("give vectors or encoder, not both")
        if self.fine_tune and not (self.vectors or self.encoder):
            raise InputError("fine_tune needs vectors or an encoder to tune")

    def completed(self) -> Self:
        """Return a copy with a default for each setting that is still None because no corpus has decided it."""
        return self.replace(split_hyphens=bool(self.split_hyphens))

    def shareable(self, *headings: str) -> dict[str, object]:
        """Return the settings as `under` does, without the folders in which the user keeps vectors or an encoder."""
        settings = self.under(*headings)
        if "vectors" in settings:
            settings["vectors"] = self.vectors and PurePath(self.vectors).name
            settings["encoder"] = self.encoder and public_name(self.encoder)
        return settings

    @property
    def origin(self) -> Origin:
        """Return the settings that say where the pretrained vectors come from."""
        return Origin(self.vectors, self.encoder, self.encoder_layers)

    @property
    def reads_sentences(self) -> bool:
        """Say whether a unit of the input is a whole sentence, not a word."""
        return False

    @property
    def reads_openings(self) -> bool:
        """Say whether the encoder also gives the vector of each sentence's opening."""
        return False

    @property
    def learned_size(self) -> int:
        """Return the width of the learned embeddings, or 0 if the model has none.

        A model with pretrained vectors has learned embeddings only for the sake of its hashed features.
        """
        return self.embedding_size if self.hashes or not self.vector_size else 0

    @property
    def input_size(self) -> int:
        """Return the width of one unit's input: its frozen vector joined with its learned embedding."""
        return self.vector_size + self.learned_size

    @property
    def train_vectors(self) -> bool:
        """Say whether pretrained word vectors are fine-tuned."""
        return self.fine_tune and self.vectors is not None

    @property
    def train_encoder(self) -> bool:
        """Say whether a pretrained encoder is fine-tuned."""
        return self.fine_tune and self.encoder is not None


@dataclass(frozen=True, kw_only=True)
class ModelSettings(InputSettings):
    """Holds the settings that decide what a model and its loss compute. A tree of params carries them through `jit`."""

    hidden: int = setting(64, "model", "state size of each GRU direction", 1, _WIDTH_LIMIT)
    layers: int = setting(1, "model", "stacked GRU layers", 1, 65)
    reset: Literal["before", "after"] = setting("after", "model", "reset gate and recurrent product")
    sequence_encoder: SequenceEncoder | None = setting(None, "model", "an encoder of your own, in place of the BiGRU")
    extra_shapes: str | None = setting(None, "data", "the shapes of `params.extra`; see model/extra.py")

    l2: PerMember = setting(0.0, "training", "L2 strength", 0, math.inf)
    dropout: PerMember = setting(0.4, "training", "share of features zeroed", 0, 1)
    word_dropout: PerMember = setting(0.3, "training", "share of words shown as unknown", 0, 1)

    precision: Literal["float32", "tensorfloat32", "bfloat16"] = setting("float32", "speed", "of the computation")
    recurrence: Recurrence = setting("auto", "speed", "how the GRUs are run")
    unroll: int = setting(16, "speed", "most steps a turn of the fused loop", 1, 257)

    may_be_leaves: ClassVar[tuple[str, ...]] = LOSS_RATES

    def as_json(self, *headings: str) -> dict[str, object]:
        """Return the settings as JSON values: as `shareable` does, with a signature for each part of the user's own."""
        settings = self.shareable(*headings)
        parts = {name: value for name, value in settings.items() if isinstance(value, Part)}
        return settings | {name: part.signature(self.part_sizes(name)) for name, part in parts.items()}

    def for_twin(self) -> TwinConfig:
        """Return the settings as the plain dict that a PyTorch twin takes, with the sizes that follow from them."""
        sizes = {"input_size": self.input_size, "learned_size": self.learned_size}
        return cast(TwinConfig, self.shareable() | sizes)

    @property
    def architecture(self) -> dict[str, object]:
        """Return the settings that two models must share to be members of one ensemble.

        For `vectors` and `encoder` it says only whether there is one, since a file's path does not matter.
        """
        shared = self.under(*ARCHITECTURE) | {name: bool(getattr(self, name)) for name in _FILES}
        del shared["text_rules"]  # Models that read raw text by different rules can still be stacked.
        return shared

    def narrowed(self, kind: type["ModelSettings"], leaves: tuple[str, ...]) -> "ModelSettings":
        """Return a config of class `kind` for a tree's static part, with None for the rates that are its `leaves`."""
        if leaves not in self._narrowed:
            settings = self.shareable() | dict.fromkeys(leaves)
            kept = {field.name: settings[field.name] for field in dataclasses.fields(kind)}
            self._narrowed[leaves] = kind(**kept)  # type: ignore[arg-type]
        return self._narrowed[leaves]

    @cached_property
    def _narrowed(self) -> dict[tuple[str, ...], "ModelSettings"]:
        """Return the cache of `narrowed`, whose result every call of a compiled function needs."""
        return {}

    def part_sizes(self, name: str) -> Sizes:
        """Return the sizes that the `init` of the user's part in this setting takes."""
        return (self.input_size, 2 * self.hidden) if name == "sequence_encoder" else (self.part_width,)

    @property
    def part_width(self) -> int:
        """Return the width of the vectors that a pointer or a hop is given."""
        return 2 * self.hidden

    @property
    def of_the_bigru_alone(self) -> Mapping[str, object]:
        """Return the settings that only the BiGRU reads, each with the value that asks nothing of another encoder."""
        return {"layers": 1}

    @property
    def dtype(self) -> str:
        """Return the type of the weights in the computation. TensorFloat-32 rounds only within products."""
        return "bfloat16" if self.precision == "bfloat16" else "float32"

    @property
    def scan(self) -> ScanOptions:
        """Return the settings that say how the GRUs are run."""
        return ScanOptions(self.recurrence, self.unroll)


@dataclass(frozen=True, kw_only=True)
class TrainingSettings(SettingsGroup):
    """Holds the settings that decide how a model's members are trained."""

    epochs: WholePerMember = setting(30, "training", "most passes over the data", 1)
    patience: WholePerMember = setting(5, "training", "epochs without a better dev score", 1)
    halving: int = setting(0, "training", "every N epochs the worse half of the members drop out")
    batch_size: int = setting(64, "training", "sequences or stories a step", 1)
    buckets: int = setting(1, "training", "length buckets; 2 on a GPU or TPU", 1)
    max_words: int = setting(0, "training", "commonest words that get a vector; 0 for all")
    learning_rate: PerMember = setting(6e-3, "training", "Adam's", _TINY, math.inf)
    encoder_learning_rate: PerMember = setting(3e-5, "training", "for a fine-tuned encoder", 0, math.inf)
    schedule: Literal["constant", "cosine"] = setting("constant", "training", "cosine reaches 0 at the last epoch")
    warmup: WholePerMember = setting(0, "training", "steps over which the rate rises from 0")
    weight_decay: PerMember = setting(0.0, "training", "decoupled, as in AdamW", 0, math.inf)
    clip: PerMember = setting(5.0, "training", "largest gradient norm", _TINY, math.inf)
    average: PerMember = setting(0.99, "training", "decay of the weight average; 0 for none", 0, 1)
    members: int = setting(1, "training", "models trained together", 1, _MEMBER_LIMIT)
    resample: Literal["none", "bootstrap"] = setting("none", "training", "each member's documents or stories")
    calibrate: bool = setting(False, "training", "fit a temperature, and SegBot's threshold, on dev")
    seed: WholePerMember = setting(0, "training", "given one, member i uses seed + i", 0, _SEED_LIMIT)
    data_seed: int = setting(0, "training", "seed of the batch order")

    group_size: int = setting(0, "speed", "most members in one step; 0 to suit the device")

    @property
    def seeds(self) -> tuple[int, ...]:
        """Return each member's seed. Given a single `seed`, member i has seed + i."""
        return self.seed if isinstance(self.seed, tuple) else tuple(range(self.seed, self.seed + self.members))

    @property
    def most_epochs(self) -> int:
        """Return the greatest number of epochs that any member may train for."""
        return max(self.epochs) if isinstance(self.epochs, tuple) else self.epochs


@dataclass(frozen=True, kw_only=True)
class RunSettings(SettingsGroup):
    """Holds the settings that decide what a run writes and shows. None of them changes the trained weights."""

    checkpoint_seconds: float = setting(30.0, "output", "least time between checkpoints", 0, math.inf)
    tensorboard: bool = setting(False, "output", "write TensorBoard logs to OUT/tensorboard")
    profile: bool = setting(False, "output", "write a JAX trace to OUT/profile")
    quiet: bool = setting(False, "output", "show no progress")


@dataclass(frozen=True, kw_only=True)
class Settings(RunSettings, TrainingSettings, ModelSettings):
    """Holds all the shared settings: input, model, training and run. Each package's `Config` adds its own.

    A setting that has a value for each member also sets `members`, if that is left at 1.
    """

    presets: ClassVar[Mapping[str, Mapping[str, object]]]
    read_by_init: ClassVar[tuple[str, ...]] = ()  # The sweepable settings that `init` reads to draw the weights.
    featurizer = cast("Featurizer | None", None)  # Set on one config by `with_featurizer`. It is not a setting.
    may_be_leaves: ClassVar[tuple[str, ...]] = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, values in self.swept.items():
            if self.members == 1:
                object.__setattr__(self, "members", len(values))
            if len(values) != self.members:
                raise InputError(f"{name} has {len(values)} values for {self.members} members")

    @classmethod
    def preset(cls, name: str, **settings: object) -> Self:
        """Return the config of a named preset, with any settings changed. docs/models.md compares the presets.

        Args:
            name: A key of `presets`, such as "default" or "paper".
            **settings: Values that replace the preset's.

        Returns:
            A config of this class.

        Example:
            >>> import segbot_jax as segbot
            >>> config = segbot.Config.preset("paper", hidden=4)
            >>> config.pointer, config.hidden
            ('tanh', 4)
        """
        if name not in cls.presets:
            raise InputError(f"unknown preset {name!r}; choose from {', '.join(cls.presets)}")
        return cls().replace(**{**cls.presets[name], **settings})

    def replace(self, **changes: object) -> Self:
        """Return a copy of the config with some settings changed.

        Args:
            **changes: The new value of each setting, by name. An unknown name or a bad value raises `InputError`.

        Returns:
            A config of this class. It keeps this config's vocabulary, unless the pretrained vectors' origin changes.

        Example:
            >>> import segbot_jax as segbot
            >>> config = segbot.Config(hidden=4).replace(dropout=[0.1, 0.3])
            >>> config.hidden, config.dropout, config.members
            (4, (0.1, 0.3), 2)
        """
        changed = super().replace(**changes)
        return changed.with_featurizer(self.featurizer if changed.origin == self.origin else None)

    def with_featurizer(self, featurizer: "Featurizer | None") -> Self:
        """Return a copy of the config that carries this featurizer.

        The copy knows which words its `vocabulary_size` counts, so that `prepare` gives them the same ids again.
        """
        attached = copy.copy(self)
        object.__setattr__(attached, "featurizer", featurizer)
        return attached


def inherited(name: str, default: Value) -> Value:
    """Declare one of the shared settings again with another default. It keeps its heading, help text and range."""
    return dataclasses.field(default=default, metadata=Settings.__dataclass_fields__[name].metadata)
