"""A model's files, in a folder or on the Hugging Face Hub. Each is downloaded only when it is asked for."""

import json
import logging
from http import HTTPStatus
from pathlib import Path, PurePosixPath

import huggingface_hub as hub

from rnncore_jax.errors import InputError

_log = logging.getLogger(__name__)


class Repository:
    """`name` is a folder, or the hub's `user/model`, which may end in `@revision`: a branch, a tag or a commit."""

    def __init__(self, name: str, on_hub: bool = False) -> None:
        self.name, self._on_hub = name, on_hub or not Path(name).is_dir()
        self._id, _, self._revision = name.partition("@")
        self._commit: str | None = None  # That of the first file, so that all are of one version.
        self._failure = ("" if on_hub else "not a folder, and ") + "its {} is not to be had"

    def find(self, file: str) -> Path | None:
        """None if the model has no such file."""
        if PurePosixPath(file).is_absolute() or ".." in PurePosixPath(file).parts:
            raise InputError(f"{self.name}: it refers to {file}, which lies outside it")
        if self._on_hub:
            return self._download(file)
        return path if (path := Path(self.name, file)).is_file() else None

    def file(self, file: str) -> Path:
        if (path := self.find(file)) is None:
            raise InputError(f"{self.name}: the model has no {file}")
        return path

    def settings(self, file: str) -> dict[str, object]:
        """A JSON object, which is empty if there is no such file."""
        return {} if (path := self.find(file)) is None else dict(json.loads(path.read_bytes()))

    def _download(self, file: str) -> Path | None:
        try:
            path = Path(hub.hf_hub_download(self._id, file, revision=self._commit or self._revision or None))
        except Exception as error:  # The hub's errors have no common base: HTTP, validation, offline cache.
            if self._commit and self._is_absent(file, error):
                return None
            cause = " ".join(str(error).split())[:200]
            raise InputError(f"{self.name}: {self._failure.format(file)} from Hugging Face ({cause})") from error
        self._commit = path.parents[file.count("/")].name
        return path

    def _is_absent(self, file: str, error: Exception) -> bool:
        """A failed connection says nothing of that. Offline, the cache is all there is."""
        if HTTPStatus.NOT_FOUND in (_status(error), _status(error.__cause__)):
            return True
        if hub.try_to_load_from_cache(self._id, file, revision=self._commit) is not None:  # Its absence is cached.
            return True
        if hub.constants.HF_HUB_OFFLINE:
            _log.warning("%s: %s is not in the offline cache, so the model is taken to have none", self.name, file)
        return bool(hub.constants.HF_HUB_OFFLINE)


def _status(error: BaseException | None) -> int | None:
    return getattr(getattr(error, "response", None), "status_code", None)
