"""Encoder features on disk, one entry per text, so that a text is encoded once across runs."""

import hashlib
import json
import sqlite3
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from typing import TypeVar

import numpy as np

from rnncore_jax.installation import cache_folder

Text = TypeVar("Text", bound=Sequence[str])  # A string, or its words.
_ROUND = 2000  # Texts between writes, so that an interrupted run keeps most of its work.


def cached(name: str, texts: Sequence[Text], compute: Callable[[list[Text]], Sequence[np.ndarray]]) -> list[np.ndarray]:
    """`compute(texts)` as flat float32 arrays. A cache that cannot be read or written only costs time."""
    keys = list(map(_key, texts))
    found: dict[bytes, bytes] = {}
    with suppress(sqlite3.Error, OSError), closing(_open(name)) as store:
        for key in set(keys):
            found.update(store.execute("SELECT key, value FROM features WHERE key = ?", (key,)))
    missing = sorted({key: text for key, text in zip(keys, texts) if key not in found}.items(), key=lambda p: len(p[1]))
    for start in range(0, len(missing), _ROUND):
        part = dict(missing[start : start + _ROUND])
        fresh = {key: array.astype(np.float32).tobytes() for key, array in zip(part, compute(list(part.values())))}
        found |= fresh
        with suppress(sqlite3.Error, OSError), closing(_open(name)) as store, store:
            store.executemany("INSERT OR REPLACE INTO features VALUES (?, ?)", fresh.items())
    return [np.frombuffer(found[key], np.float32) for key in keys]


def not_cached(name: str, texts: Sequence[Text]) -> list[Text]:
    """Only the index is read, so this is quick however large the features are."""
    with suppress(sqlite3.Error, OSError), closing(_open(name)) as store:
        known = {key for (key,) in store.execute("SELECT key FROM features")}
        return [text for text in texts if _key(text) not in known]
    return list(texts)


def _key(text: Sequence[str]) -> bytes:
    return hashlib.sha256(json.dumps(text).encode()).digest()


def _open(name: str) -> sqlite3.Connection:
    folder = cache_folder() / "features"
    folder.mkdir(parents=True, exist_ok=True)
    folder.chmod(0o700)  # A text can be recovered from its features, so other users must not read them.
    store = sqlite3.connect(folder / f"{name}.sqlite")
    try:
        store.execute("CREATE TABLE IF NOT EXISTS features (key BLOB PRIMARY KEY, value BLOB)")
    except sqlite3.Error:
        store.close()
        raise
    return store
