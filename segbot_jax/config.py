"""This file defines SegBot's settings and presets.

Each class adds to the one before: `InputConfig` says how text is read, `ModelConfig` what the model computes, and
`Config` how it is trained. Their bases in rnncore_jax/model/config.py have the settings that AMRNN shares. A field is
`setting(default, heading, help, *range)`. `--help` reads this file, so it must not import JAX.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar, Literal, Self

from rnncore_jax.errors import InputError
from rnncore_jax.model.config import InputSettings, ModelSettings, Origin, Settings, inherited
from rnncore_jax.model.fields import setting
from rnncore_jax.store.migrate import text_rules
from rnncore_jax.text.sentences import TextRules
from segbot_jax.parts import Pointer

Level = Literal["edu", "topic"]
PointerName = Literal["tanh", "selu", "hazard"]

TOPICS = "topics"  # The name of the ready model of topics.

# The sizes of the features that data/topic_features.py computes for a sentence.
COHESION_SCALES = (2, 4, 8, 16, 32, 64)  # How many sentences are compared on each side of a possible boundary.
# Two cosines at each scale, three rates of word turnover, the likeness to the mean, and the length.
COHESION_WIDTH = 2 * len(COHESION_SCALES) + 5
REPETITION_DISTANCES = (1, 2, 4, 8, 16)  # In sentences. They divide the distances to a word's other uses into ranges.
# On each side: a range up to each of those distances, one beyond the last, and one for no other use.
_REPETITION_WIDTH = 2 * (len(REPETITION_DISTANCES) + 2)
_COSINES_A_NEIGHBOUR = 6  # Three views of a sentence, on each of two sides.
_PARAGRAPH_WIDTH = 2  # Whether a paragraph ends, and whether it goes on.

_AS_PUBLISHED = {"layers": 1, "hashes": 0, "neighbours": 0, "average": 0.0, "window": 4096}
PRESETS: dict[str, dict[str, object]] = {
    "default": {},
    "paper": {**_AS_PUBLISHED, "reset": "before", "decoder": "narrow", "pointer": "tanh", "loss": "sum", "l2": 1e-4},
    "pytorch": {**_AS_PUBLISHED, "reset": "after", "decoder": "wide", "pointer": "selu", "loss": "mean"},
}


@dataclass(frozen=True, kw_only=True)
class InputConfig(InputSettings):
    """Holds the settings that decide how a document becomes SegBot's input."""

    level: Level = setting("edu", "model", "cut words or sentences")
    neighbours: int = setting(8, "input", "topics: cosines on each side; 0 for raw vectors", 0, 257)
    cohesion: bool = setting(False, "input", "topics: also compare whole stretches, and follow words")
    content: bool = setting(False, "input", "topics: also read each sentence's vector and marker words")
    openings: bool = setting(False, "input", "topics: also read how each sentence opens; needs an encoder")
    repetition: bool = setting(False, "input", "topics: also read how far off each word's other uses are")
    structure: bool = setting(False, "input", "topics: read headings, paragraphs, turns and cues")
    encoder_prefix: str | None = setting(None, "input", "topics: text put before each sentence")
    split_sentences: bool | None = setting(None, "data", "whether sentences are read apart; None to follow the corpus")

    def __post_init__(self) -> None:
        """Refuse input settings that do not go together."""
        super().__post_init__()
        text_rules(self.text_rules)  # It refuses rules that do not exist.
        if self.level == "topic" and self.fine_tune:
            raise InputError("fine_tune is for level edu: sentence vectors are always frozen")
        if self.structure and (self.level != "topic" or not self.rules.knows_markdown):
            raise InputError("structure is for level topic, with the newest text_rules")
        if (self.cohesion or self.content) and not (self.level == "topic" and self.neighbours):
            raise InputError("cohesion and content are for level topic, beside one or more neighbours")
        if (self.openings or self.repetition) and not self.cohesion:
            raise InputError("openings and repetition add to cohesion; set that too")
        if self.openings and not self.encoder:
            raise InputError("openings needs an encoder")
        if self.encoder_prefix is not None and not self.origin.pooled:
            raise InputError("encoder_prefix is for level topic, with an encoder and the newest text_rules")

    @property
    def rules(self) -> TextRules:
        """Return the rules by which the model reads raw text."""
        return text_rules(self.text_rules)

    def completed(self) -> Self:
        """Give a value to each setting that no corpus has decided. Sentences are then read apart."""
        return super().completed().replace(split_sentences=self.split_sentences is not False)

    @property
    def origin(self) -> Origin:
        """Say where the pretrained vectors come from. A sentence's vector is pooled as its encoder says."""
        pooled = self.level == "topic" and bool(self.encoder) and self.rules.uses_encoder_pooling
        return super().origin._replace(pooled=pooled, prefix=self.encoder_prefix)

    @property
    def reads_sentences(self) -> bool:
        """Say whether a unit is a sentence, and not a word."""
        return self.level == "topic"

    @property
    def reads_openings(self) -> bool:
        """Say whether the encoder also gives the vector of each sentence's opening."""
        return self.openings

    @property
    def learned_size(self) -> int:
        """Return the width of a unit's learned embedding. A sentence has one only for the marker words of `content`."""
        if self.level == "edu":
            return super().learned_size
        return self.embedding_size if self.content else 0

    @property
    def input_size(self) -> int:
        """Return the width of a unit's input vector x."""
        compares_neighbours = self.level == "topic" and self.neighbours > 0
        size = super().input_size if self.content or not compares_neighbours else 0  # The unit's own vectors.
        if compares_neighbours:
            size += _COSINES_A_NEIGHBOUR * self.neighbours
        if self.cohesion:
            size += COHESION_WIDTH
        if self.repetition:
            size += _REPETITION_WIDTH
        if self.openings:
            size += self.vector_size
        if self.structure:
            size += _PARAGRAPH_WIDTH
        return size

    @property
    def by_sentence(self) -> bool:
        """Say whether the words of each sentence are read as a sequence of their own, so that its end is a cut."""
        return self.level == "edu" and self.split_sentences is not False


