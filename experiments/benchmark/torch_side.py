"""The PyTorch process of one row. It tries each way to run the twin, and keeps the fastest. It never imports JAX."""

import json
import sys
from pathlib import Path

import torch
from safetensors.torch import load_file

from experiments.benchmark.handover import Handover
from experiments.benchmark.rows import BIGRU_FEATURES, Row
from experiments.benchmark.twin_work import Setup, best_setup, fastest, model_work, set_up_torch, thread_counts
from experiments.benchmark.worker import Work, serve


def _bigru(row: Row, path: Path, device: str) -> tuple[Work, Setup]:
    arrays = load_file(path.with_suffix(".safetensors"), device)
    x, gru = arrays.pop("x"), torch.nn.GRU(BIGRU_FEATURES, row.shape[2], bidirectional=True, device=device)
    gru.load_state_dict({name.removeprefix("gru."): weight for name, weight in arrays.items()})

    def work() -> float:
        gru.zero_grad()
        loss = gru(x)[0].square().mean()
        loss.backward()
        return loss.item()

    return work, fastest({Setup(threads=threads): work for threads in thread_counts()})


def _model(row: Row, path: Path, device: str, compiling: bool) -> tuple[Work, Setup]:
    given, work = Handover.read(path), "train" if row.work == "run" else row.work
    setup = best_setup(given, work, device, compiling)
    return model_work(given, work, setup, device), setup


def main(fields: str, path: str, device: str, compiling: str) -> None:
    set_up_torch()
    row = Row(*json.loads(fields))
    if row.work == "bigru":
        work, setup = _bigru(row, Path(path), device)
    else:
        work, setup = _model(row, Path(path), device, bool(compiling))
    if device == "cuda":
        torch.cuda.reset_peak_memory_stats()
    facts = {"setup": str(setup), "setup_fields": setup, "version": torch.__version__}
    serve(work, facts, lambda: torch.cuda.max_memory_allocated() / 2**20 if device == "cuda" else None, {})


if __name__ == "__main__":
    main(*sys.argv[1:])
