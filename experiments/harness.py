"""Runs an experiment as a command that computes one table, a row at a time.

An experiment gives `run` a function for each row. Each result is kept as a JSON file, so a command that was stopped
goes on from its first missing row.
"""

import argparse
import json
import os
import platform
import sys
import textwrap
import time
from collections.abc import Callable, Mapping, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple, TypedDict, TypeVar

import jax

from rnncore_jax.ensemble import AnyModel
from rnncore_jax.errors import InputError
from rnncore_jax.model.statistics import Scores
from rnncore_jax.nn.scan import Recurrence
from rnncore_jax.runtime import VERSION
from rnncore_jax.runtime.process import speed_up
from rnncore_jax.store.files import write_bytes
from rnncore_jax.text.display import table

Result = TypeVar("Result", bound=Mapping[str, object])  # What a row's JSON file holds.
Cells = list[list[object]]  # Lines of a printed table.

_LINE_WIDTH = 100
_DRIVE_LENGTH = len("C:")  # A ":/" within a Windows drive's name is no URL's.


class Options(TypedDict, total=False):
    """Lists the settings of `fit` that experiments choose, with their types."""

    preset: str
    hidden: int
    layers: int
    reader: str
    hops: int
    attention: str
    negation: bool
    relevance: bool
    proximity: bool
    evidence: bool
    normalization: str
    prune: int
    embedding_size: int
    hashes: int
    neighbours: int
    cohesion: bool
    content: bool
    openings: bool
    repetition: bool
    structure: bool
    regularity: float
    hazard_offset: float
    window: int
    normalize_inputs: bool
    split_sentences: bool
    l2: float
    vectors: str
    encoder: str
    encoder_layers: int
    fine_tune: bool
    epochs: int
    patience: int
    batch_size: int
    buckets: int
    max_words: int
    schedule: str
    warmup: int
    learning_rate: float | tuple[float, ...]
    encoder_learning_rate: float
    weight_decay: float
    dropout: float
    word_dropout: float
    update_bias: float
    average: float
    members: int
    seed: int
    resample: str
    calibrate: bool
    recurrence: Recurrence


class Described(TypedDict, total=False):
    """Holds a model's config, and each member's seed, kept epoch and dev score."""

    config: dict[str, object]
    runs: list[dict[str, object]]


class Place(NamedTuple):
    """Tells a row where to read its inputs and where to write."""

    data_dir: Path | None  # Without one, corpora are downloaded.
    out: Path  # The row's own run folder.
    glove_file: Path | None = None
    rst_dt: Path | None = None  # The folder of the LDC's corpus, which cannot be downloaded.

    @property
    def glove(self) -> str:
        """Return the path of GloVe's vectors, or refuse a command that did not give one."""
        if self.glove_file is None:
            raise InputError(f"row {self.out.name} needs --glove FILE, with GloVe 6B's vectors of 100 dimensions")
        return str(self.glove_file)


def environment() -> dict[str, object]:
    """Describe the device and the library versions, which every result records."""
    processor = platform.processor() or platform.machine()
    if (info := Path("/proc/cpuinfo")).exists() and "model name" in (text := info.read_text()):
        processor = text.split("model name")[1].partition(":")[2].partition("\n")[0].strip()
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    device = f"{processor}, {cores} cores" if jax.default_backend() == "cpu" else jax.devices()[0].device_kind
    versions = {name: version(name) for name in ("jax", "flax", "optax", "numpy")}
    return {
        "device": device,
        "devices": jax.device_count(),
        "versions": {"python": platform.python_version(), "segbot-amrnn-jax": VERSION, **versions},
    }


def describe(model: AnyModel) -> Described:
    """Return the facts about a trained model that a result records."""
    return {"config": model.config.as_json(), "runs": [member.as_json() for member in model.members]}


def percent(value: float) -> str:
    return f"{100 * value:.1f}"


def mean_of_members(scores: Scores) -> str:
    """Format the members' mean score and its standard deviation in percent, or a dash for a single member."""
    members = scores["members"]
    return f"{percent(members['mean'])} ± {percent(members['deviation'])}" if len(members["scores"]) > 1 else "-"


def print_differences(differences: Sequence[str]) -> None:
    """Print a list of the ways in which an experiment's protocol differs from its paper's."""
    print("\nDifferences from the paper's protocol:\n")
    for difference in differences:
        print(textwrap.fill(difference, _LINE_WIDTH, initial_indent="- ", subsequent_indent="  "))


def run(
    module: str,
    summary: str | None,
    rows: Mapping[str, Callable[[Place], Result]],
    header: Sequence[str],
    cells: Callable[[str, Result], Cells],
    argv: Sequence[str] | None = None,
    *,
    name: str | None = None,
    needs: Mapping[str, Sequence[str]] | None = None,
) -> tuple[Path, dict[str, Result]]:
    """Read the command's flags, compute the rows that have no result yet, and print all rows that have one.

    `module` is the command's name within `experiments`, such as "tables.scaling", and `summary` opens its help.
    `cells` turns a row's name and result into lines of the table, under `header`.
    Results go to runs/NAME unless `--out` is given. `name` is by default the last part of `module`.
    `needs` lists the flags that some rows need, of "--glove" and "--rst-dt". Without them such a row is left out.

    Returns the folder of the results, and the results by row.
    """
    name = name or module.rpartition(".")[2]
    parser = argparse.ArgumentParser(prog=f"python -m experiments.{module}", description=summary)
    parser.add_argument("--data-dir", type=Path, help="a folder with one subfolder per corpus (default: download)")
    parser.add_argument("--glove", type=Path, metavar="FILE", help="for the rows that use GloVe")
    needs = needs or {}
    if any("--rst-dt" in flags for flags in needs.values()):
        parser.add_argument("--rst-dt", type=Path, metavar="DIR", help="the RST Discourse Treebank, LDC2002T07")
    parser.add_argument("--out", type=Path, default=Path("runs", name), help="(default: %(default)s)")
    parser.add_argument("--only", nargs="+", choices=list(rows), metavar="ROW", help=", ".join(rows))
    args = parser.parse_args(argv)
    if ":/" in args.out.as_posix()[_DRIVE_LENGTH:]:
        parser.error("--out must be a local folder")
    if argv is None:  # Otherwise the process is the caller's, and may have started JAX already.
        speed_up()

    args.out.mkdir(parents=True, exist_ok=True)
    files = {row: args.out / f"{row}.json" for row in rows}
    for row in args.only or rows:
        missing = [flag for flag in needs.get(row, ()) if vars(args)[flag[2:].replace("-", "_")] is None]
        if missing and not files[row].exists():
            message = f"row {row} needs {' and '.join(missing)}"
            if args.only:
                parser.exit(2, f"{name}: {message}\n")
            print(f"== {message}, and is left out", file=sys.stderr)
        elif not files[row].exists():
            print(f"== {row}", file=sys.stderr)
            started = time.monotonic()
            try:
                result = rows[row](Place(args.data_dir, args.out / row, args.glove, vars(args).get("rst_dt")))
            except InputError as error:
                parser.exit(2, f"{name}: {error}\n")
            record = {**result, "seconds": round(time.monotonic() - started), **environment()}
            write_bytes(files[row], json.dumps(record, indent=1).encode())

    results = {row: json.loads(file.read_bytes()) for row, file in files.items() if file.exists()}
    print(table(header, [line for row, result in results.items() for line in cells(row, result)]))
    return args.out, results
