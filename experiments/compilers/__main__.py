"""Compile both models for accelerators that are not here, print the counts of their work, and hold those to limits."""

import argparse
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, get_args

import jax

from experiments.compilers import counts, kernel_code, targets
from experiments.compilers.programs import ModelName, Program, trace
from experiments.compilers.targets import Target
from rnncore_jax.errors import InputError
from rnncore_jax.nn.scan import Recurrence
from rnncore_jax.text.display import table

MOST_LAUNCHES = 300  # With the kernel.
MOST_PER_STEP = 2.5  # What the scan launches beyond that, for each time step forward and again backward.
MOST_GIGABYTES = 5.8  # That a train step of 32 members writes, with the kernel and texts of the usual length.
_MANY_MEMBERS = 32
_LOGGED = 3  # The numbers that a step logs of each member: its loss, its gradient's norm and its learning rate.
_MODELS = get_args(ModelName)


class Counts(NamedTuple):
    """Holds the counts of one program's work.

    None stands for what this target's compiler does not tell, or for a compiler that is missing.
    """

    scans: list[int]  # The time steps of each pass through a GRU layer.
    kernel_calls: int
    megabytes: float | None = None  # Of temporary memory.
    gathered: int | None = None  # Elements in the largest array that devices exchange other than by summing it.
    launches: int | None = None
    host_loops: int | None = None  # Loops outside the command buffers.
    cycles: int | None = None
    gigabytes_written: float | None = None


def _programs(model: ModelName) -> list[Program]:
    """List a model's programs. `--quick` takes the first alone."""
    return [
        Program(model, "train"),
        Program(model, "train", members=_MANY_MEMBERS),
        Program(model, "train", members=_MANY_MEMBERS, long=True),
        Program(model, "train", devices=4, members=2),  # Members and batches are each split two ways.
        Program(model, "predict"),
        Program(model, "predict", devices=4, members=4),
    ]


def count(program: Program, recurrence: Recurrence, target: Target) -> Counts:
    """Compile a program for a target and count its work. Without the target's compiler, only lower it."""
    traced, scans = trace(program, recurrence, targets.devices(target, program.devices))
    if not targets.has_compiler(target):
        return Counts(scans, counts.kernel_calls(traced.lower(lowering_platforms=("tpu",)).as_text()))
    with tempfile.TemporaryDirectory() as dump:
        compiled = traced.lower().compile({"xla_dump_to": dump} if target == "h100" else None)
        thunks = [path.read_text() for path in Path(dump).glob("*thunk_sequence_after_thunk_passes.txt")]
    hlo = compiled.as_text() or ""
    megabytes = getattr(compiled.memory_analysis(), "temp_size_in_bytes") / 2**20  # noqa: B009 (it has no type)
    common = Counts(scans, counts.kernel_calls(hlo), megabytes, counts.gathered_elements(hlo))
    if target == "v5e":
        return common._replace(cycles=counts.estimated_cycles(hlo))
    (sequence,) = thunks
    return common._replace(
        launches=counts.launches(hlo),
        host_loops=counts.loops_on_the_host(sequence),
        gigabytes_written=counts.bytes_written(hlo) / 1e9,
    )


def per_step(scan: Counts, kernel: Counts) -> float | None:
    """Return how many more launches the scan has than the kernel, for each time step."""
    if scan.launches is None or kernel.launches is None:
        return None
    return (scan.launches - kernel.launches) / sum(scan.scans)


def breaches(program: Program, scan: Counts, kernel: Counts) -> Iterator[str]:
    """Name each limit that a program is past, given its counts with the scan and with the kernel."""
    if scan.kernel_calls:
        yield "auto chose the kernel with no card to try it on"
    # Before compiling, layers of one shape still share one function.
    if kernel.kernel_calls != len(kernel.scans) and (kernel.megabytes is not None or not kernel.kernel_calls):
        yield f"{kernel.kernel_calls} kernel calls for {len(kernel.scans)} scans"
    if (kernel.launches or 0) > MOST_LAUNCHES:
        yield f"the kernel's program has {kernel.launches} launches, not at most {MOST_LAUNCHES}"
    if (kernel.gigabytes_written or 0) > MOST_GIGABYTES and not program.long:
        yield f"the kernel's program writes {kernel.gigabytes_written:.2f} GB, not at most {MOST_GIGABYTES}"
    # Where a step has megabytes to read, XLA rightly spends a launch to read them just once.
    if (per_step(scan, kernel) or 0) > MOST_PER_STEP and program.members < _MANY_MEMBERS:
        yield f"the scan has {per_step(scan, kernel):.2f} launches a time step, not at most {MOST_PER_STEP}"
    # Decoding stops when its rows are done, which the host may have to decide. The kernel has that loop too.
    if (scan.host_loops or 0) > (0 if program.work == "train" else kernel.host_loops or 0):
        yield "a loop of the scan is outside the command buffers"
    if program.work == "train" and max(scan.gathered or 0, kernel.gathered or 0) > _LOGGED * program.members:
        yield "the devices exchange more than gradients and logged numbers"


def _cells(program: Program, scan: Counts, kernel: Counts) -> list[object]:
    """Format a program's line of the table."""

    def shown(value: float | None, decimals: int = 0) -> str:
        return "-" if value is None else f"{value:,.{decimals}f}"

    work = [shown(counted.cycles if counted.launches is None else counted.launches) for counted in (scan, kernel)]
    return [
        program,
        program.devices,
        program.members,
        sum(scan.scans),
        *work,
        shown(per_step(scan, kernel), 2),
        shown(scan.megabytes),
        shown(kernel.megabytes),
        shown(kernel.gigabytes_written, 2),
    ]


def _check_the_kernel(quick: bool) -> list[str]:
    """Print what the H100's compiler makes of each variant of the GRU kernel, and return the breaches."""
    rows = []
    faults = []
    for variant in kernel_code.accepted_variants()[: 1 if quick else None]:
        for direction, code in kernel_code.compile_kernels(variant).items():
            rows.append([variant, direction, *code])
            faults += [f"h100, {variant}, {direction}: {fault}" for fault in kernel_code.breaches(variant, code)]
    header = ["kernel", "pass", *(name.replace("_", " ") for name in kernel_code.KernelCode._fields)]
    print(f"h100, JAX {jax.__version__}\n{table(header, rows)}", flush=True)
    return faults


def main(argv: Sequence[str] | None = None) -> int:
    """Print the counts of every chosen program, and return 1 if any is past its limit."""
    parser = argparse.ArgumentParser(prog="python -m experiments.compilers", description=__doc__)
    parser.add_argument("--model", nargs="+", choices=[*_MODELS, "gru"], default=[*_MODELS, "gru"])
    parser.add_argument("--quick", action="store_true", help="only one train step of each model, and one kernel")
    args = parser.parse_args(argv)
    models = [model for model in _MODELS if model in args.model]
    programs = [program for model in models for program in _programs(model)[: 1 if args.quick else None]]
    try:
        targets.set_up()
    except InputError as error:
        parser.exit(2, f"compilers: {error}\n")
    faults = _check_the_kernel(args.quick) if "gru" in args.model else []
    for target in get_args(Target) if programs else ():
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
        header = ["program", "devices", "members", "time steps", f"scan {unit}", f"kernel {unit}", "per step"]
        header += ["scan MB", "kernel MB", "kernel GB written"]
        print(f"{target}, JAX {jax.__version__}\n{table(header, rows)}", flush=True)
    print("\n".join(faults) or "every count is within its limit")
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
