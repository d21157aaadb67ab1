"""What every experiment shares: its flags, a JSON file per row of its table, and resuming."""

import argparse
import dataclasses
import json
import os
import platform
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import jax

from rnncore_jax import runtime
from rnncore_jax.errors import InputError
from rnncore_jax.terminal import table
from rnncore_jax.train.model import Model
from rnncore_jax.train.storage import write_bytes

Result = dict[str, Any]


class Place(NamedTuple):
    data_dir: Path | None
    out: Path  # The row's own run folder.


def environment() -> dict[str, Any]:
    processor = platform.processor() or platform.machine()
    if (info := Path("/proc/cpuinfo")).exists() and "model name" in (text := info.read_text()):
        processor = text.split("model name")[1].partition(":")[2].partition("\n")[0].strip()
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    device = f"{processor}, {cores} cores" if jax.default_backend() == "cpu" else jax.devices()[0].device_kind
    versions = {name: version(name) for name in ("segbot-amrnn-jax", "jax", "flax", "optax", "numpy")}
    return {
        "device": device,
        "devices": jax.device_count(),
        "versions": {"python": platform.python_version(), **versions},
    }


def describe(model: Model[Any]) -> Result:
    """The config, and each member's seed, kept epoch and dev score."""
    return {"config": dataclasses.asdict(model.config), "runs": list(map(dataclasses.asdict, model.members))}


def percent(value: float) -> str:
    return f"{100 * value:.1f}"


def mean_of_members(scores: Result) -> str:
    members = scores["members"]
    return f"{percent(members['mean'])} ± {percent(members['deviation'])}" if len(members["scores"]) > 1 else "-"


def run(
    name: str,
    summary: str | None,
    rows: Mapping[str, Callable[[Place], Result]],
    header: Sequence[str],
    cells: Callable[[str, Result], list[list[Any]]],
    argv: Sequence[str] | None = None,
) -> tuple[Path, dict[str, Result]]:
    """Compute the rows that have no result yet, and print all that have one. Returns their folder and them."""
    parser = argparse.ArgumentParser(prog=f"python -m experiments.{name}", description=summary)
    parser.add_argument("--data-dir", type=Path, help="a folder with one subfolder per corpus (default: download)")
    parser.add_argument("--out", type=Path, default=Path("runs", name), help="(default: %(default)s)")
    parser.add_argument("--only", nargs="+", choices=list(rows), metavar="ROW", help=", ".join(rows))
    args = parser.parse_args(argv)
    if argv is None:
        runtime.set_up_process()
    args.out.mkdir(parents=True, exist_ok=True)
    files = {row: args.out / f"{row}.json" for row in rows}
    for row in args.only or rows:
        if not files[row].exists():
            print(f"== {row}", file=sys.stderr)
            started = time.monotonic()
            try:
                result = rows[row](Place(args.data_dir, args.out / row))
            except InputError as error:
                parser.exit(2, f"{name}: {error}\n")
            result |= {"seconds": round(time.monotonic() - started), **environment()}
            write_bytes(files[row], json.dumps(result, indent=1).encode())
    results = {row: json.loads(file.read_bytes()) for row, file in files.items() if file.exists()}
    print(table(header, [line for row, result in results.items() for line in cells(row, result)]))
    return args.out, results
