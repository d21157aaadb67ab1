"""Where a run stands: its position, its history, and each member's best epoch."""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from rnncore_jax.config import SWEEPS, Settings

_BLOW_UP = 1000  # A loss this many times the first step's counts as divergence, though it is finite.
_log = logging.getLogger(__name__)


@dataclass
class Member:
    seed: int
    learning_rate: float
    l2: float
    dropout: float
    epoch: int = 0  # Whose weights are kept.
    score: float | None = None  # On the development data, in that epoch.
    status: str = "training"  # Then "stopped" or "diverged".
    first_loss: float | None = None


@dataclass
class Progress:
    members: list[Member]
    step: int = 0
    losses: list[list[float]] = field(default_factory=list)  # Of each step so far in the unfinished epoch.
    history: list[dict[str, Any]] = field(default_factory=list)  # A record per finished epoch.

    @classmethod
    def start(cls, config: Settings) -> Self:
        rates = [[config.rate(name, i) for name in SWEEPS] for i in range(config.members)]
        return cls([Member(config.seed + i, rate, l2, dropout) for i, (rate, l2, dropout) in enumerate(rates)])

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> Self:
        return cls([Member(**one) for one in saved["members"]], saved["step"], saved["losses"], saved["history"])

    def finished(self, config: Settings) -> bool:
        return len(self.history) >= config.epochs or all(member.status != "training" for member in self.members)

    @property
    def usable(self) -> list[int]:
        return [i for i, member in enumerate(self.members) if member.epoch and member.status != "diverged"]

    def close_epoch(self, scores: Sequence[float] | None, finite: Sequence[bool], config: Settings) -> np.ndarray:
        """Record an epoch, and say which members are now at their best. Higher scores are better.

        A member whose patience has run out is never looked at again, just as if it had trained alone.
        """
        epoch, losses = len(self.history) + 1, np.mean(self.losses, axis=0).tolist()
        for i, member in enumerate(self.members):
            if member.status != "training":
                continue
            if member.first_loss is None and math.isfinite(self.losses[0][i]):
                member.first_loss = self.losses[0][i]
            if not (finite[i] and losses[i] <= _BLOW_UP * max(member.first_loss or 0, 1)):
                member.status = "diverged"
                _log.warning("member %d diverged in epoch %d (loss %.3g) and is left out", i, epoch, losses[i])
            elif scores is None or member.score is None or scores[i] > member.score:
                member.epoch, member.score = epoch, None if scores is None else scores[i]
            elif epoch - member.epoch >= config.patience:
                member.status = "stopped"
        loss = [value if math.isfinite(value) else None for value in losses]
        self.history.append({"epoch": epoch, "step": self.step, "loss": loss, "dev": scores})
        self.losses = []
        return np.array([member.epoch == epoch for member in self.members])
