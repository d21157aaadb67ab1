"""`python -m experiments.accelerator`, and the counting behind `python -m experiments.compilers`."""

import os
import re
import sys

import pytest

from experiments.accelerator.cells import OUT_OF_TIME, measure
from experiments.accelerator.report import report
from experiments.compilers import counts
from experiments.compilers.__main__ import Counts, breaches
from experiments.compilers.programs import Program
from tests.support import QUICK_COMPILING, python

SIDE = """if True:
    import os, sys, time
    for cell in sys.argv[1:]:
        print("a library's chatter")
        {"raises": lambda: 1 / 0, "dies": lambda: os._exit(7), "hangs": lambda: time.sleep(99)}.get(cell, int)()
        print("figure", len(cell), flush=True)"""
HLO = """
%body (state: (s32[], f32[4])) -> (s32[], f32[4]) {
  %state = (s32[], f32[4]{0}) parameter(0)
  %x = f32[4]{0} get-tuple-element(%state), index=1
  %a = f32[4]{0} fusion(%x), kind=kLoop, calls=%inner, backend_config={"estimated_cycles":"10"}
  %b = f32[4]{0} custom-call(%a), custom_call_target="mosaic_gpu_v2"
  ROOT %next = (s32[], f32[4]{0}) tuple(%x, %b)
}

ENTRY %main (x: f32[4]) -> f32[4] {
  %x = f32[4]{0} parameter(0)
  %loop = (s32[], f32[4]{0}) while(%x), condition=%more, body=%body, backend_config={"known_trip_count":{"n":"7"}}
  %open = (s32[], f32[4]{0}) while(%x), condition=%more, body=%body
  ROOT %all = (f32[4]{0}, f32[3,4]{1,0}) all-gather-start(%x), dimensions={0}
}
"""


def test_a_failing_cell_does_not_stop_the_others():
    assert measure([sys.executable, "-c", SIDE], ["a", "raises", "bb", "dies", "ccc", "hangs", "d"], seconds=4) == {
        "a": 1,
        "raises": "ZeroDivisionError: division by zero",
        "bb": 2,
        "dies": "the process ended with status 7",
        "ccc": 3,
        "hangs": OUT_OF_TIME,
        "d": OUT_OF_TIME,
    }


@pytest.mark.parametrize(
    ("difference", "advice"),
    [
        (1e-6, "12.00 | 10, met | --members 32 --recurrence kernel"),
        (0.1, "4.00 | 10, missed | --members 32 --recurrence fused"),
    ],
)
def test_the_fastest_side_with_parity_is_advised(difference, advice):
    results = {
        "scan": {"parity float32": 0.0, "segbot 32": 3.0, "amrnn 1": "no memory"},
        "kernel": {"parity float32": difference, "segbot 32": 1.0, "amrnn 1": "no memory"},
        "PyTorch": {"parity float32": 0.0, "segbot 32": 12.0, "amrnn 1": 5.0},
    }
    printed = re.sub(" +", " ", report(results, ["parity float32"], ["segbot 32", "amrnn 1"], against_cudnn=True))
    assert f"| segbot | 32 | 3.00 | 1.00 | 12.00 | {advice} |" in printed
    assert "| amrnn | 1 | failed | failed | 5.00 | - | - | - |" in printed
    assert "scan, amrnn 1: no memory" in printed
    assert ("kernel, parity float32: differs" in printed) == (difference > 1e-4)


def test_the_goal_is_judged_only_against_cudnn():
    results = {side: {"segbot 1": 2.0} for side in ("scan", "kernel", "PyTorch")}
    assert "| 1.00 | 1, met |" in re.sub(" +", " ", report(results, [], ["segbot 1"], against_cudnn=True))
    assert "| 1.00 | - |" in re.sub(" +", " ", report(results, [], ["segbot 1"], against_cudnn=False))


@pytest.mark.slow
def test_the_command_runs_small_on_a_cpu():
    pytest.importorskip("torch")
    quickly = os.environ | {"XLA_FLAGS": QUICK_COMPILING}
    result = python("-m", "experiments.accelerator", "--members", 2, "--minutes", 30, env=quickly)
    assert result.returncode == 0, result.stdout + result.stderr
    assert "JAX sees no accelerator" in result.stdout
    assert len(re.findall(r"\| 2 +(?:\| [\d.,]+ +){4}\| - +\| --members 2 --recurrence", result.stdout)) == 2


def test_a_loops_body_counts_once_a_turn():
    assert (counts.launches(HLO), counts.estimated_cycles(HLO)) == (7 * 2 + 2 + 1, 80)
    assert (counts.kernel_calls(HLO), counts.gathered_elements(HLO)) == (1, 12)
    assert counts.loops_on_the_host("000: kCommandBuffer\n    001: kWhile [source]\n002: kWhile [sink]\n") == 1


@pytest.mark.parametrize(
    ("scan", "kernel", "breach"),
    [
        ({}, {}, None),
        ({"kernel_calls": 1}, {}, "auto chose a kernel"),
        ({}, {"kernel_calls": 4}, "4 kernel calls for 2 walks"),
        ({}, {"launches": 301}, "301 launches"),
        ({"launches": 802}, {}, "2.51 launches a time step"),
        ({"host_loops": 1}, {"host_loops": 1}, "outside the command buffers"),
        ({}, {"gathered": 64}, "more than gradients"),
    ],
)
def test_each_limit_is_held(scan, kernel, breach):
    fine = Counts([100, 100], kernel_calls=2, megabytes=1, gathered=0, launches=300, host_loops=0)
    scanning = fine._replace(**{"kernel_calls": 0, "launches": 800} | scan)
    found = list(breaches(Program("amrnn", "train"), scanning, fine._replace(**kernel)))
    assert [breach in one for one in found] == [True] * bool(breach)
