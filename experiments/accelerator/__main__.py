"""Check parity on this machine's accelerator, and time the scan, the kernel and PyTorch there. It needs no corpus."""

import argparse
import json
import subprocess
import sys
import time
from collections.abc import Sequence

from experiments.accelerator.cells import SIDE, measure
from experiments.accelerator.report import GOALS, failures, report
from experiments.benchmark.worker import share_one_gpu, torch_device

_PARITY = ["parity float32", "parity bfloat16"]
# The share of the time still left that each side may take. The scan compiles longest, and gets what the others leave.
_SHARES = {"PyTorch": 0.25, "kernel": 0.55, "scan": 1.0}


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m experiments.accelerator", description=__doc__)
    parser.add_argument("--members", type=int, nargs="+", default=[1, 8, 32], metavar="K", help="(default: 1 8 32)")
    parser.add_argument("--minutes", type=float, default=7.5, help="the most to take (default: %(default)s)")
    args = parser.parse_args(argv)
    if min(args.members) < 1 or not 0 < args.minutes < 10_000:
        parser.error("--members must be positive, and --minutes between 0 and 10,000")
    deadline = time.monotonic() + 60 * args.minutes
    share_one_gpu()
    machine = json.loads(subprocess.run([*SIDE, "describe"], stdout=subprocess.PIPE, check=True).stdout)
    platform, versions = machine["platform"], ", ".join(f"{name} {x}" for name, x in machine["versions"].items())
    print(f"{machine['device']} (PyTorch on {torch_device(platform)}); {versions}", flush=True)
    if platform == "cpu":
        print("JAX sees no accelerator. The models are made small, and the kernel is the CPU's.", flush=True)

    timings = [f"{model} {members}" for members in dict.fromkeys(args.members) for model in ("segbot", "amrnn")]
    goals_first = sorted(timings, key=lambda cell: cell.split()[1] not in GOALS)
    results = {}
    for side, share in _SHARES.items():
        print(f"measuring {side}", file=sys.stderr)
        cells = _PARITY[: 1 if side == "PyTorch" else None] + goals_first
        results[side] = measure([*SIDE, side, platform], cells, share * (deadline - time.monotonic()))
    print()
    print(report(results, _PARITY, timings, against_cudnn=platform == "gpu"))
    return 1 if failures(results) else 0


if __name__ == "__main__":
    sys.exit(main())
