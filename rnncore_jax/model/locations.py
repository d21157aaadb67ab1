"""Where a model or a run is kept: on a disk, or as Orbax also allows, in a Google Cloud Storage bucket."""

import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeAlias

from etils import epath

from rnncore_jax.errors import InputError

Folder: TypeAlias = str | os.PathLike[str]  # As a user gives it.
Location: TypeAlias = Path | epath.Path  # The second is for buckets, which cannot lock, sync or rename.


def locate(folder: Folder) -> Location:
    """A name that starts like a URL is never taken for a folder on the disk."""
    name = os.fspath(folder)
    if re.match(r"gs://[^/]", name):
        return _reached(epath.Path(name))
    if name.startswith("hf://"):
        raise InputError(f"{name}: models are only read from the Hugging Face Hub; use a folder, and upload it")
    if re.match(r"[A-Za-z][\w+.-]+:/", name):
        raise InputError(f"{name}: not a local folder or gs://BUCKET/FOLDER; pathlib.Path drops a slash of the latter")
    return Path(name)


def _reached(path: epath.Path) -> epath.Path:
    try:
        forget_listings(path)
        path.exists()
    except Exception as error:  # Missing credentials or a missing network come in the client's own classes.
        raise InputError(f"{path}: cannot be reached ({error})") from error
    return path


def absolute(path: Location) -> Location:
    return path.absolute() if isinstance(path, Path) else path


def forget_listings(path: Location) -> None:
    """A bucket's client remembers what it has listed, but Orbax and other hosts write without telling it."""
    backend = getattr(path, "_backend", None)
    if isinstance(backend, type(epath.backend.fsspec_backend)):
        backend.fs(path).invalidate_cache()


def children(folder: Location) -> list[Location]:
    """In order. A folder that does not exist has none."""
    forget_listings(folder)
    return sorted(folder / path.name for path in folder.iterdir() if path.name) if folder.is_dir() else []


def files_within(folder: Location) -> Iterator[Location]:
    for path in children(folder):
        yield from files_within(path) if path.is_dir() else [path]


def remove_folder(folder: Location) -> None:
    """As far as it can be."""
    if isinstance(folder, Path):
        shutil.rmtree(folder, ignore_errors=True)
        return
    with suppress(OSError):
        folder.rmtree()


@contextmanager
def on_disk(file: Location) -> Iterator[Path]:
    """The file, or for the length of the block a local copy of it."""
    if isinstance(file, Path):
        yield file
        return
    with tempfile.TemporaryDirectory() as scratch:
        copy = Path(scratch, file.name)
        copy.write_bytes(file.read_bytes())
        yield copy
