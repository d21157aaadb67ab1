"""Telling XLA's CPU back end where not to merge operations."""

from collections.abc import Callable
from typing import TypeVar

from jax.experimental.scheduling_groups import xla_metadata_call

Result = TypeVar("Result")


def kept_apart(function: Callable[..., Result]) -> Callable[..., Result]:
    """The function, and its derivative, as a call of its own in the compiled program.

    Nothing in it is fused into what comes after. That would compute it again for each element that it is spread over.
    And its few operations run in a row, without the overhead of XLA's scheduler.
    """
    return xla_metadata_call(function, inlineable="false")
