"""Where one row's shards run, and the lanes of this machine."""

from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from npucore.config.rows.resolve import ResolvedRow
from npucore.contracts.artifacts import Execution, Profile
from npucore.contracts.bundle import Bundle
from npucore.contracts.errors import BackendError
from npucore.contracts.tensors import Sample
from npucore.evaluation.parallel.session_pool import OpenSessions
from npucore.runtime.workers.client import RemoteSession, Workers


class Lane(Protocol):
    @property
    def execution(self) -> Execution: ...

    def width(self) -> int:
        """How many shards can run at once. Raises if nobody is left to run one."""

    def submit(self, samples: Sequence[Sample]) -> Future[list[Sample]]: ...

    def result(self, shard: Future[list[Sample]]) -> list[Sample]:
        """Of a shard that is done. Raises `BackendError` if it failed."""

    def profile(self, sample: Sample, warmup: int, runs: int) -> Profile: ...


def run_shard(session: RemoteSession, samples: Sequence[Sample], first: Execution) -> list[Sample]:
    """One row must not mix two libraries. Devices differ only in which one of a chip they are."""
    found = session.execution
    is_other = found.description != first.description and found.executed_on != "device"
    if is_other or found.executed_on != first.executed_on:
        raise BackendError(
            f"one worker runs {first.description}, and another {found.description}. "
            "Install the same on each, or set execute_on."
        )
    return list(session.stream(samples))


class ThisMachine:
    """Each thread only waits for the worker process of the session that it has borrowed."""

    def __init__(self, jobs: int, logs: Path) -> None:
        self.jobs = jobs
        self.threads = ThreadPoolExecutor(jobs, "npucore-shard")
        self._workers = Workers(logs)
        self.sessions = OpenSessions(self._workers)

    def lane(self, job: ResolvedRow, bundle: Bundle) -> Lane:
        with self.sessions.borrow(job.name, lambda: (job, bundle)) as session:
            return _LocalLane(self, job, bundle, session.execution)

    def close(self) -> None:
        self.threads.shutdown(wait=False, cancel_futures=True)
        self._workers.stop()  # Or an interrupted run would wait for every running shard.
        self.threads.shutdown()
        self.sessions.rest()


@dataclass(frozen=True)
class _LocalLane:
    machine: ThisMachine
    job: ResolvedRow
    bundle: Bundle
    execution: Execution

    def width(self) -> int:
        return self.machine.jobs

    def submit(self, samples: Sequence[Sample]) -> Future[list[Sample]]:
        return self.machine.threads.submit(self._run, samples)

    def result(self, shard: Future[list[Sample]]) -> list[Sample]:
        return shard.result()

    def profile(self, sample: Sample, warmup: int, runs: int) -> Profile:
        with self.machine.sessions.borrow(self.job.name, self._load) as session:
            return session.profile(sample, warmup, runs)

    def _run(self, samples: Sequence[Sample]) -> list[Sample]:
        with self.machine.sessions.borrow(self.job.name, self._load) as session:
            return run_shard(session, samples, self.execution)

    def _load(self) -> tuple[ResolvedRow, Bundle]:
        return self.job, self.bundle
