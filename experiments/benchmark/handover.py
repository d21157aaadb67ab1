"""The file in which the JAX process of a row gives the PyTorch process its weights and examples."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, Self, TypedDict

import numpy as np
from safetensors.numpy import load_file, save_file

from experiments.twins.config import Config
from experiments.twins.examples import Corpus, Table


class Gold(TypedDict):
    """A development document of SegBot's."""

    units: int
    starts: list[int]


class Handover(NamedTuple):
    config: Config
    members: Sequence[Mapping[str, np.ndarray]]  # A state dict for each.
    corpora: Mapping[str, Corpus]  # "train", and for a whole run "dev".
    steps: int  # In an epoch.
    gold: Sequence[Gold] = ()

    def write(self, path: Path) -> None:
        arrays = {f"{i}/{name}": x for i, member in enumerate(self.members) for name, x in member.items()}
        for part, (table, _) in self.corpora.items():
            arrays |= {f"{part}/{name}": x for name, x in table._asdict().items()}
        save_file({name: np.ascontiguousarray(x) for name, x in arrays.items()}, path.with_suffix(".safetensors"))
        examples = {part: corpus.examples for part, corpus in self.corpora.items()}
        path.with_suffix(".json").write_text(json.dumps([self.config, examples, self.steps, self.gold]))

    @classmethod
    def read(cls, path: Path) -> Self:
        arrays = load_file(path.with_suffix(".safetensors"))
        config, examples, steps, gold = json.loads(path.with_suffix(".json").read_text())

        def under(prefix: object) -> dict[str, np.ndarray]:
            return {name.partition("/")[2]: x for name, x in arrays.items() if name.startswith(f"{prefix}/")}

        corpora = {part: Corpus(Table(**under(part)), own) for part, own in examples.items()}
        return cls(config, list(map(under, range(config["members"]))), corpora, steps, gold)
