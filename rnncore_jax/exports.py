"""A package's public names, imported on first use. So `--help`, and the PyTorch twins, do without JAX."""

import importlib
from collections.abc import Callable, Collection


def on_first_use(package: str, names: Collection[str]) -> Callable[[str], object]:
    """A `__getattr__` for the package, which finds these names in its module `api`."""

    def find(name: str) -> object:
        if name not in names:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"{package}.api"), name)

    return find
