"""Feeding batches to the compiled step, one program per batch shape."""

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
from jax.stages import Compiled

from rnncore_jax.data.epochs import Epochs, Group
from rnncore_jax.model.capacity import check_fits
from rnncore_jax.nn.shards import Sharded
from rnncore_jax.runtime import can_compile_side_by_side
from rnncore_jax.train.devices import make_mesh, shard_batch, shard_state, sharded_step
from rnncore_jax.train.hosts import on_any_host
from rnncore_jax.train.step import Recipe, State

_AHEAD = 4  # Steps queued on the device. Enough that it never idles; few enough that a signal is answered promptly.
_POLL = 20  # Steps between the hosts' checks on whether one of them was told to stop.


class Stepper:
    """Holds the training state on the devices, and moves it on."""

    def __init__(self, recipe: Recipe, state: State, epochs: Epochs[Sharded]) -> None:
        self._mesh, self._epochs = make_mesh(recipe.config.members), epochs
        self._step = sharded_step(recipe, self._mesh)
        self._programs: dict[tuple[tuple[int, ...], ...], Compiled] = {}
        self.state = shard_state(state, self._mesh)

    def compile(self, plan: Sequence[Group]) -> None:
        """XLA compiles a program mostly on one core, so where it can, it compiles the buckets' side by side."""
        if self._programs:
            return
        batches = [self._batch(group) for group in {group.bucket: group for group in plan}.values()]
        lowered = (self._step.lower(self.state, batch) for batch in batches)
        with ThreadPoolExecutor() as pool:
            each = pool.map if can_compile_side_by_side() else map
            self._programs = dict(zip(map(_shapes, batches), each(lambda program: program.compile(), lowered)))
        check_fits("a training step", max(map(_memory, self._programs.values())), "batch_size, members or hidden")

    def run(self, groups: Iterable[Group], interrupted: Callable[[], bool]) -> list[list[float]]:
        """Take a step on each group, until any host is interrupted. Returns every member's loss at each step."""
        losses = []
        for group in groups:
            batch = self._batch(group)
            if (shapes := _shapes(batch)) not in self._programs:  # A shard that outgrew its bucket's usual sizes.
                self._programs[shapes] = self._step.lower(self.state, batch).compile()
            self.state, loss = self._programs[shapes](self.state, batch)
            losses.append(loss)
            if len(losses) > _AHEAD:
                losses[-1 - _AHEAD].block_until_ready()
            if (jax.process_count() == 1 or len(losses) % _POLL == 0) and on_any_host(interrupted()):
                break
        return [np.asarray(loss).tolist() for loss in losses]

    def _batch(self, group: Group) -> Sharded:
        return shard_batch(self._epochs.batch(group, shards=self._mesh.shape["batch"]), self._mesh)


def _memory(program: Compiled) -> int:
    """In bytes, on each device. The new state takes the place of the old."""
    use = program.memory_analysis()
    return sum(getattr(use, name, 0) for name in ("argument_size_in_bytes", "temp_size_in_bytes"))


def _shapes(batch: Sharded) -> tuple[tuple[int, ...], ...]:
    return tuple(leaf.shape for leaf in jax.tree.leaves(batch))
