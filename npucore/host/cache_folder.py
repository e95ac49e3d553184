"""Find the cache's folder, measure it, and remove entries from it."""

import os
import re
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import platformdirs

from npucore.contracts.errors import InputError
from npucore.host.files import NO_ROOM, require_unicode
from npucore.host.leases import Leases, is_free

FOLDER_VARIABLE, LIMIT_VARIABLE = "NPUCORE_CACHE_DIR", "NPUCORE_CACHE_LIMIT"
PARTIAL, RETIRED = ".partial", ".retired"
_DEFAULT_LIMIT = "20GB"
KEY_LENGTH = 32  # 128 bits are plenty, and Windows limits the length of a path.
STORED_FILE = re.compile(rf"(?:graph|weights)-[0-9a-f]{{{KEY_LENGTH}}}\.(?:onnx|data)")
_ENTRY = re.compile(rf"[a-z]+-[0-9a-f]{{{KEY_LENGTH}}}")
_SIZE = re.compile(r"([0-9]{1,18}(?:\.[0-9]+)?|\.[0-9]+) *(?:b|([kmgt])(i?)b?)")


def parse_limit(text: str, source: str) -> int | None:
    """Return the bytes in a size such as 500MB or 2GiB, or None for "none"."""
    folded = text.strip().casefold()
    if folded in {"none", "0"}:
        return None if folded == "none" else 0
    size = _SIZE.fullmatch(folded)
    if size is None:  # A bare number is refused too: whoever types 10 does not mean 10 bytes.
        raise InputError(f'{source}: "{text}" is not a size. Give one such as 10GB, 500MB or none.')
    number, prefix, is_binary = size.groups()
    power = "kmgt".index(prefix) + 1 if prefix else 0
    return round(float(number) * float((1024 if is_binary else 1000) ** power))


@dataclass(frozen=True)
class StoredEntry:
    """One folder of the cache, or one file of its store."""

    name: str
    size: int
    last_used: int

    @property
    def kind(self) -> str:
        """Return what the entry holds, such as "bundle"."""
        return self.name.partition("-")[0]


class CacheFolder:
    """Removes only what is named as an entry is, and what no process uses."""

    def __init__(self, parent: Path | None = None) -> None:
        chosen = parent or os.environ.get(FOLDER_VARIABLE) or platformdirs.user_cache_dir("npucore")
        # A folder of our own, since the user may have pointed at one that holds their files.
        self.root = Path(chosen).expanduser().absolute() / "npucore-entries"
        require_unicode(self.root.parent, f"Set {FOLDER_VARIABLE} to another folder.")
        self.limit = parse_limit(os.environ.get(LIMIT_VARIABLE) or _DEFAULT_LIMIT, LIMIT_VARIABLE)
        self.leases = Leases(self.root)
        self.store = self.root / "store"

    def path_of(self, kind: str, key: str) -> Path:
        """Return the folder of an entry. `key` is a digest."""
        return self.root / f"{kind}-{key[:KEY_LENGTH]}"

    @contextmanager
    def explaining_errors(self) -> Iterator[None]:
        """Raise InputError in place of an OSError, which would name one of the cache's files."""
        try:
            yield
        except OSError as error:
            advice = f"Set {FOLDER_VARIABLE} to a folder that you can write to, and that has room."
            if error.errno in NO_ROOM:
                advice = f"Free some space, or move {FOLDER_VARIABLE} to another disk."
            raise InputError(
                f"{self.root.parent}: the cache cannot be written here: {error.strerror}. {advice}"
            ) from error

    def entries(self) -> list[StoredEntry]:
        """Return the finished entries, with the least recently used first."""
        found = []
        for path in self._ours(""):
            with suppress(OSError):  # Another process has just removed it.
                found.append(StoredEntry(path.name, _size_of(path), path.stat().st_mtime_ns))
        for path in self.store.glob("*"):
            with suppress(OSError):
                if STORED_FILE.fullmatch(path.name):
                    status = path.stat()
                    found.append(StoredEntry(path.name, status.st_size, status.st_atime_ns))
        return sorted(found, key=lambda entry: entry.last_used)

    def trim(self, limit: int | None) -> tuple[list[StoredEntry], list[StoredEntry]]:
        """Remove the least recently used entries until the rest fit. Return (removed, kept)."""
        entries = self.entries()
        excess = 0 if limit is None else sum(entry.size for entry in entries) - limit
        removed, kept = [], []
        with self.leases.locked():
            in_use = self.leases.in_use()
            for entry in entries:
                is_unwanted = excess > 0 or limit == 0
                if is_unwanted and entry.name not in in_use and self._retire(entry.name):
                    excess -= entry.size
                    removed.append(entry)
                else:
                    kept.append(entry)
            # Only a process that has leased an entry opens its lock, so none can be doing so now.
            needed = in_use | {entry.name for entry in kept}
            for lock in self._ours(".lock"):
                if lock.stem not in needed and is_free(lock):
                    with suppress(OSError):
                        lock.unlink()
        self.sweep()
        return removed, kept

    def sweep(self) -> None:
        """Delete retired entries, and the half-made ones that killed runs have left."""
        with self.leases.locked():
            in_use = self.leases.in_use()
            for partial in self._ours(PARTIAL):
                if partial.stem not in in_use:
                    self._retire(partial.name)
            for partial in self.store.glob(f"*{PARTIAL}"):
                if (name := STORED_FILE.match(partial.name)) and name[0] not in in_use:
                    with suppress(OSError):
                        partial.unlink()
        for retired in self._ours(RETIRED):  # This is the slow part, so nobody waits for it.
            shutil.rmtree(retired, ignore_errors=True)

    def _retire(self, name: str) -> bool:
        """Take an entry out of use in one step. Return False if it has to stay for now."""
        path = (self.store if STORED_FILE.fullmatch(name) else self.root) / name
        try:
            if path.parent == self.store:
                path.unlink()
            else:
                path.rename(self.path_of("old", uuid.uuid4().hex).with_suffix(RETIRED))
        except OSError:  # Windows refuses while some program has one of its files open.
            return not path.exists()
        return True

    def _ours(self, suffix: str) -> list[Path]:
        is_right_type = Path.is_file if suffix == ".lock" else Path.is_dir
        return [
            path
            for path in self.root.glob(f"*-*{suffix}")
            if _ENTRY.fullmatch(path.name.removesuffix(suffix))
            and is_right_type(path)
            and not path.is_symlink()
        ]


def _size_of(folder: Path) -> int:
    with os.scandir(folder) as listing:
        return sum(
            _size_of(Path(item)) if item.is_dir(follow_symlinks=False) else _size_of_file(item)
            for item in listing
        )


def _size_of_file(item: os.DirEntry[str]) -> int:
    try:
        return item.stat(follow_symlinks=False).st_size
    except FileNotFoundError:  # A running process has just renamed it.
        return 0
