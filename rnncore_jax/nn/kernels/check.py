"""Before a kernel first runs on an accelerator, it has to give what the scan gives there."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from rnncore_jax.errors import InputError
from rnncore_jax.nn.arrays import Tree
from rnncore_jax.nn.gru import GRU
from rnncore_jax.nn.trees import cast

Recurrence = Callable[..., Array]  # From (directions, inputs, mask, gap states) to the states.
TOLERANCE = {"float32": 1e-4, "bfloat16": 5e-2}  # As a share of the largest value in each array.
_FEATURES = 5


class Variant(NamedTuple):
    """What gives a kernel other code."""

    directions: int
    hidden: int
    reset_after: bool
    gap_states: bool
    dtype: str


class Sizes(NamedTuple):
    """The defaults fill no tile, and take more than one block of time on a TPU."""

    members: int = 2
    batch: int = 11
    time: int = 70


def check_on_first_use(kernel: Recurrence, scan: Recurrence, variant: Variant) -> None:
    if jax.default_backend() == "cpu":
        return
    where = f"on this {jax.local_devices()[0].device_kind}, with JAX {jax.__version__}"
    way_out = "set recurrence to auto, and please report this"
    try:
        worst = _remembered_difference(kernel, scan, variant)
    except InputError:
        raise
    except Exception as error:  # Pallas changes between versions, and its compilers raise many kinds of error.
        cause = f"{type(error).__name__}: {error}".splitlines()[0][:300]
        raise InputError(f"{where}, the kernel cannot be built or run ({cause}); {way_out}") from error
    if not worst <= TOLERANCE[variant.dtype]:
        raise InputError(f"{where}, the kernel differs from the scan by {worst:.2g} for {variant}; {way_out}")


@cache
def _remembered_difference(kernel: Recurrence, scan: Recurrence, variant: Variant) -> float:
    """The caller is being traced. A new thread is outside that trace, and outside its mesh."""
    with ThreadPoolExecutor(1) as outside:
        return outside.submit(difference, kernel, scan, variant).result()


def difference(kernel: Recurrence, scan: Recurrence, variant: Variant) -> float:
    """The worst among the states and all gradients."""
    ours, theirs = (jax.tree.leaves(states_and_gradients(run, variant, Sizes())) for run in (kernel, scan))
    return float(np.max([np.abs(a - b).max() / np.abs(b).max() for a, b in zip(ours, theirs)]))


def states_and_gradients(recurrence: Recurrence, variant: Variant, sizes: Sizes, seed: int = 0) -> Tree:
    """For random weights, and random inputs with gaps. One member alone is run without `vmap`."""
    rng, hidden = np.random.default_rng(seed), variant.hidden
    members, batch, time = sizes

    def draw(*shape: int, scale: float = 1.0) -> np.ndarray:
        return rng.uniform(-scale, scale, (members, *shape)).astype(np.float32)

    def gru() -> GRU:
        recurrent = draw(3, hidden, hidden, scale=hidden**-0.5)
        second_bias = draw(3, hidden) if variant.reset_after else None
        return GRU(draw(3, _FEATURES, hidden), recurrent, draw(3, hidden), second_bias)

    directions = cast([gru() for _ in range(variant.directions)], variant.dtype)
    gap_states = [draw(batch, time, hidden) if variant.gap_states else None for _ in directions]
    d_states = draw(batch, time, variant.directions * hidden)
    inputs, mask = draw(batch, time, _FEATURES), jnp.asarray(rng.random((batch, time)) < 0.85)

    def member(directions: Tree, inputs: Array, gap_states: Tree, d_states: Tree) -> Tree:
        states, pull_back = jax.vjp(lambda d, x, g: recurrence(d, x, mask, g), directions, inputs, gap_states)
        return states, pull_back(d_states)

    problem = directions, inputs, gap_states, d_states
    with jax.default_matmul_precision("highest"):
        if members == 1:
            found = jax.jit(member)(*jax.tree.map(lambda x: x[0], problem))
        else:
            found = jax.jit(jax.vmap(member))(*problem)
    return jax.tree.map(lambda leaf: np.asarray(leaf, np.float32), found)
