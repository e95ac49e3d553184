"""Record which entries of the cache each running process uses.

A lease is a list of names beside a file that its process keeps locked. The system drops that lock
however the process ends, so a lease whose lock is free protects nothing. This needs no shared
locks, which Windows lacks, and one open file however many entries a run uses.
"""

import re
import uuid
import weakref
from contextlib import suppress
from pathlib import Path

from filelock import BaseFileLock, FileLock

_LEASE = re.compile(r"[0-9a-f]{32}\.lock")


class Leases:
    """The leases on one cache. Hold `locked` to remove an entry."""

    def __init__(self, root: Path) -> None:
        self.folder = root / "leases"

    def locked(self) -> BaseFileLock:
        """Return the lock that keeps every process from leasing more. Hold it only briefly."""
        self.folder.mkdir(parents=True, exist_ok=True)
        return FileLock(self.folder / "all.lock")

    def in_use(self) -> set[str]:
        """Return the names that running processes hold, and delete the leases of ended ones."""
        names: set[str] = set()
        for lock in self.folder.glob("*.lock"):
            if not _LEASE.fullmatch(lock.name):
                continue
            if is_free(lock):
                _delete(lock)
                continue
            with suppress(FileNotFoundError):  # Its process has just ended.
                names.update(lock.with_suffix(".names").read_text(encoding="utf-8").split())
        return names


class Lease:
    """Keeps its entries in the cache until nothing refers to it any more."""

    def __init__(self, leases: Leases) -> None:
        self._leases = leases
        self._names: set[str] = set()
        self._path = leases.folder / f"{uuid.uuid4().hex}.lock"
        lock = FileLock(self._path, thread_local=False)
        with leases.locked():
            lock.acquire()
        weakref.finalize(self, _end, lock, self._path)

    def add(self, *names: str) -> None:
        """Keep the entries of these names, which need not exist yet."""
        if new := set(names) - self._names:
            with self._leases.locked(), self._path.with_suffix(".names").open("ab") as file:
                file.write("".join(f"{name}\n" for name in new).encode())
            self._names |= new


def is_free(lock: Path) -> bool:
    """Return True if no process holds this lock file. One that cannot be tried counts as held."""
    try:
        with FileLock(lock, blocking=False):
            return True
    except OSError:
        return False


def _end(lock: BaseFileLock, path: Path) -> None:
    lock.release()
    _delete(path)


def _delete(lock: Path) -> None:
    for file in (lock.with_suffix(".names"), lock):
        with suppress(OSError):  # Windows keeps a file that is open. A later run deletes it.
            file.unlink()