@dataclass(frozen=True, kw_only=True)
class ModelConfig(InputConfig, ModelSettings):
    """Holds the settings that decide what SegBot and its loss compute."""

    layers: int = inherited("layers", 2)
    decoder: Literal["narrow", "wide"] = setting("narrow", "model", "H from zero, or 2H from the encoder")
    pointer: PointerName | Pointer = setting("hazard", "model", "how ends are scored")
    hazard_offset: float = setting(2.0, "model", "minus the log odds of an end, untrained", -30, 30)
    regularity: float = setting(0.0, "model", "with structure: how far boundaries keep apart", 0, 1)
    normalize_inputs: bool = setting(False, "model", "standardise the encoder's input")
    window: int = setting(128, "model", "units read at once", 8, 2**16 + 1)
    loss: Literal["mean", "sum"] = setting("mean", "training", "over a batch's segments")

    def __post_init__(self) -> None:
        """Refuse a `hazard_offset` or a `regularity` that would be ignored."""
        super().__post_init__()
        if self.hazard_offset != ModelConfig.hazard_offset and not self.has_hazard:
            raise InputError("hazard_offset is for the hazard pointer, or one of your own with hazard=True")
        if self.regularity and not self.structure:
            raise InputError("regularity is for a model with structure")

    @property
    def has_hazard(self) -> bool:
        """Say whether the pointer's scores are the log odds of ending at each unit."""
        return self.pointer.hazard if isinstance(self.pointer, Pointer) else self.pointer == "hazard"

    @property
    def of_the_bigru_alone(self) -> Mapping[str, object]:
        """Return the settings that only the BiGRU reads. A wide decoder has `layers` too."""
        return {} if self.decoder == "wide" else super().of_the_bigru_alone

    @property
    def part_width(self) -> int:
        """Return the width of the decoder's state, and so of the pointer's keys and queries."""
        return 2 * self.hidden if self.decoder == "wide" else self.hidden


@dataclass(frozen=True, kw_only=True)
class Config(ModelConfig, Settings):
    """A `Config` holds all of SegBot's settings, and cannot be changed: `replace` returns a changed copy.

    The defaults are the `default` preset. The preset `paper` is the paper's model, and `pytorch` the authors' code.

    Args:
        **settings: Those that `segbot train --help` lists, and those that follow the corpus (docs/training.md).

    Example:
        >>> config = Config.preset("paper", hidden=4)
        >>> config.pointer, config.replace(layers=3).layers
        ('tanh', 3)
    """

    presets: ClassVar[Mapping[str, Mapping[str, object]]] = PRESETS
