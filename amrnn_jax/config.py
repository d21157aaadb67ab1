"""AMRNN's settings and presets."""

from dataclasses import dataclass
from typing import Any, Literal, Self

from rnncore_jax.config import PerMember, Settings, inherited, preset_named, setting

PRESETS: dict[str, dict[str, Any]] = {
    "default": {},
    "paper": {
        "hidden": 64,
        "reset": "before",
        "normalization": "sum",
        "evidence": False,
        "update_bias": 0.0,
        "hashes": 0,
        "average": 0.0,
        "learning_rate": 1e-3,
        "dropout": 0.2,
    },
}


@dataclass(frozen=True, kw_only=True)
class Config(Settings):
    """The defaults are the `default` preset. docs/models.md compares the presets."""

    hidden: int = inherited("hidden", 32)
    batch_size: int = inherited("batch_size", 8)
    epochs: int = inherited("epochs", 20)
    dropout: PerMember = inherited("dropout", 0.5)
    word_dropout: float = inherited("word_dropout", 0.1)
    hops: int = setting(2, "model", "readings of the story; 0 ignores it", 0, 1025)
    attention: Literal["word", "sentence"] = setting("word", "model", "over every word, or sentence ends")
    normalization: Literal["softmax", "sum"] = setting("softmax", "model", "of cosines; sum is the paper's")
    evidence: bool = setting(True, "model", "also match each choice against the story")
    prune: int = setting(0, "input", "story words kept per question; 0 for all")
    update_bias: float = setting(2.0, "training", "initial bias of the update gates", -10, 10)

    @classmethod
    def preset(cls, name: str, **settings: Any) -> Self:
        """`default` or `paper`, with any settings changed."""
        return cls().replace(**preset_named(PRESETS, name) | settings)
