"""This module guards the output folder: one run at a time, replacing only what npucore wrote."""

import json
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from npucore.config.rows.row import ResolvedRow
from npucore.contracts.bundle import INDEX, Index, IndexEntry
from npucore.contracts.errors import BackendError, InputError
from npucore.contracts.results import BuiltRow
from npucore.host.bundles import foreign_files
from npucore.host.files import PARTIAL_PREFIX, replacing, require_replaceable
from npucore.host.progress import Progress

_LOG_HEADING = b"# npucore worker log\n"
TUNED_HEADING = "# Written by npucore tune."
_PAGE_MARK = b'<meta name="generator" content="npucore">'


def _is_ours(path: Path) -> bool:
    with path.open("rb") as file:
        start = file.read(512)
    if path.suffix == ".json":
        try:
            return bool(json.loads(path.read_bytes())["generator"] == "npucore")
        except (ValueError, KeyError, TypeError):
            return False
    return _PAGE_MARK in start or start.startswith((_LOG_HEADING, TUNED_HEADING.encode()))


def keep_log(log: Path, trace: str, destination: Path | None = None) -> str | None:
    """Save what a failed row printed and return the path, which is temporary by default."""
    content = (log.read_bytes() if log.exists() else b"") + trace.encode()
    if not content:
        return None
    if destination is None or (destination.exists() and not _is_ours(destination)):
        with tempfile.NamedTemporaryFile(prefix="npucore-", suffix=".log", delete=False) as file:
            destination = Path(file.name)
    with replacing(destination) as partial:
        partial.write_bytes(_LOG_HEADING + content)
    return str(destination)


@contextmanager
def with_log(subject: Path, log: Path) -> Iterator[None]:
    """Add `subject`, and the path of the saved log, to a BackendError."""
    try:
        yield
    except BackendError as error:
        kept = keep_log(log, "")
        raise type(error)(f"{subject}: {error}" + (f" Log: {kept}" if kept else "")) from error


class OutputFolder:
    """An output folder is one that this run has locked, and may write its own files to."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def write_text(self, name: str, text: str) -> None:
        """Replace a file in one step. Raise InputError if npucore did not write the old one."""
        require_replaceable(self.path / name, _is_ours)
        with replacing(self.path / name) as partial:
            partial.write_text(text, encoding="utf-8")

    def write_index(self, rows: Sequence[ResolvedRow], results: Sequence[BuiltRow]) -> None:
        """List the bundles of the rows that named several targets, or remove an earlier list."""
        indexed = {row.name for row in rows if row.in_multi_target_index}
        entries = [
            IndexEntry(backend=result.backend, target=result.target, bundle=result.bundle)
            for result in results
            if result.name in indexed and result.target and result.bundle
        ]
        if indexed:
            self.write_text(INDEX, Index(bundles=tuple(entries)).to_json())
        else:
            self._remove(INDEX)

    def log_of(self, row: str) -> Path:
        """Return where the log of a failed row is kept."""
        return self.path / f"{row}.log"

    def trace_of(self, row: str) -> str:
        """Return the name of the file that holds the times of a row's layers."""
        return f"{row}.trace.json"

    def remove_files_about(self, row: str) -> None:
        """Remove what an earlier run wrote about a row, which would pass for this run's."""
        self._remove(self.log_of(row).name)
        self._remove(self.trace_of(row))

    def _remove(self, name: str) -> None:
        file = self.path / name
        if file.is_file() and _is_ours(file):
            file.unlink()


@contextmanager
def output_folder(
    path: Path, bundles: Sequence[str], progress: Progress, files: Sequence[str] = ()
) -> Iterator[OutputFolder]:
    """Lock the folder, and make sure now that the bundles and `files` can be written later."""
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(
            f"{path}: cannot be the output folder: {error.strerror}. Choose another."
        ) from error
    lock = FileLock(path / ".npucore.lock")
    try:
        lock.acquire(blocking=False)
    except Timeout:
        with progress.step(f"Waiting for another run that writes to {path}"):
            lock.acquire()
    try:
        for leftover in path.glob(f"{PARTIAL_PREFIX}*"):
            if leftover.is_dir():
                shutil.rmtree(leftover)
            else:
                leftover.unlink()
        for name in bundles:
            foreign_files(path / name)
        for name in files:
            require_replaceable(path / name, _is_ours)
        yield OutputFolder(path)
    finally:
        lock.release()
