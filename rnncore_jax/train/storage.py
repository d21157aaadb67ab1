"""Files that are either whole or absent, and that say which format they are in."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from rnncore_jax.errors import InputError

FORMAT = 1  # Of model folders and run folders. Raise it only with a migration; see docs/formats.md.


def write_bytes(path: Path, content: bytes) -> None:
    partial = path.with_name(f".{path.name}.partial")
    try:
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        partial.unlink(missing_ok=True)
        raise OSError(error.errno, error.strerror, str(path)) from error


def write_json(path: Path, content: Mapping[str, Any]) -> None:
    write_bytes(path, json.dumps({"format": FORMAT, **content}, indent=1).encode() + b"\n")


def read_json(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
        newer = content["format"] > FORMAT
    except (OSError, ValueError, KeyError, TypeError, RecursionError) as error:
        raise InputError(f"{path}: missing, truncated or damaged ({error})") from error
    if newer:
        raise InputError(f"{path}: format {content['format']} is newer than {FORMAT}; upgrade segbot-amrnn-jax")
    return content


def write_arrays(path: Path, arrays: Mapping[str, Any], notes: Any = None) -> None:
    """`notes` is any JSON value. Kept in the same file, it can never be out of step with the arrays."""
    tensors = {name: np.ascontiguousarray(array) for name, array in arrays.items()}
    write_bytes(path, safetensors.numpy.save(tensors, {"notes": json.dumps(notes)}))


def read_arrays(path: Path) -> tuple[dict[str, np.ndarray], Any]:
    try:
        with safetensors.safe_open(path, "numpy") as file:
            notes = json.loads((file.metadata() or {}).get("notes", "null"))
            return {name: file.get_tensor(name) for name in file.keys()}, notes  # noqa: SIM118 (not a dict)
    except (OSError, ValueError, TypeError, safetensors.SafetensorError) as error:
        raise InputError(f"{path}: missing, truncated or damaged ({error})") from error


def visible_files(folder: Path) -> list[str]:
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder}: is a file, not a folder")
    return sorted(path.name for path in folder.glob("*") if not path.name.startswith("."))
