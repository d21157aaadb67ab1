"""The record of one member of an ensemble."""

import dataclasses
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, Self

from rnncore_jax.model.config import Settings


@dataclass
class Member:
    """A member that diverged keeps its number and its weights' row, but takes no part in prediction."""

    seed: int
    learning_rate: float | None  # None under an optimiser of the user's own.
    l2: float
    dropout: float
    epoch: int = 0  # Whose weights are kept.
    score: float | None = None  # On the development data, in that epoch. Minus infinity once it has diverged.
    status: Literal["training", "stopped", "diverged"] = "training"
    first_loss: float | None = None

    @classmethod
    def untrained(cls, config: Settings) -> list[Self]:
        return [
            cls(config.seed + i, config.rate("learning_rate", i), config.rate("l2", i), config.rate("dropout", i))
            for i in range(config.members)
        ]

    @classmethod
    def from_json(cls, saved: Mapping[str, object]) -> Self:
        member = cls(**saved)  # type: ignore[arg-type]
        if member.diverged:
            member.diverge()
        return member

    def as_json(self) -> dict[str, object]:
        """JSON has no infinity."""
        return dataclasses.asdict(self) | ({"score": None} if self.diverged else {})

    def without_history(self) -> Self:
        """For weights that came from elsewhere. One that diverged stays left out."""
        return self if self.diverged else type(self)(self.seed, self.learning_rate, self.l2, self.dropout)

    @property
    def diverged(self) -> bool:
        return self.status == "diverged"

    def diverge(self) -> None:
        self.status, self.score = "diverged", -math.inf
