"""Naming a source of pretrained vectors."""

from typing import NamedTuple


class Origin(NamedTuple):
    """Where pretrained vectors come from. The last three are for `Encoder.load`."""

    vectors: str | None
    encoder: str | None
    layers: int
    pooled: bool = False
    prefix: str | None = None
