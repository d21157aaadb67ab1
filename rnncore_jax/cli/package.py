"""What the shared commands need of a model's package."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from rnncore_jax.model.ensemble import AnyModel
from rnncore_jax.model.statistics import Comparison, Scores

Read = Callable[[Sequence[str], str | None], Sequence[object]]  # From paths and a format to examples.


class Package(NamedTuple):
    model: type[AnyModel]
    presets: list[str]
    formats: list[str]
    read: Read
    read_unlabelled: Read
    fit: Callable[..., AnyModel]
    cross_validate: Callable[..., Scores]
    distil: Callable[..., AnyModel]
    compare: Callable[..., Comparison]
