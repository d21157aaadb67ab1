"""Telling XLA's CPU back end where not to merge operations."""

from collections.abc import Callable
from typing import TypeVar

import jax
from jax.experimental.xla_metadata import set_xla_metadata

Result = TypeVar("Result")


def kept_apart(function: Callable[..., Result]) -> Callable[..., Result]:
    """The function, and its derivative, as a call of its own in the compiled program.

    Nothing in it is fused into what comes after. That would compute it again for each element that it is spread over.
    And its few operations run in a row, without the overhead of XLA's scheduler.
    """

    @jax.jit
    def call(*arguments: object) -> Result:
        with set_xla_metadata(inlineable="true"):  # Calls within it are merged as usual.
            return function(*arguments)

    def marked_call(*arguments: object) -> Result:
        with set_xla_metadata(inlineable="false"):
            return call(*arguments)

    return marked_call
