"""Define the cache. An entry appears by one rename, and is checked when it is read."""

import inspect
import os
import shutil
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Generic, NamedTuple, TypeVar

from filelock import FileLock
from pydantic import TypeAdapter
from pydantic_core import to_json

from npucore.contracts.bundle import MANIFEST, Bundle, FileEntry, Manifest
from npucore.contracts.errors import InputError
from npucore.contracts.records import Document
from npucore.host.cache_folder import PARTIAL, CacheFolder
from npucore.host.digests import first_damaged, index_folder
from npucore.host.files import naming_in_errors
from npucore.host.keys import code_digest, key_of
from npucore.host.known_digests import known_digest
from npucore.host.leases import Lease
from npucore.host.store import open_store

_ValueT = TypeVar("_ValueT")
_VALUE = "value.json"
_INDEX = "index.json"
_CONTENT = "content"
# A cache that is full of what is in use is measured again once this share of its limit is added.
_LEAST_ROOM = 0.01


class _Index(Document):
    files: dict[str, FileEntry]
    stored: dict[str, int] = {}
    """The size of each file of the store that the entry's value refers to."""


@dataclass(frozen=True)
class _LeasedBundle(Bundle):
    lease: Lease = field(compare=False, repr=False)


@dataclass(frozen=True)
class CacheEntry:
    """A folder in the cache, and whether it was there already."""

    path: Path
    was_cached: bool
    lease: Lease

    def as_bundle(self) -> Bundle:
        """Return the bundle in this folder, which stays in the cache while it is referred to."""
        return _LeasedBundle(self.path, Manifest.read(self.path / MANIFEST), self.lease)


class Stepped(NamedTuple, Generic[_ValueT]):
    """The value of a cached step, and the entry that holds its files."""

    value: _ValueT
    entry: CacheEntry


class Cache:
    """Keeps folders under keys that are digests of all that decides their content.

    No process removes a folder that a Cache has given out, for as long as that Cache or one of its
    entries is referred to.
    """

    def __init__(self, parent: Path | None = None) -> None:
        self._folder = CacheFolder(parent)
        self._room = 0.0
        """The bytes that can be added before the cache must be measured."""
        with self._folder.explaining_errors():
            self._lease = Lease(self._folder.leases)
            self._folder.sweep()
        self._store = open_store()

    def fetch(self, kind: str, key: str, produce: Callable[[Path], object]) -> CacheEntry:
        """Return the entry for `key`. If it is missing or damaged, `produce` fills a new folder.

        Runs that want the same entry take turns, so the work is done once.
        """
        entry = self._leased(kind, key)
        with ExitStack() as stack:
            with self._folder.explaining_errors():
                stack.enter_context(FileLock(entry.with_suffix(".lock")))
            was_cached = self._is_sound(entry)
            added = 0 if was_cached else self._make(entry, produce)
            _mark_as_used(entry)
        if not was_cached:
            self._make_room(added)
        return CacheEntry(entry / _CONTENT, was_cached, self._lease)

    def step(
        self, kind: str, function: Callable[..., _ValueT], *inputs: object, **services: object
    ) -> Stepped[_ValueT]:
        """Return the result of `function(folder, *inputs, **services)`, computed once only.

        The key comes from the function and the inputs. `services` must not change the result. The
        function may leave files in `folder` or in the store, and its value may have their paths.
        Its return annotation says how to keep that value.
        """
        adapter = TypeAdapter(inspect.signature(function).return_annotation)

        def produce(folder: Path) -> None:
            value = function(folder, *inputs, **services)
            if value is not None:
                text = adapter.dump_json(value)
                for mark, place in self._places(folder).items():
                    text = text.replace(place, mark)
                (folder / _VALUE).write_bytes(text)

        entry = self.fetch(kind, key_of(function, inputs), produce)
        file = entry.path / _VALUE
        text = file.read_bytes() if file.exists() else b"null"
        for mark, place in self._places(entry.path).items():
            text = text.replace(mark, place)
        return Stepped(adapter.validate_json(text), entry)

    def _places(self, folder: Path) -> dict[bytes, bytes]:
        """Return how paths start in JSON, by the marks that let an entry or the cache move."""
        places = {"\0entry": folder, "\0store": self._store.path}
        return {to_json(mark)[:-1]: to_json(path)[:-1] for mark, path in places.items()}

    def _is_sound(self, entry: Path) -> bool:
        try:
            index = _Index.read(entry / _INDEX)
        except InputError:
            return False
        is_whole = first_damaged(entry / _CONTENT, index.files, known_digest) is None
        return is_whole and self._store.claim(index.stored)

    def unchecked_folder(self, kind: str, *inputs: object) -> Path:
        """Return the inputs' folder for many small files, which the caller checks one by one."""
        folder = self._leased(kind, key_of(code_digest("npucore"), inputs))
        _mark_as_used(folder)
        if not folder.exists():
            self._make_room(0)
        return folder

    def _leased(self, kind: str, key: str) -> Path:
        entry = self._folder.path_of(kind, key)
        with self._folder.explaining_errors():
            self._lease.add(entry.name)
        return entry

    def _make(self, entry: Path, produce: Callable[[Path], object]) -> int:
        """Fill the entry's folder, and return its size."""
        partial, root = entry.with_suffix(PARTIAL), self._folder.root
        for stale in (entry, partial):
            shutil.rmtree(stale, ignore_errors=True)
        try:
            with self._folder.explaining_errors():
                (partial / _CONTENT).mkdir(parents=True)
            with naming_in_errors(root.parent, in_place_of=root):
                produce(partial / _CONTENT)
                files = index_folder(partial / _CONTENT, known_digest)
                value = (partial / _CONTENT / _VALUE).read_bytes() if _VALUE in files else b""
                stored = self._store.files_named_in(value)
                _Index(files=files, stored=stored).write(partial / _INDEX)
                partial.rename(entry)
        finally:
            shutil.rmtree(partial, ignore_errors=True)
        sizes = [*(file.size for file in files.values()), *stored.values()]
        return sum(sizes) + (entry / _INDEX).stat().st_size

    def _make_room(self, added: int) -> None:
        limit = self._folder.limit
        self._room -= added
        if limit is not None and self._room <= 0:
            with suppress(OSError):  # The run is sound even if the cache stays too large.
                _, kept = self._folder.trim(limit)
                self._room = max(limit - sum(entry.size for entry in kept), limit * _LEAST_ROOM)


def _mark_as_used(entry: Path) -> None:
    now = time.time_ns()  # The file system's own clock ticks too slowly to put entries in order.
    with suppress(OSError):
        os.utime(entry, ns=(now, now))
