"""AMRNN's settings and presets."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar, Literal, Self

from amrnn_jax.hop import Hop
from rnncore_jax.errors import InputError
from rnncore_jax.model.config import Settings, inherited
from rnncore_jax.model.fields import PerMember, WholePerMember, setting

PRESETS: dict[str, dict[str, object]] = {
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
    """The defaults are the `default` preset. The other is `paper`."""

    hidden: int = inherited("hidden", 32)
    batch_size: int = inherited("batch_size", 8)
    epochs: WholePerMember = inherited("epochs", 20)
    dropout: PerMember = inherited("dropout", 0.5)
    word_dropout: PerMember = inherited("word_dropout", 0.1)
    split_hyphens: bool | None = inherited("split_hyphens", False)
    hops: int = setting(2, "model", "readings of the story; 0 ignores it", 0, 1025)
    hop: Hop | None = setting(None, "model", "a hop of your own")
    attention: Literal["word", "sentence"] = setting("word", "model", "over every word, or sentence ends")
    normalization: Literal["softmax", "sum"] = setting("softmax", "model", "of cosines; sum is the paper's")
    evidence: bool = setting(True, "model", "also match each choice against the story")
    prune: int = setting(0, "input", "story words kept per question; 0 for all")
    update_bias: PerMember = setting(2.0, "training", "initial bias of the update gates", -10, 10)
    match_stems: bool = setting(False, "data", "whether evidence and pruning compare stems though there are vectors")

    presets: ClassVar[Mapping[str, Mapping[str, object]]] = PRESETS
    read_by_init: ClassVar[tuple[str, ...]] = ("update_bias",)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.hop is not None and not self.hops:
            raise InputError("a hop of your own needs hops of at least 1")

    def as_first_released(self) -> Self:
        """Version 0.1 compared stems while it fine-tuned an encoder, and its evidence weights were learned for that."""
        return super().as_first_released().replace(match_stems=self.train_encoder, split_hyphens=False)
