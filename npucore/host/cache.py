"""This module holds the cache. An entry appears by one rename, and is checked when it is read."""

import os
import shutil
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import platformdirs
from filelock import FileLock, Timeout
from pydantic import TypeAdapter

from npucore.contracts.bundle import FileEntry
from npucore.contracts.errors import InputError
from npucore.contracts.records import Document
from npucore.host.digests import first_damaged, index_folder

_ValueT = TypeVar("_ValueT")
_VALUE = "value.json"
_INDEX = "index.json"
_CONTENT = "content"
_KEY_LENGTH = 32  # 128 bits are plenty, and Windows limits the length of a path.


class _Index(Document):
    files: dict[str, FileEntry]


@dataclass(frozen=True)
class CacheEntry:
    """A CacheEntry is a folder in the cache, and whether it was there already."""

    path: Path
    was_cached: bool


class Cache:
    """A Cache keeps folders under keys that are digests of all that decides their content."""

    def __init__(self) -> None:
        chosen = os.environ.get("NPUCORE_CACHE_DIR") or platformdirs.user_cache_dir("npucore")
        # A folder of our own, since the user may have pointed at one that holds their files.
        self._root = Path(chosen).expanduser().absolute() / "npucore-entries"
        try:
            self._root.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(
                f"{chosen}: the cache cannot be made here: {error.strerror}. "
                "Set NPUCORE_CACHE_DIR to a folder that you can write to."
            ) from error
        self._sweep()

    def fetch(self, kind: str, key: str, produce: Callable[[Path], object]) -> CacheEntry:
        """Return the entry for `key`. If it is missing or damaged, `produce` fills a new folder.

        Runs that want the same entry take turns, so the work is done once.
        """
        entry = self._root / f"{kind}-{key[:_KEY_LENGTH]}"
        with FileLock(entry.with_suffix(".lock")):
            if _is_sound(entry):
                return CacheEntry(entry / _CONTENT, was_cached=True)
            partial = entry.with_suffix(".partial")
            for stale in (entry, partial):
                shutil.rmtree(stale, ignore_errors=True)
            try:
                (partial / _CONTENT).mkdir(parents=True)
                produce(partial / _CONTENT)
                _Index(files=index_folder(partial / _CONTENT)).write(partial / _INDEX)
                partial.rename(entry)
            finally:
                shutil.rmtree(partial, ignore_errors=True)
        return CacheEntry(entry / _CONTENT, was_cached=False)

    def fetch_value(
        self, kind: str, key: str, value_type: type[_ValueT], compute: Callable[[Path], _ValueT]
    ) -> tuple[_ValueT, Path]:
        """Return what `compute` gave for `key`, and the folder in which it could leave files."""
        adapter = TypeAdapter(value_type)

        def produce(folder: Path) -> None:
            (folder / _VALUE).write_bytes(adapter.dump_json(compute(folder)))

        folder = self.fetch(kind, key, produce).path
        return adapter.validate_json((folder / _VALUE).read_bytes()), folder

    def unchecked_folder(self, kind: str, key: str) -> Path:
        """Return a folder for many small files, which the caller checks one by one."""
        return self._root / f"{kind}-{key[:_KEY_LENGTH]}"

    def _sweep(self) -> None:
        """Remove what killed runs left. A run that is alive holds its entry's lock."""
        for partial in self._root.glob("*.partial"):
            with suppress(Timeout), FileLock(partial.with_suffix(".lock"), blocking=False):
                shutil.rmtree(partial, ignore_errors=True)


def _is_sound(entry: Path) -> bool:
    try:
        index = _Index.read(entry / _INDEX)
    except InputError:
        return False
    return first_damaged(entry / _CONTENT, index.files) is None
