"""The results as Markdown, as JSON and as a picture."""

import json
import statistics
from collections.abc import Sequence
from pathlib import Path

from experiments.benchmark.results import Result
from rnncore_jax.plots import figure
from rnncore_jax.text.display import table

KINDS = {"run": "whole run", "train": "model", "predict": "model", "single": "model", "bigru": "bigru"}
_COLOURS = {"whole run": "#1c3f87", "model": "#4285f4", "bigru": "#9aa5b5"}


def _of_kind(rows: Sequence[Result], kind: str) -> list[Result]:
    return [row for row in rows if row["kind"] == kind]


def geometric_mean(rows: Sequence[Result]) -> float | None:
    """Of the model rows alone. One tiny BiGRU row would lift it by more than any model gains."""
    ratios = [row["ratio"] for row in _of_kind(rows, "model")]
    return statistics.geometric_mean(ratios) if ratios else None


def as_json(rows: Sequence[Result]) -> str:
    return json.dumps({"rows": rows, "geometric_mean": geometric_mean(rows)})


def as_markdown(rows: Sequence[Result]) -> str:
    first = rows[0]
    versions = ", ".join(f"{name} {version}" for name, version in first["versions"].items())
    parts = [f"{first['device']} (PyTorch on {first['torch_device']}); {versions}"]
    if runs := _of_kind(rows, "whole run"):
        header = ["whole run", "JAX s", "PyTorch s", "ratio", "epochs", "dev score", "s to the same score", "ratio"]
        parts.append(table([*header, "peak MB", "PyTorch's best"], map(_run_cells, runs)))
    timed = ["JAX ms", "PyTorch ms", "ratio", "compile s", "peak MB"]
    if models := _of_kind(rows, "model"):
        cells = [[*_timed_cells(row), row["jax_setup"], row["torch_setup"]] for row in models]
        parts.append(table(["model row", *timed, "JAX's best", "PyTorch's best"], cells))
        worst = min(row["ratio"] for row in models)
        parts.append(f"Geometric mean of the model rows: {geometric_mean(rows):.2f}. The worst: {worst:.2f}.")
    if grus := _of_kind(rows, "bigru"):
        cells = [[*_timed_cells(row), f"{row['share_of_peak']:.0%}", _others(row)] for row in grus]
        parts.append(table(["BiGRU alone", *timed, "of matmul peak", "others"], cells))
    return "\n\n".join([*parts, "A pair of figures is JAX / PyTorch."])


def _run_cells(row: Result) -> list[object]:
    return [
        row["name"],
        f"{row['jax_ms'] / 1000:.1f}",
        f"{row['torch_ms'] / 1000:.1f}",
        f"{row['ratio']:.2f}",
        row["epochs"],
        f"{100 * row['jax_dev_score']:.1f} / {100 * row['torch_dev_score']:.1f}",
        f"{row['jax_ms_to_score'] / 1000:.0f} / {row['torch_ms_to_score'] / 1000:.0f}",
        f"{row['ratio_to_score']:.2f}",
        _memory(row),
        row["torch_setup"],
    ]


def _timed_cells(row: Result) -> list[str]:
    ours = f"{_milliseconds(row['jax_ms'])} ±{row['jax_spread']:.0%}"
    theirs = f"{_milliseconds(row['torch_ms'])} ±{row['torch_spread']:.0%}"
    return [row["name"], ours, theirs, f"{row['ratio']:.2f}", f"{row['compile_s']:.1f}", _memory(row)]


def _milliseconds(value: float) -> str:
    return f"{value:,.{2 if value < 10 else 1 if value < 100 else 0}f}"


def _memory(row: Result) -> str:
    return f"{row['jax_mb']:.0f} / {row['torch_mb']:.0f}"


def _others(row: Result) -> str:
    return "; ".join(f"{name} {_milliseconds(value)} ms" for name, value in row["others_ms"].items())


def write(rows: Sequence[Result], folder: Path) -> None:
    (folder / "benchmark.md").write_text(as_markdown(rows) + "\n", "utf-8")
    (folder / "benchmark.json").write_text(as_json(rows) + "\n", "utf-8")
    _plot(rows, folder / "benchmark.png")


def _plot(rows: Sequence[Result], path: Path) -> None:
    picture = figure(7.5, 1.2 + 0.26 * len(rows))
    axes = picture.subplots()
    for kind, colour in _COLOURS.items():
        if own := _of_kind(rows, kind):
            widths = [row["ratio"] - 1 for row in own]
            bars = axes.barh([row["name"] for row in own], widths, left=1, color=colour)
            axes.bar_label(bars, [f"{row['ratio']:.1f}" for row in own], padding=3)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:g}")
    axes.margins(x=0.12, y=0.01)
    axes.invert_yaxis()
    axes.set(xlabel="PyTorch's time over ours", title=rows[0]["device"])
    picture.savefig(path)
