"""The one training loop."""

import dataclasses
import signal
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh

from rnncore_jax.config import Settings
from rnncore_jax.errors import InputError
from rnncore_jax.text.buckets import Epochs, Sizes
from rnncore_jax.train import checkpoint
from rnncore_jax.train.devices import (
    is_first_host,
    make_mesh,
    on_any_host,
    shard_batch,
    shard_state,
    sharded_step,
    to_host,
)
from rnncore_jax.train.progress import Progress
from rnncore_jax.train.report import Report
from rnncore_jax.train.step import Loss, State, init_state

_AHEAD = 4  # Steps queued on the device. Enough that it never idles; few enough that a signal is answered promptly.
_POLL = 20  # Steps between the hosts' checks on whether one of them was told to stop.


class Task(NamedTuple):
    """What a model gives the loop."""

    loss: Loss
    epochs: Epochs[Any, Any]
    metric: str
    score: Callable[[Any], list[float]] | None  # Each member's score on the development data; higher is better.


def train(
    task: Task, params: Any, config: Settings, out: Path | None, export: Callable[[Any, Progress], None]
) -> tuple[Any, Progress]:
    """Train from `params`, or from the newest checkpoint in `out`. Returns each member's best weights."""
    report, mesh = Report(config, out, task.metric), make_mesh(config.members)
    steps: dict[tuple[int, ...], Any] = {}
    state, best, progress = (
        jax.jit(init_state, static_argnums=1)(params, config),
        to_host(params),
        Progress.start(config),
    )
    if out and (saved := checkpoint.restore(out / "checkpoints", (state, best))):
        (state, best), progress = saved[0], Progress.from_json(saved[1])
        report.say(f"resuming after {len(progress.history)} epochs and {len(progress.losses)} steps")
        report.metrics(progress.history)
    state = shard_state(state, mesh)
    saved_step, saved_at = progress.step, time.monotonic()
    profiled = min(len(progress.history) + 2, config.epochs)  # The first epoch with nothing left to compile.

    def save() -> None:
        if out and progress.step > saved_step:
            checkpoint.save(out / "checkpoints", progress.step, (state, best), dataclasses.asdict(progress))
        if out and progress.usable and is_first_host():
            export(best, progress)

    with _signals() as received, ThreadPoolExecutor(1) as aside:
        warming = aside.submit(_warm_up, task, best, config, progress)
        while not progress.finished(config):
            epoch, started, losses = len(progress.history) + 1, time.monotonic(), []
            plan = task.epochs.plan(epoch)
            steps = steps or _compile(task, plan, state, config, mesh)
            with jax.profiler.trace(out / "profile") if out and config.profile and epoch == profiled else nullcontext():
                for examples, sizes in report.track(plan[len(progress.losses) :], epoch):
                    batch = task.epochs.batch(examples, sizes, mesh.shape["batch"])
                    state, loss = steps[tuple(sizes.values())](state, shard_batch(batch, mesh))
                    losses.append(loss)
                    if len(losses) > _AHEAD:
                        losses[-1 - _AHEAD].block_until_ready()
                    if (jax.process_count() == 1 or len(losses) % _POLL == 0) and on_any_host(bool(received)):
                        break
                progress.step += len(losses)
                progress.losses += [np.asarray(loss).tolist() for loss in losses]
            if len(progress.losses) == len(plan):
                warming.result()
                best = _close_epoch(task, to_host(state.weights), best, progress, config)
                report.epoch(progress.history, time.monotonic() - started)
            stopping = on_any_host(bool(received))
            due = on_any_host(time.monotonic() - saved_at >= config.checkpoint_seconds)
            if stopping or (due and not progress.finished(config)):
                save()
                saved_step, saved_at = progress.step, time.monotonic()
            if stopping:
                report.say(f"stopped at step {progress.step}" + ("; the same command resumes" if out else ""))
                raise KeyboardInterrupt if signal.SIGINT in received else SystemExit(128 + signal.SIGTERM)
        if not progress.usable:
            raise InputError("training diverged: the loss is NaN or exploding in every member; lower learning_rate")
        save()
    report.members(progress)
    return best, progress


def _compile(task: Task, plan: list[tuple[Any, Sizes]], state: State, config: Settings, mesh: Mesh) -> dict[Any, Any]:
    """The step for each bucket's sizes. XLA compiles a program mostly on one core, so they go side by side."""
    step, buckets = sharded_step(task.loss, config, mesh), {tuple(one[1].values()): one for one in plan}
    batches = (shard_batch(task.epochs.batch(*one, mesh.shape["batch"]), mesh) for one in buckets.values())
    with ThreadPoolExecutor() as pool:
        return dict(zip(buckets, pool.map(lambda lowered: lowered.compile(), (step.lower(state, b) for b in batches))))


def _warm_up(task: Task, weights: Any, config: Settings, progress: Progress) -> None:
    """Compile the scoring beside the first epoch. With an encoder in the model, the spare pass would cost more."""
    if task.score and not config.train_encoder and not progress.finished(config):
        task.score(weights)


def _close_epoch(task: Task, weights: Any, best: Any, progress: Progress, config: Settings) -> Any:
    finite = np.all([np.isfinite(x).reshape(len(x), -1).all(1) for x in jax.tree.leaves(weights)], axis=0)
    improved = progress.close_epoch(task.score(weights) if task.score else None, finite.tolist(), config)
    return jax.tree.map(lambda new, old: np.where(improved.reshape(-1, *[1] * (new.ndim - 1)), new, old), weights, best)


@contextmanager
def _signals() -> Iterator[list[int]]:
    """Collect the first Ctrl-C or SIGTERM in a list, to be answered between steps. A second one acts at once."""
    received: list[int] = []
    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    previous = {int(number): signal.getsignal(number) or signal.SIG_DFL for number in numbers}

    def note(number: int, _: object) -> None:
        received.append(number)
        signal.signal(number, previous[number])

    for number in numbers:
        signal.signal(number, note)
    try:
        yield received
    finally:
        for old, handler in previous.items():
            signal.signal(old, handler)
