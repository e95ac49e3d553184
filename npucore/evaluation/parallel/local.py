"""Define what runs a row's shards, and run them with processes on this machine."""

from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager
from typing import Protocol

from npucore.contracts.artifacts import Execution, Profile
from npucore.contracts.errors import BackendError
from npucore.contracts.tensors import Sample
from npucore.evaluation.parallel.session_pool import SessionPool
from npucore.runtime.sessions import Deployment
from npucore.runtime.workers.client import RemoteSession, Workers


class ShardRunner(Protocol):
    """Runs small batches of one row's samples, several at once."""

    execution: Execution

    def capacity(self) -> int:
        """Return how many shards can run at once. Raise BackendError if no worker is left."""

    def submit(self, samples: Sequence[Sample]) -> Future[list[Sample]]:
        """Start one shard."""

    def result(self, shard: Future[list[Sample]]) -> list[Sample]:
        """Return the outputs of a finished shard. Raise BackendError if it failed."""

    def profile(self, sample: Sample, warmup: int, runs: int) -> Profile:
        """Return the latency, measured while nothing else runs there."""


def run_shard(session: RemoteSession, samples: Sequence[Sample], first: Execution) -> list[Sample]:
    """Return a shard's outputs. Raise BackendError if its library is not the first shard's."""
    found = session.execution
    # Two devices with the same chip differ in their descriptions, and that is fine.
    is_other_library = found.description != first.description and found.executed_on != "device"
    if is_other_library or found.executed_on != first.executed_on:
        raise BackendError(
            f"one worker runs {first.description}, and another {found.description}. "
            "Install the same on each, or set execute_on."
        )
    return list(session.stream(samples))


class LocalPool:
    """Holds `size` threads, each of which waits for a session's worker process."""

    def __init__(self, size: int, workers: Workers) -> None:
        self.size = size
        self.threads = ThreadPoolExecutor(size, "npucore-shard")
        self._workers = workers.sibling()
        self.sessions = SessionPool(self._workers)

    def close(self) -> None:
        """End all shards now, so that an interrupted run does not wait for them."""
        self.threads.shutdown(wait=False, cancel_futures=True)
        self._workers.stop()
        self.threads.shutdown()
        self.sessions.close_idle()


class LocalRunner:
    """The `ShardRunner` for a `LocalPool`."""

    def __init__(self, pool: LocalPool, deployment: Deployment) -> None:
        self._pool = pool
        self._deployment = deployment
        with self._session() as session:
            self.execution = session.execution

    def capacity(self) -> int:
        """Return the number of threads."""
        return self._pool.size

    def submit(self, samples: Sequence[Sample]) -> Future[list[Sample]]:
        """Start one shard on a thread."""
        return self._pool.threads.submit(self._run, samples)

    def result(self, shard: Future[list[Sample]]) -> list[Sample]:
        """Return the outputs of a finished shard."""
        return shard.result()

    def profile(self, sample: Sample, warmup: int, runs: int) -> Profile:
        """Return the latency in one of the pool's sessions."""
        with self._session() as session:
            return session.profile(sample, warmup, runs)

    def _run(self, samples: Sequence[Sample]) -> list[Sample]:
        with self._session() as session:
            return run_shard(session, samples, self.execution)

    def _session(self) -> AbstractContextManager[RemoteSession]:
        return self._pool.sessions.borrow(self._deployment.row.name, lambda: self._deployment)
