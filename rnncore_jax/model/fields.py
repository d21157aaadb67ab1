"""Declaring a setting, and checking a value against the declaration."""

import dataclasses
from pathlib import PurePath
from typing import Literal, TypeVar, get_args, get_origin

import numpy as np

from rnncore_jax.errors import InputError
from rnncore_jax.model.parts import Part

PerMember = float | tuple[float, ...]  # One value for all members, or one for each.
WholePerMember = int | tuple[int, ...]
Value = TypeVar("Value")
Field = dataclasses.Field[object]


def setting(default: Value, group: str, help: str, least: float = 0, below: float = 2**31) -> Value:
    """A field, its heading in `--help`, and the range of its numbers. Those of group "data" follow from the corpus."""
    return dataclasses.field(default=default, metadata={"group": group, "help": help, "range": (least, below)})


def choices(field: Field) -> tuple[str, ...]:
    """The names that a setting may take, if it takes names."""
    kinds = (field.type, *get_args(field.type))
    return next((get_args(kind) for kind in kinds if get_origin(kind) is Literal), ())


def part_type(field: Field) -> type[Part] | None:
    """The kind of user's own part that a setting may hold, if any."""
    return next((kind for kind in get_args(field.type) if isinstance(kind, type) and issubclass(kind, Part)), None)


def is_per_member(field: Field) -> bool:
    return field.type in (PerMember, WholePerMember)


def number_type(field: Field) -> type[int] | type[float] | None:
    """None for a setting that is no number."""
    return int if field.type in (int, WholePerMember) else float if field.type in (float, PerMember) else None


def checked(field: Field, value: object) -> object:
    """The value in its one hashable spelling, or an error that names the setting."""
    value = value.tolist() if isinstance(value, np.generic | np.ndarray) else value
    if kind := number_type(field):
        if not isinstance(value, list | tuple) or not value:
            return _number(field, value, kind)
        if not is_per_member(field):
            raise InputError(f"{field.name} takes one value, not {value!r:.80}: members share their shapes and batches")
        values = tuple(_number(field, one, kind) for one in value)
        return values if len(values) > 1 else values[0]
    if value is None and field.default is None:
        return None
    names, part = choices(field), part_type(field)
    if names or part:
        if value in names or (part and isinstance(value, part)):
            return value
        allowed = [f"one of {', '.join(names)}"] * bool(names) + ([f"a {part.__name__}"] if part else [])
        raise InputError(f"{field.name} must be {', or '.join(allowed)}, not {value!r}")
    value = str(value) if isinstance(value, PurePath) else value
    is_switch = field.type in (bool, bool | None)
    if not isinstance(value, bool if is_switch else str):
        raise InputError(f"{field.name} must be {'true or false' if is_switch else 'a name or path'}, not {value!r}")
    return value


def _number(field: Field, value: object, kind: type[int] | type[float]) -> float:
    least, below = field.metadata["range"]
    if isinstance(value, bool) or not isinstance(value, int | float) or (kind is int and isinstance(value, float)):
        raise InputError(f"{field.name} must be {'a whole number' if kind is int else 'a number'}, not {value!r}")
    if not least <= value < below:
        bound = f"below {below}" if value >= below else f"at least {least}"
        raise InputError(f"{field.name} must be {bound}, not {value}")
    return kind(value)
