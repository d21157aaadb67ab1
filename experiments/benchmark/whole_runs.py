"""Timing a whole run: our `train` command from an empty cache, then the twins for as many epochs."""

import json
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from experiments.benchmark.results import Result
from experiments.benchmark.rows import Row
from experiments.benchmark.turns import Method, described, start_jax, start_torch
from experiments.benchmark.worker import time_process

_POLL = 0.1  # Seconds between looks at a run's metrics.


class Run(NamedTuple):
    milliseconds: float
    megabytes: float
    scores: Float[np.ndarray, "epochs members"]  # On the development data. NaN once a member has stopped.
    epoch_ends: Sequence[float]  # In milliseconds from the start of the process.

    @property
    def best_so_far(self) -> Float[np.ndarray, "epochs"]:
        """The mean over the members."""
        return np.fmax.accumulate(np.nan_to_num(self.scores)).mean(1)

    def milliseconds_to(self, score: float) -> float:
        return self.epoch_ends[int(np.argmax(self.best_so_far >= score))]


def time_whole_run(row: Row, handover: Path, method: Method) -> Result:
    with ExitStack() as running:  # Untimed: the twins get their starting weights, and find their best setup.
        _, facts = start_jax(row, handover, method, running)
        _, twin = start_torch(row, handover, method, facts, running)
    result = described(facts, twin)

    out, twin_out, cache = (handover.with_name(f"{handover.name}-{name}") for name in ("jax", "torch", "cache"))
    command = ["-m", f"{row.model}_jax", "train", "--train", *row.train, "--dev", *row.dev, "--out", out, "--quiet"]
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in {"preset": row.preset, **row.settings}.items()]
    nothing_cached = {"SEGBOT_AMRNN_CACHE": str(cache), "JAX_COMPILATION_CACHE_DIR": ""}
    ours = _watched([*command, *flags], out, JAX_DEFAULT_MATMUL_PRECISION="highest", **nothing_cached)

    epochs = np.isfinite(ours.scores).sum(0).tolist()
    arguments = handover, json.dumps(twin["setup_fields"]), result["torch_device"], json.dumps(epochs), twin_out
    theirs = _watched(["-m", "experiments.benchmark.torch_run", *arguments], twin_out)

    our_score, their_score = float(ours.best_so_far[-1]), float(theirs.best_so_far[-1])
    our_time, their_time = (run.milliseconds_to(min(our_score, their_score)) for run in (ours, theirs))
    if row.model == "segbot":
        result |= {"jax_dev_f1": our_score, "torch_dev_f1": their_score}
    return result | {
        "jax_ms": ours.milliseconds,
        "torch_ms": theirs.milliseconds,
        "jax_mb": ours.megabytes,
        "torch_mb": theirs.megabytes,
        "jax_setup": "default",
        "epochs": len(ours.scores),
        "jax_dev_score": our_score,
        "torch_dev_score": their_score,
        "jax_ms_to_score": our_time,
        "torch_ms_to_score": their_time,
        "ratio_to_score": their_time / our_time,
    }


def _watched(arguments: Sequence[object], out: Path, **variables: str) -> Run:
    """Run a process, and note when each line appears in its metrics."""
    metrics, epoch_ends, started = out / "metrics.jsonl", list[float](), time.perf_counter()
    with ThreadPoolExecutor(1) as aside:
        process, is_running = aside.submit(time_process, arguments, **variables), True
        while is_running:
            is_running = bool(wait([process], _POLL).not_done)
            epochs = metrics.read_text().count("\n") if metrics.exists() else 0
            epoch_ends += [1000 * (time.perf_counter() - started)] * (epochs - len(epoch_ends))
    milliseconds, megabytes, _ = process.result()
    scores = np.array([json.loads(line)["dev"] for line in metrics.read_text().splitlines()], float)
    return Run(milliseconds, megabytes, scores, epoch_ends)
