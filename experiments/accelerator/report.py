"""The tables that `python -m experiments.accelerator` prints, and its advice."""

from collections.abc import Mapping, Sequence

from experiments.accelerator.cells import Figures
from rnncore_jax.nn.kernels.check import TOLERANCE
from rnncore_jax.text.display import table

Results = Mapping[str, Figures]  # By side.
_SIDES = ("scan", "kernel", "PyTorch")
_FLAGS = {"scan": "--recurrence fused", "kernel": "--recurrence kernel"}
GOALS = {"1": 1, "32": 10}  # Times cuDNN's speed, for so many members.


def failures(results: Results) -> dict[tuple[str, str], str]:
    """What went wrong, by side and cell."""
    found = {}
    for side, figures in results.items():
        for cell, figure in figures.items():
            subject, detail = cell.split()
            if isinstance(figure, str):
                found[side, cell] = figure
            elif subject == "parity" and not figure <= TOLERANCE[detail]:
                found[side, cell] = f"differs from the plain scan by {figure:.2g}, not at most {TOLERANCE[detail]}"
    return found


def report(results: Results, parity: Sequence[str], timings: Sequence[str], against_cudnn: bool) -> str:
    failed = failures(results)
    trusted = [side for side in _FLAGS if not any((side, cell) in failed for cell in parity)]

    def figures(cell: str, form: str) -> list[str]:
        own = [results[side].get(cell) for side in _SIDES]
        return ["-" if one is None else "failed" if isinstance(one, str) else format(one, form) for one in own]

    def advice(cell: str) -> list[str]:
        times = {side: float(results[side][cell]) for side in (*trusted, "PyTorch") if (side, cell) not in failed}
        theirs, members = times.pop("PyTorch", None), cell.split()[1]
        if not times:
            return ["-", "-", "-"]
        best = min(times, key=times.__getitem__)
        flags = f"--members {members} {_FLAGS[best]}"
        if theirs is None:
            return ["-", "-", flags]
        ratio, goal = theirs / times[best], GOALS.get(members) if against_cudnn else None
        return [f"{ratio:.2f}", "-" if goal is None else f"{goal}, {'met' if ratio >= goal else 'missed'}", flags]

    checks = table(["difference from the plain scan", *_SIDES], [[c.split()[1], *figures(c, ".1e")] for c in parity])
    header = ["model", "members", *(f"{side} ms" for side in _SIDES), "PyTorch / best", "goal", "flags to use"]
    times = table(header, [[*cell.split(), *figures(cell, ",.2f"), *advice(cell)] for cell in timings])
    notes = "\n".join(f"{side}, {cell}: {cause}" for (side, cell), cause in failed.items())
    return "\n\n".join([checks, times, notes]).strip()
