"""Which folders are checkpoints, whose they are, and whether they are whole.

Each is sealed with its files' checksums and its run's fingerprint. Only a broken seal counts as damage, since a damaged
checkpoint is replaced. Any other error may pass, so it stops the run and costs nothing.
"""

import hashlib
import json
import logging
import re
from pathlib import Path
from typing import NamedTuple, NotRequired, TypedDict

from rnncore_jax.errors import InputError
from rnncore_jax.model.locations import Location, children, files_within, on_disk
from rnncore_jax.model.storage import check_format, write_json

_SEAL = "checksums.json"
_STEP = re.compile(r"0|[1-9][0-9]*")
_UNFINISHED = re.compile(r"[0-9]+(\.partial)?\.orbax-checkpoint-tmp[-0-9]*|[0-9]+\.partial")
_log = logging.getLogger(__name__)


class Run(NamedTuple):
    fingerprint: str
    format: int  # In which it began. The checkpoints of format 1 name no run.


class _Seal(TypedDict):
    files: dict[str, str]
    run: NotRequired[str | None]


def written_by_us(folder: Location) -> list[Location]:
    """The checkpoints, finished or not. Anything else in the folder is the user's."""
    return [path for path in children(folder) if _is_step(path) or _UNFINISHED.fullmatch(path.name)]


def _is_step(path: Location) -> bool:
    if not _STEP.fullmatch(path.name):
        return False
    return not isinstance(path, Path) or (path / _SEAL).exists() or (path / "_CHECKPOINT_METADATA").exists()


def steps(folder: Location) -> list[int]:
    """The finished ones, newest first. On a disk a step gets its name last, and in a bucket its seal."""
    finished = [
        path for path in children(folder) if _is_step(path) and (isinstance(path, Path) or (path / _SEAL).exists())
    ]
    return sorted((int(path.name) for path in finished), reverse=True)


def seal(path: Location, run: Run | None) -> None:
    checksums = {file.relative_to(path).as_posix(): _checksum(file) for file in files_within(path)}
    write_json(path / _SEAL, _Seal(files=checksums, run=None if run is None else run.fingerprint))


def newest_whole(folder: Location, run: Run | None) -> Location | None:
    """None if there is no checkpoint at all. Damage is found here, since a failed load leaves Orbax's tasks running."""
    paths = [folder / str(step) for step in steps(folder)]
    seals, damage = [_read_seal(path) for path in paths], None
    for path, found in zip(paths, seals):
        if run and found and found.get("run", run.fingerprint if run.format == 1 else None) != run.fingerprint:
            raise InputError(f"{path}: is a checkpoint of another run; move it out of this folder")
    for path, found in zip(paths, seals):
        if (damage := _damage(path, found)) is None:
            return path
        _log.warning("%s is damaged (%s); looking for an earlier checkpoint", path, damage)
    if paths:
        raise InputError(f"{folder}: every checkpoint is damaged ({damage}); train into another folder")
    return None


def _read_seal(path: Location) -> _Seal | None:
    """None if it is missing or damaged."""
    try:
        content = json.loads((path / _SEAL).read_bytes())
        version, _ = int(content["format"]), content["files"].items()
    except (FileNotFoundError, ValueError, KeyError, TypeError, AttributeError):
        return None
    check_format(path / _SEAL, version)
    return content


def _damage(path: Location, seal: _Seal | None) -> str | None:
    if seal is None:
        return f"{_SEAL} is missing or truncated"
    for name, checksum in seal["files"].items():
        try:
            if _checksum(path / name) != checksum:
                return f"the checksum of {name} is wrong"
        except FileNotFoundError:
            return f"{name} is missing"
    return None


def _checksum(path: Location) -> str:
    with on_disk(path) as local, local.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
