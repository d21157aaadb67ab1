"""Compile both models for accelerators that are not here, print the counts of their work, and hold those to limits."""

import argparse
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, get_args

import jax

from experiments.compilers import counts, targets
from experiments.compilers.programs import ModelName, Program, trace
from experiments.compilers.targets import Target
from rnncore_jax.errors import InputError
from rnncore_jax.nn.layouts import Layout
from rnncore_jax.text.display import table

MOST_LAUNCHES = 300  # With the kernel.
MOST_PER_STEP = 2.5  # What the scan launches beyond that, for each time step forward and again backward.
_MODELS = get_args(ModelName)


class Counts(NamedTuple):
    """None stands for what this target's compiler does not tell, or for a compiler that is missing."""

    walks: list[int]
    kernel_calls: int
    megabytes: float | None = None
    gathered: int | None = None
    launches: int | None = None
    host_loops: int | None = None
    cycles: int | None = None


def _programs(model: ModelName) -> list[Program]:
    return [
        Program(model, "train"),
        Program(model, "train", members=32, long=True),
        Program(model, "train", devices=4, members=2),  # Members and batches are each split two ways.
        Program(model, "predict"),
        Program(model, "predict", devices=4, members=4),
    ]


def count(program: Program, recurrence: Layout, target: Target) -> Counts:
    traced, walks = trace(program, recurrence, targets.devices(target, program.devices))
    if not targets.has_compiler(target):
        return Counts(walks, counts.kernel_calls(traced.lower(lowering_platforms=("tpu",)).as_text()))
    with tempfile.TemporaryDirectory() as dump:
        compiled = traced.lower().compile({"xla_dump_to": dump} if target == "h100" else None)
        thunks = [path.read_text() for path in Path(dump).glob("*thunk_sequence_after_thunk_passes.txt")]
    hlo = compiled.as_text() or ""
    megabytes = getattr(compiled.memory_analysis(), "temp_size_in_bytes") / 2**20  # noqa: B009 (it has no type)
    found = Counts(walks, counts.kernel_calls(hlo), megabytes, counts.gathered_elements(hlo))
    if target == "v5e":
        return found._replace(cycles=counts.estimated_cycles(hlo))
    (sequence,) = thunks
    return found._replace(launches=counts.launches(hlo), host_loops=counts.loops_on_the_host(sequence))


def per_step(scan: Counts, kernel: Counts) -> float | None:
    if scan.launches is None or kernel.launches is None:
        return None
    return (scan.launches - kernel.launches) / sum(scan.walks)


def breaches(program: Program, scan: Counts, kernel: Counts) -> Iterator[str]:
    if scan.kernel_calls:
        yield "auto chose a kernel that nobody has timed"
    # Before compiling, layers of one shape still share one function.
    if kernel.kernel_calls != len(kernel.walks) and (kernel.megabytes is not None or not kernel.kernel_calls):
        yield f"{kernel.kernel_calls} kernel calls for {len(kernel.walks)} walks"
    if (kernel.launches or 0) > MOST_LAUNCHES:
        yield f"the kernel's program has {kernel.launches} launches, not at most {MOST_LAUNCHES}"
    # Where a step has megabytes to read, XLA rightly spends a launch to read them just once.
    if (per_step(scan, kernel) or 0) > MOST_PER_STEP and not program.long:
        yield f"the scan has {per_step(scan, kernel):.2f} launches a time step, not at most {MOST_PER_STEP}"
    # Decoding stops when its rows are done, which the host may have to decide. The kernel has that loop too.
    if (scan.host_loops or 0) > (0 if program.work == "train" else kernel.host_loops or 0):
        yield "a loop of the scan is outside the command buffers"
    if program.work == "train" and max(scan.gathered or 0, kernel.gathered or 0) > 2 * program.members:
        yield "the devices exchange more than gradients and losses"


def _cells(program: Program, scan: Counts, kernel: Counts) -> list[object]:
    def shown(value: float | None, decimals: int = 0) -> str:
        return "-" if value is None else f"{value:,.{decimals}f}"

    work = [shown(one.cycles if one.launches is None else one.launches) for one in (scan, kernel)]
    memory = f"{shown(scan.megabytes)} / {shown(kernel.megabytes)}"
    return [
        program,
        program.devices,
        program.members,
        sum(scan.walks),
        *work,
        shown(per_step(scan, kernel), 2),
        memory,
    ]


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m experiments.compilers", description=__doc__)
    parser.add_argument("--model", nargs="+", choices=_MODELS, default=_MODELS)
    parser.add_argument("--quick", action="store_true", help="only the train step of one member on one device")
    args = parser.parse_args(argv)
    programs = [program for model in args.model for program in _programs(model)[: 1 if args.quick else None]]
    try:
        targets.set_up()
    except InputError as error:
        parser.exit(2, f"compilers: {error}\n")
    faults = []
    for target in get_args(Target):
        rows = []
        for program in programs:
            name = f"{target}, {program}, {program.devices} devices"
            print(name, file=sys.stderr)
            scan, kernel = count(program, "auto", target), count(program, "kernel", target)
            faults += [f"{name}: {fault}" for fault in breaches(program, scan, kernel)]
            rows.append(_cells(program, scan, kernel))
        if not targets.has_compiler(target):
            print(f"{target}: NOT COMPILED, since libtpu is not installed. {2 * len(rows)} programs were only lowered.")
            continue
        unit = "launches" if target == "h100" else "cycles"
        header = ["program", "devices", "members", "time steps", f"scan {unit}", f"kernel {unit}", "per step", "MB"]
        print(f"{target}, JAX {jax.__version__}\n{table(header, rows)}", flush=True)
    print("\n".join(faults) or "every count is within its limit")
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
