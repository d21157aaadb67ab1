"""SegBot's settings and presets."""

from dataclasses import dataclass
from typing import Any, Literal, Self

from rnncore_jax.config import Settings, inherited, preset_named, setting
from rnncore_jax.errors import InputError

Level = Literal["edu", "topic"]

_AS_PUBLISHED = {"layers": 1, "hashes": 0, "neighbours": 0, "average": 0.0, "window": 4096}
PRESETS: dict[str, dict[str, Any]] = {
    "default": {},
    "paper": {**_AS_PUBLISHED, "reset": "before", "decoder": "narrow", "pointer": "tanh", "loss": "sum", "l2": 1e-4},
    "pytorch": {**_AS_PUBLISHED, "reset": "after", "decoder": "wide", "pointer": "selu", "loss": "mean"},
}


@dataclass(frozen=True, kw_only=True)
class Config(Settings):
    """The defaults are the `default` preset. docs/models.md compares the presets."""

    layers: int = inherited("layers", 2)
    level: Level = setting("edu", "model", "cut words or sentences")
    decoder: Literal["narrow", "wide"] = setting("narrow", "model", "H from zero, or 2H from the encoder")
    pointer: Literal["tanh", "selu", "hazard"] = setting("hazard", "model", "how ends are scored")
    normalize_inputs: bool = setting(False, "model", "standardise the encoder's input")
    window: int = setting(128, "model", "units read at once", 8, 2**16 + 1)
    neighbours: int = setting(8, "input", "topics: cosines on each side; 0 for raw vectors", 0, 257)
    loss: Literal["mean", "sum"] = setting("mean", "training", "over a batch's segments")
    split_sentences: bool = setting(True, "data", "whether the model was trained on single sentences")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.level == "topic" and self.fine_tune:
            raise InputError("fine_tune is for level edu: sentence vectors are always frozen")

    @classmethod
    def preset(cls, name: str, **settings: Any) -> Self:
        """`default`, `paper` or `pytorch`, with any settings changed."""
        return cls().replace(**preset_named(PRESETS, name) | settings)

    @property
    def learned_size(self) -> int:
        return 0 if self.level == "topic" else super().learned_size

    @property
    def input_size(self) -> int:
        return 6 * self.neighbours if self.level == "topic" and self.neighbours else super().input_size
