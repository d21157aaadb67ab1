"""Heat maps and training curves as matplotlib figures."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, cast

import numpy as np
from jaxtyping import Float

from rnncore_jax.errors import require
from rnncore_jax.model.locations import Folder, locate, on_disk
from rnncore_jax.text.display import one_line
from rnncore_jax.text.files import read_lines
from rnncore_jax.text.records import json_records
from rnncore_jax.train.progress import EpochRecord

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_LABELS = 120


def figure(width: float, height: float) -> "Figure":
    """A figure that needs no screen and no global state. Save it with `savefig`."""
    return require("matplotlib.figure", "plots").Figure(figsize=(width, height), dpi=120, layout="constrained")


def heat_map(
    values: Float[np.ndarray, "rows columns"], rows: Sequence[str], columns: Sequence[str], scale: str
) -> "Figure":
    def short(label: str) -> str:
        return one_line(label) if len(label) <= 24 else f"{one_line(label)[:23]}…"

    picture = figure(3 + 0.22 * min(max(len(columns), 12), _MOST_LABELS), 2 + 0.35 * len(rows))
    axes = picture.subplots()
    picture.colorbar(axes.imshow(values, cmap="Blues", aspect="auto", vmin=min(0, values.min())), label=scale)
    axes.set_yticks(range(len(rows)), map(short, rows), parse_math=False)
    if len(columns) <= _MOST_LABELS:
        axes.set_xticks(range(len(columns)), map(short, columns), rotation=90, parse_math=False)
    return picture


def plot_training(folder: Folder) -> "Figure":
    """A figure of each member's training loss and dev score by epoch, from a run's folder."""
    path = locate(folder) / "metrics.jsonl"
    with on_disk(path) as local:
        history = [cast(EpochRecord, record) for _, record in json_records(read_lines(local), path)]
    panels = {"training loss": [record["loss"] for record in history]}
    if history[0]["dev"]:
        panels["dev score"] = [record["dev"] or [] for record in history]
    picture = figure(4.5 * len(panels), 3.2)
    for axes, (label, values) in zip(picture.subplots(1, len(panels), squeeze=False)[0], panels.items()):
        axes.plot([record["epoch"] for record in history], np.array(values, float), ".-")
        axes.set(xlabel="epoch", ylabel=label)
        axes.locator_params(axis="x", integer=True)
    return picture
