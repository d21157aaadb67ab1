"""The JAX process of one row. It also writes the weights and batches that the PyTorch process reads."""

import sys
import time
from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

from experiments.benchmark.cases import Case, model_case
from experiments.benchmark.rows import BIGRU_FEATURES, ROWS, Row
from experiments.benchmark.worker import Makers, Work, seconds, serve
from experiments.bridge import twin_arrays, twin_config
from experiments.harness import environment
from rnncore_jax import runtime
from rnncore_jax.model.storage import write_arrays
from rnncore_jax.model.torch_format import export_gru
from rnncore_jax.nn.bigru import Layers, bigru, init_bigru
from rnncore_jax.nn.layouts import Scan
from rnncore_jax.process import speed_up
from rnncore_jax.train.step import Recipe, init_state
from rnncore_jax.train.stepper import Stepper

_LAYOUTS = (Scan("split"), Scan("plain"), *(Scan("fused", unroll) for unroll in (4, 8, 16, 32)))


def train_work(case: Case) -> Work:
    """The loop's own step, fed from host arrays as the loop feeds it. It has one device, as the twin has."""
    recipe, batches = Recipe(case.model.params.config, case.loss), case.batches(1)
    stepper = Stepper(recipe, jax.jit(partial(init_state, recipe))(case.model.params), jax.devices()[:1])
    stepper.prepare(case.model.usable, batches[:1])
    return lambda: stepper.run(batches, interrupted=lambda: False)


def for_the_twin(case: Case) -> dict[str, np.ndarray]:
    """The weights and the batches, under the names that `torch_side` reads."""
    arrays = {f"weights/{name}": np.asarray(x) for name, x in case.first_member.items()}
    for i, batch in enumerate(case.batches(1)):
        arrays |= {f"{i}/{name}": x for name, x in twin_arrays(batch).items()}
    return arrays


def _model(row: Row, path: Path, data_dir: Path | None) -> tuple[Makers, dict[str, float]]:
    case = model_case(row, data_dir)
    batches = case.batches(1)
    write_arrays(path, for_the_twin(case), twin_config(case.model.config))
    facts: dict[str, float] = {"calls": len(batches)}
    if row.work == "train":
        return {"jax": partial(train_work, case)}, facts
    members = case.model.predictors

    def predict() -> object:
        return [jax.device_get(case.predict(members, batch)[0]) for batch in batches]

    return {"jax": lambda: predict}, facts


def _flax(x: jax.Array, hidden: int) -> Work:
    from flax import linen

    stock = linen.Bidirectional(*(linen.RNN(linen.GRUCell(hidden)) for _ in range(2)), time_major=True)  # type: ignore
    variables = jax.jit(stock.init)(jax.random.key(0), x[:1])
    step = runtime.compiled(jax.value_and_grad(lambda v, x: jnp.mean(jnp.asarray(stock.apply(v, x)) ** 2)))
    return lambda: jax.block_until_ready(step(variables, x))


def _matmul(size: int) -> Work:
    square, product = jnp.ones((size, size)), jax.jit(jnp.matmul)
    return lambda: product(square, square).block_until_ready()


def _bigru(row: Row, path: Path, sweep: bool) -> tuple[Makers, dict[str, float]]:
    batch, steps, hidden = row.shape
    x = np.random.default_rng(0).standard_normal((steps, batch, BIGRU_FEATURES), np.float32)  # Time-major suits both.
    layers = jax.jit(lambda: init_bigru(jax.random.key(0), "gru", BIGRU_FEATURES, hidden, 1, reset_after=True))()
    write_arrays(path, {"x": x, **export_gru("gru", layers)})
    inputs = jax.device_put((x, np.ones((batch, steps), bool)))

    def ours(scan: Scan) -> Work:
        def loss(layers: Layers, x: jax.Array, mask: jax.Array) -> jax.Array:
            return jnp.mean(bigru(layers, x.swapaxes(0, 1), mask, scan)[-1].swapaxes(0, 1) ** 2)

        step = runtime.compiled(jax.value_and_grad(loss))
        return lambda: jax.block_until_ready(step(layers, *inputs))

    size = 2048 if jax.default_backend() == "cpu" else 8192
    makers: Makers = {"jax": partial(ours, Scan()), "flax": partial(_flax, inputs[0], hidden)}
    makers["matmul"] = partial(_matmul, size)
    for scan in _LAYOUTS * sweep:
        makers[scan.layout + f", unroll {scan.unroll}" * (scan.layout == "fused")] = partial(ours, scan)
    # Two directions of three gates: input products forward and for the weights, recurrent ones for the state too.
    operations = 2 * batch * steps * 2 * 3 * hidden * (2 * BIGRU_FEATURES + 3 * hidden)
    return makers, {"calls": 1, "matmuls": operations / (2 * size**3)}


def set_up_jax() -> None:
    speed_up(cache=False)
    jax.config.update("jax_enable_compilation_cache", False)
    jax.config.update("jax_default_matmul_precision", "highest")  # True float32 on accelerators, as on the other side.


def main(name: str, path: str, data_dir: str, sweep: str) -> None:
    set_up_jax()
    row, folder = ROWS[name], Path(data_dir) if data_dir else None
    makers, facts = _bigru(row, Path(path), bool(sweep)) if row.work == "bigru" else _model(row, Path(path), folder)
    started = time.perf_counter()
    work = makers.pop("jax")()
    work()
    first = time.perf_counter() - started
    facts["compile_s"] = max(first - seconds(work, 0), 0)

    def device_peak() -> float | None:
        return (jax.devices()[0].memory_stats() or {}).get("peak_bytes_in_use", 0) / 2**20

    serve(work, {**facts, **environment(), "platform": jax.default_backend()}, device_peak, makers)


if __name__ == "__main__":
    main(*sys.argv[1:])
