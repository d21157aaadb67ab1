"""What a run shows while it trains: a progress bar, a line per epoch, metrics.jsonl and TensorBoard logs."""

import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from rich.console import Console
from rich.progress import track

from rnncore_jax.config import Settings
from rnncore_jax.errors import require
from rnncore_jax.terminal import table
from rnncore_jax.train.devices import is_first_host
from rnncore_jax.train.progress import Progress
from rnncore_jax.train.storage import write_bytes

Item = TypeVar("Item")


class Report:
    def __init__(self, config: Settings, out: Path | None, metric: str) -> None:
        self._console = Console(stderr=True, quiet=config.quiet or not is_first_host(), highlight=False)
        self._out, self._metric = out if is_first_host() else None, metric
        self._tensorboard = require("tensorboard.summary", "tensorboard") if config.tensorboard else None

    def say(self, message: str) -> None:
        self._console.print(message, markup=False, emoji=False, soft_wrap=True)

    def track(self, steps: Sequence[Item], epoch: int) -> Iterable[Item]:
        hidden = self._console.quiet or not self._console.is_terminal
        return track(steps, f"epoch {epoch}", console=self._console, transient=True, disable=hidden)

    def epoch(self, history: list[dict[str, Any]], seconds: float) -> None:
        record = history[-1]
        losses = [loss for loss in record["loss"] if loss is not None] or [np.nan]
        dev = f"  dev {self._metric} {np.mean(record['dev']):.4f}" if record["dev"] else ""
        self.say(f"epoch {record['epoch']:>3}  loss {np.mean(losses):.4f}{dev}  {seconds:.1f} s")
        self.metrics(history)
        if self._out and self._tensorboard:
            writer = self._tensorboard.Writer(str(self._out / "tensorboard"))
            for name in ("loss", "dev"):
                for member, value in enumerate(record[name] or []):
                    writer.add_scalar(f"{name}/member_{member}", np.nan if value is None else value, record["epoch"])
            writer.close()

    def metrics(self, history: list[dict[str, Any]]) -> None:
        """Rewritten whole, so that an epoch repeated after a crash appears once."""
        if self._out:
            write_bytes(self._out / "metrics.jsonl", "".join(f"{json.dumps(record)}\n" for record in history).encode())

    def members(self, progress: Progress) -> None:
        header = ["member", "seed", "learning rate", "l2", "dropout", "kept epoch", f"dev {self._metric}"]
        rows = []
        for i, one in enumerate(progress.members):
            score = "diverged" if one.status == "diverged" else "-" if one.score is None else f"{one.score:.4f}"
            rows.append([i, one.seed, f"{one.learning_rate:g}", f"{one.l2:g}", f"{one.dropout:g}", one.epoch, score])
        self.say(table(header, rows))
