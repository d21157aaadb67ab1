"""The PyTorch process of one row. It tries each way to run the twin, and keeps the fastest. It never imports JAX."""

import json
import math
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import TypeVar

import numpy as np
import torch
from safetensors import safe_open

from experiments.benchmark.rows import BIGRU_FEATURES, ROWS, Row
from experiments.benchmark.worker import Work, seconds, serve
from experiments.twins.amrnn import AMRNN
from experiments.twins.config import Config
from experiments.twins.layers import Arrays, Batch, on_device
from experiments.twins.segbot import SegBot
from experiments.twins.training import Trainer
from rnncore_jax.allocator import keep_freed_memory

Module = TypeVar("Module", bound=torch.nn.Module)
_CORES = torch.get_num_threads()


def _part(arrays: Arrays, prefix: str) -> dict[str, np.ndarray]:
    return {name.removeprefix(prefix): array for name, array in arrays.items() if name.startswith(prefix)}


def _load(module: Module, weights: Arrays, device: str) -> Module:
    module.load_state_dict({name: torch.tensor(array) for name, array in weights.items()})
    return module.to(device)


def _model(
    arrays: Arrays, config: Config, device: str, train: bool, packed: bool, compiled: bool, members: int = 1
) -> Work:
    """Batches start on the host, as JAX's do, and each use copies them to the device."""
    twin, attention = (AMRNN, "hops") if "hops" in config else (SegBot, "point")
    numbers = sorted({name.partition("/")[0] for name in arrays} - {"weights"})
    on_host = [twin.batch(_part(arrays, f"{number}/")) for number in numbers]
    if device == "cuda":
        on_host = [{name: x.pin_memory() for name, x in batch.items()} for batch in on_host]
    models = [_load(twin(config, packed), _part(arrays, "weights/"), device).eval() for _ in range(members)]
    trainers = [Trainer(model) for model in models] if train else []
    for model in models if compiled else []:  # Dynamo does not trace nn.GRU, so the attention is what it can fuse.
        if matching := getattr(model, "matching", None):
            matching.compile(dynamic=True)
        else:
            setattr(model, attention, torch.compile(getattr(model, attention), dynamic=True))

    def batches() -> Iterator[Batch]:
        return (on_device(batch, device) for batch in on_host)

    if trainers:
        return lambda: [trainer.step(batch) for batch in batches() for trainer in trainers][-1].item()
    return lambda: [models[0].predict(batch).cpu() for batch in batches()]


def _bigru(row: Row, arrays: Arrays, device: str) -> Work:
    gru = _load(torch.nn.GRU(BIGRU_FEATURES, row.shape[2], bidirectional=True), _part(arrays, "gru."), device)
    x = torch.tensor(arrays["x"], device=device)

    def work() -> float:
        gru.zero_grad()
        loss = gru(x)[0].square().mean()
        loss.backward()
        return loss.item()

    return work


def _fastest(makers: dict[str, Callable[..., Work]]) -> tuple[str, str]:
    """The best way, and a label that adds the best thread count, which is left in force.

    Candidates take turns, so a slow spell of the machine cannot pick the winner.
    """
    threads = sorted({_CORES, max(_CORES // 2, 1), 1}, reverse=True)
    works = {name: make() for name, make in makers.items()}
    best = {(name, count): math.inf for name in works for count in threads}
    for margin in (2.0, 1.25, 1.0):  # After each round, those that are this far behind drop out.
        for name, count in best:
            torch.set_num_threads(count)
            if name.endswith("compiled") and best[name, count] == math.inf:
                works[name]()
            best[name, count] = min(best[name, count], seconds(works[name], 0.1))
        best = {setup: time for setup, time in best.items() if time <= margin * min(best.values())}
    way, count = next(iter(best))
    torch.set_num_threads(count)
    return way, f"{way}, {count} thread{'s' * (count > 1)}"


def best_model_work(arrays: Arrays, config: Config, device: str, train: bool, compiling: bool) -> tuple[Work, str]:
    """A pass of the twin over the batches in `arrays`, and its setup."""
    ways = {"padded": (False, False), "packed": (True, False)}
    ways |= {"padded, compiled": (False, True), "packed, compiled": (True, True)} if compiling else {}
    makers: dict[str, Callable[..., Work]]
    makers = {way: partial(_model, arrays, config, device, train, *flags) for way, flags in ways.items()}
    way, setup = _fastest(makers)
    return makers[way](members=config["members"] if train else 1), setup


def set_up_torch() -> None:
    keep_freed_memory()
    torch.set_flush_denormal(True)  # As XLA does.
    torch.backends.cudnn.allow_tf32 = False  # Plain products are true float32 already.


def main(name: str, path: str, compiling: str) -> None:
    if not (device := sys.stdin.readline().strip()):  # The driver names it once the JAX side has written `path`.
        return
    set_up_torch()
    row = ROWS[name]
    with safe_open(Path(path), "numpy") as file:
        arrays, config = {key: file.get_tensor(key) for key in file.keys()}, json.loads(file.metadata()["notes"])  # noqa: SIM118
    if row.work == "bigru":
        work = _bigru(row, arrays, device)
        _, setup = _fastest({"padded": lambda: work})
    else:
        work, setup = best_model_work(arrays, config, device, row.work == "train", bool(compiling))
    if device == "cuda":
        torch.cuda.reset_peak_memory_stats()
    facts = {"setup": setup, "version": torch.__version__}
    serve(work, facts, lambda: torch.cuda.max_memory_allocated() / 2**20 if device == "cuda" else None, {})


if __name__ == "__main__":
    main(*sys.argv[1:])
