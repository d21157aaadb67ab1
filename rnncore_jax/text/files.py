"""Finding and opening files as people keep them. Every reader starts here."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from rnncore_jax.errors import InputError
from rnncore_jax.text.lines import decode_lines

Paths = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]

_CLUTTER = re.compile(r"\..*|~\$.*|.*~|__macosx|thumbs\.db|desktop\.ini|(readme|licen[cs]e)(\..*)?", re.IGNORECASE)


def list_files(paths: Paths, choose: Callable[[list[Path]], list[Path]] = list) -> list[Path]:
    """The named files, and those below the named folders, without hidden files, READMEs and licences.

    `choose` may leave out more of a folder's files.
    """
    files = []
    for path in map(Path, [paths] if isinstance(paths, str | os.PathLike) else paths):
        if not path.exists():
            raise InputError(f"{path}: no such file or folder")
        found = choose(_data_files(path)) if path.is_dir() else [path]
        if not found:
            raise InputError(f"{path}: the folder holds no data files")
        files += found
    return files


def _data_files(folder: Path) -> list[Path]:
    files = filter(Path.is_file, folder.rglob("*"))
    return sorted(file for file in files if not any(map(_CLUTTER.fullmatch, file.relative_to(folder).parts)))


def extension(path: Path) -> str:
    """In lower case, without the dot, looking through `.gz`."""
    return Path(path.name.lower().removesuffix(".gz")).suffix[1:]


def read_lines(path: Path) -> Iterator[str]:
    """Lines with their endings, as `decode_lines` gives them."""
    try:
        with path.open("rb") as stream:
            yield from decode_lines(stream, path)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror or error}") from error
