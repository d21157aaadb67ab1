"""From `sweep="grid"` or `sweep="random"` to a value of each setting for each member."""

import dataclasses
import itertools
import math
from collections.abc import Mapping

import numpy as np

from rnncore_jax.errors import InputError
from rnncore_jax.model.config import Settings
from rnncore_jax.model.fields import Field, checked, is_per_member, number_type

SWEEPS = ("grid", "random")
Values = tuple[float, ...]


def expand_sweep(kind: type[Settings], given: Mapping[str, object]) -> dict[str, object]:
    """The settings without `sweep`. Where that is left out, lists already have a value for each member."""
    settings = dict(given)
    if (sweep := settings.pop("sweep", None)) is None:
        return settings
    if sweep not in SWEEPS:
        raise InputError(f"sweep must be one of {', '.join(SWEEPS)}, not {sweep!r}")
    fields = {field.name: field for field in dataclasses.fields(kind)}
    values = {name: checked(field, settings[name]) for name, field in fields.items() if name in settings}
    lists = {name: own for name, own in values.items() if is_per_member(fields[name]) and isinstance(own, tuple)}
    if not lists:
        raise InputError(f"a sweep needs several values for one or more of {', '.join(kind.sweepable())}")
    if sweep == "grid":
        return settings | _grid(lists, fields["members"])
    members, seed = values.get("members"), values.get("seed", 0)
    if not isinstance(members, int) or not isinstance(seed, int):
        raise InputError("a random sweep needs members, the number of samples to draw, and no more than one seed")
    rng = np.random.default_rng(seed)
    return settings | {name: _sample(fields[name], bounds, rng.random(members)) for name, bounds in lists.items()}


def _grid(lists: Mapping[str, Values], members: Field) -> dict[str, Values]:
    checked(members, math.prod(map(len, lists.values())))
    return dict(zip(lists, zip(*itertools.product(*lists.values()))))


def _sample(field: Field, bounds: Values, fractions: np.ndarray) -> list[float]:
    """Even in the logarithm for a setting with no upper limit, such as a learning rate, unless its range includes 0."""
    if len(bounds) != 2 or bounds[0] >= bounds[1]:
        raise InputError(f"in a random sweep, {field.name} takes its least and its greatest value, not {list(bounds)}")
    low, high = bounds
    if number_type(field) is int:
        return (low + fractions * (high - low + 1)).astype(int).tolist()
    is_scale = low > 0 and field.metadata["range"][1] == math.inf
    drawn = low * (high / low) ** fractions if is_scale else low + (high - low) * fractions
    return [min(max(float(f"{value:.3g}"), low), high) for value in drawn]
