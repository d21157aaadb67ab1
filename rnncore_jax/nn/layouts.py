"""The ways to run a recurrence."""

from typing import Literal, NamedTuple

Layout = Literal["auto", "split", "fused", "kernel", "plain"]


class Scan(NamedTuple):
    """How to run a recurrence. Every choice gives the same numbers up to rounding.

    `split` suits a CPU: a scan per direction, which keeps its gates and so does the least arithmetic.
    `fused` suits an accelerator, where launches dominate: one product a step for all gates and both directions.
    `auto` picks between those two when the program is lowered; `unroll` applies to `fused` alone.
    `kernel` runs a whole sequence as one Pallas call. `auto` never picks it, since it has not been timed on any device.
    `plain` is the scan under ordinary autodiff: the derivative's oracle, and the only one with a forward mode.
    """

    layout: Layout = "auto"
    unroll: int = 16

    @property
    def wants_kernel(self) -> bool:
        """Say whether a CPU should run the C++ kernels, where they can serve."""
        return self.layout in ("auto", "kernel")
