"""Claiming an output folder for one run, so that nothing of another is overwritten."""

import hashlib
import json
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import filelock
import numpy as np

from rnncore_jax.errors import InputError
from rnncore_jax.train.devices import is_first_host, on_any_host
from rnncore_jax.train.storage import read_json, visible_files, write_json


def digest(parts: Iterable[Any]) -> str:
    """A short fingerprint of arrays and JSON values."""
    state = hashlib.sha256()
    for part in parts:
        state.update(np.ascontiguousarray(part).data if isinstance(part, np.ndarray) else json.dumps(part).encode())
    return state.hexdigest()[:16]


@contextmanager
def claim(folder: Path, settings: dict[str, Any], inputs: dict[str, str]) -> Iterator[None]:
    """Hold `folder` if it is empty, or if it has a run with these settings and these fingerprints of its inputs."""
    record, files = folder / "run.json", visible_files(folder)
    if files and not record.exists():
        raise InputError(f"{folder}: holds {files[0]}, which is not part of a run; choose a new or empty folder")
    with ExitStack() as stack:
        if is_first_host():
            folder.mkdir(parents=True, exist_ok=True)
            try:
                stack.enter_context(filelock.FileLock(folder / ".lock", timeout=0))
            except filelock.Timeout as error:
                raise InputError(f"{folder}: another run is using this folder") from error
        old = read_json(record) if record.exists() else {}
        if set(visible_files(folder)) - {"run.json", "metrics.jsonl"}:  # A run that saved nothing has no claim.
            _compare(folder, old, json.loads(json.dumps(settings)), inputs)
        elif is_first_host():
            write_json(record, {"settings": settings, "inputs": inputs})
        on_any_host(False)
        yield


def _compare(folder: Path, old: dict[str, Any], settings: dict[str, Any], inputs: dict[str, str]) -> None:
    """Only what the old run recorded is compared, so a setting added in a later release does not strand it."""
    differences = [f"other {name}" for name, value in old.get("inputs", {}).items() if inputs.get(name) != value]
    differences += [
        f"{name} {value}, not {settings.get(name)}"
        for name, value in old.get("settings", {}).items()
        if settings.get(name) != value
    ]
    if differences:
        raise InputError(f"{folder}: holds a run with {'; '.join(differences)}; choose another folder")
