"""What a user may put in place of, or beside, the standard steps of `fit`."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

import optax

from rnncore_jax.errors import InputError
from rnncore_jax.model.ensemble import SomeModel
from rnncore_jax.model.parts import Signature, name_of
from rnncore_jax.train.optimizer import ADAM_SETTINGS, optimizer_signature
from rnncore_jax.train.step import Loss

Example = TypeVar("Example")


class Epoch(NamedTuple, Generic[SomeModel]):
    """What a callback is given. `loss` and `dev` have a value per member, or None where there is no finite one."""

    number: int
    step: int
    loss: list[float | None]
    dev: list[float | None] | None
    model: SomeModel  # With this epoch's weights, which need not be the best.


Callback = Callable[[Epoch[SomeModel]], object]


class Scorer(NamedTuple, Generic[SomeModel]):
    name: str
    score: Callable[[SomeModel], Sequence[float]]  # Each member's, on the development data. Higher is better.
    can_rehearse: bool = True  # Whether a spare call, to compile it early, is harmless.


@dataclass(frozen=True)
class Hooks(Generic[SomeModel, Example]):
    loss: Loss | None
    optimizer: optax.GradientTransformation | None
    metric: Callable[[SomeModel, list[Example]], float] | None
    callback: Callback[SomeModel] | None

    def check(self, given: Mapping[str, object], dev: Sequence[Example]) -> None:
        calls = {"loss": "params, batch, key", "metric": "model, dev", "callback": "epoch"}
        for name, arguments in calls.items():
            if (hook := getattr(self, name)) is not None and not callable(hook):
                raise InputError(f"{name} must be a function of ({arguments}), not {hook!r}")
        scoring = {"metric": self.metric, "halving": given.get("halving"), "calibrate": given.get("calibrate")}
        if not dev and (asked := [name for name, value in scoring.items() if value]):
            raise InputError(f"{asked[0]} needs dev examples to score")
        if self.optimizer is None:
            return
        if not hasattr(self.optimizer, "init") or not hasattr(self.optimizer, "update"):
            raise InputError(f"optimizer must be an Optax optimiser, such as optax.adamw(1e-3), not {self.optimizer!r}")
        if unused := [name for name in (*ADAM_SETTINGS, "schedule") if name in given]:
            raise InputError(f"{unused[0]} sets the built-in optimiser, which yours replaces; put it in yours")

    def signatures(self, model: SomeModel) -> dict[str, Signature | None]:
        """What a resumed run must have again. A callback does not change the weights, so it may differ."""
        return {
            "own loss": None if self.loss is None else Signature(own=name_of(self.loss)),
            "own metric": None if self.metric is None else Signature(own=name_of(self.metric)),
            "own optimizer": self.optimizer and optimizer_signature(self.optimizer, model.params.weights()),
        }

    def scorer(self, dev: list[Example]) -> Scorer[SomeModel] | None:
        """The user's metric, called on one member at a time."""
        if (metric := self.metric) is None:
            return None

        def score(model: SomeModel) -> list[float]:
            return [_as_score(metric(model.member(index), dev)) for index in model.usable]

        return Scorer(name_of(metric), score, can_rehearse=False)


def _as_score(value: float) -> float:
    try:
        if math.isfinite(value):
            return float(value)
    except TypeError:
        pass
    raise InputError(f"metric must return one finite number, not {value!r:.80}")
