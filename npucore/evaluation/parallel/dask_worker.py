"""What a Dask worker runs. Vendor code still gets a process of its own there."""

import atexit
import shutil
import tempfile
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

from distributed import get_client

from npucore.config.rows.resolve import ResolvedRow
from npucore.contracts.artifacts import ExecutedOn, Execution, Profile
from npucore.contracts.bundle import Bundle
from npucore.contracts.errors import BackendError, UnavailableError
from npucore.contracts.tensors import Sample
from npucore.evaluation.parallel.local import run_shard
from npucore.evaluation.parallel.session_pool import OpenSessions
from npucore.host.cache import Cache
from npucore.host.digests import digest
from npucore.runtime.locate import Locator
from npucore.runtime.workers.client import RemoteSession, Workers

_IDLE_S = 60  # A client that was killed never says that it is done.
_LOG_TAIL = 100_000


@dataclass(frozen=True)
class Order:
    """All that a worker needs to open a row's session."""

    bundle: str
    """A digest of its contents."""
    chunks: tuple[tuple[str, str], ...]
    """A file of the bundle, and the scheduler's dataset that holds the next part of it."""
    code: list[str]
    options: dict[str, Any]
    execute_on: ExecutedOn
    timeout: float

    @property
    def key(self) -> str:
        return digest(self.bundle, self.code, self.options, self.execute_on, self.timeout)[:32]

    def describe(self) -> Execution:
        with self._session() as session:
            return session.execution

    def run(self, samples: Sequence[Sample], first: Execution) -> list[Sample]:
        with self._session() as session:
            return run_shard(session, samples, first)

    def profile(self, sample: Sample, warmup: int, runs: int) -> tuple[Profile, Execution]:
        with self._session() as session:
            return session.profile(sample, warmup, runs), session.execution

    @contextmanager
    def _session(self) -> Iterator[RemoteSession]:
        with _starting:
            host = _host()
        try:
            with host.sessions.borrow(self.key, self._load) as session:
                yield session
        except BackendError as error:
            if (log := host.workers.log_of(self.key)).exists():
                error.add_note(log.read_bytes()[-_LOG_TAIL:].decode(errors="replace"))
            raise
        finally:
            host.rest_later()

    def _load(self) -> tuple[ResolvedRow, Bundle]:
        folder = Cache().fetch("received", self.bundle, self._receive).path
        job, bundle = Locator(None, self.options, self.execute_on, self.timeout).find(folder)
        if job.plugins.code_digests != self.code:
            raise UnavailableError(
                "a worker has other code for npucore or the plugin. Install the same on each."
            )
        return replace(job, name=self.key), bundle

    def _receive(self, folder: Path) -> None:
        for name, dataset in self.chunks:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            with (folder / name).open("ab") as file:
                file.write(get_client().get_dataset(dataset))


class _Host:
    def __init__(self) -> None:
        logs = Path(tempfile.mkdtemp(prefix="npucore-"))
        atexit.register(shutil.rmtree, logs, ignore_errors=True)
        self.workers = Workers(logs)
        self.sessions = OpenSessions(self.workers)
        self._timer: threading.Timer | None = None

    def rest_later(self) -> None:
        with _starting:
            if self._timer is not None:
                self._timer.cancel()
            self._timer = threading.Timer(_IDLE_S, self.sessions.rest)
            self._timer.daemon = True
            self._timer.start()


_starting = threading.Lock()
_host = cache(_Host)


def rest() -> None:
    if _host.cache_info().currsize:
        _host().sessions.rest()
