"""The caller's side of a row's worker."""

import threading
import weakref
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from itertools import chain, islice
from pathlib import Path

from npucore.config.rows.resolve import ResolvedRow
from npucore.contracts.artifacts import Execution, Profile
from npucore.contracts.bundle import Bundle
from npucore.contracts.errors import BackendError
from npucore.contracts.tensors import Sample
from npucore.host.tensor_files import read_arrays, write_arrays
from npucore.host.worker import Worker
from npucore.runtime.timing import measure
from npucore.runtime.workers.session_checks import checked_outputs, require_as_named

SERVER = "npucore.runtime.workers.server:StageServer"


class Workers:
    """Gives each step a fresh worker, whose start can overlap with the work before it."""

    def __init__(self, logs: Path) -> None:
        self.logs = logs
        self._spare: dict[str, list[Worker]] = defaultdict(list)
        self._taken = weakref.WeakSet[Worker]()
        self._taking = threading.Lock()
        self._is_stopped = False

    def log_of(self, row: str) -> Path:
        return self.logs / f"{row}.log"

    def prepare(self, job: ResolvedRow, count: int = 1) -> None:
        while len(self._spare[job.name]) < count:
            worker = Worker(SERVER, log=self.log_of(job.name), timeout=job.timeout)
            self._spare[job.name].append(worker)

    def take(self, job: ResolvedRow) -> AbstractContextManager[Worker]:
        with self._taking:
            if self._is_stopped:
                raise BackendError("the run was stopped.")
            self.prepare(job)
            self._taken.add(worker := self._spare[job.name].pop(0))
        return _started(worker, job)

    def stop(self) -> None:
        """Fail the calls that other threads are waiting on, and all later ones."""
        with self._taking:
            self._is_stopped = True
            for worker in self._taken:
                worker.kill()

    def close(self) -> None:
        with ExitStack() as ending:
            for worker in chain.from_iterable(self._spare.values()):
                ending.push(worker)


@contextmanager
def _started(worker: Worker, job: ResolvedRow) -> Iterator[Worker]:
    with worker:
        worker.call("start", **start_arguments(job))
        yield worker


def start_arguments(job: ResolvedRow) -> dict[str, object]:
    return {**vars(job.row), "extensions": job.plugins.extensions}


class RemoteSession:
    def __init__(self, worker: Worker, bundle: Bundle) -> None:
        self._worker = worker
        self._outputs = bundle.manifest.outputs
        self.execution = Execution.model_validate(worker.call("open", path=bundle.path))

    def stream(self, samples: Iterable[Sample]) -> Iterator[Sample]:
        """The checked outputs of each sample, in order."""
        remaining = iter(samples)
        while files := self._write(islice(remaining, max(1, self.execution.batch_size))):
            if (count := self._worker.call("run", files=files)) != len(files):
                raise BackendError(f"the backend gave {count} results for {len(files)} samples.")
            for file in files:
                yield checked_outputs(read_arrays(file), self._outputs)

    def profile(self, sample: Sample, warmup: int, runs: int) -> Profile:
        """By the vendor's profiler if the session has one, or else by timing it."""
        (file,) = self._write([sample])
        if reply := self._worker.call("profile", file=file, warmup=warmup, runs=runs):
            return Profile.model_validate(reply)
        return Profile(
            latency=measure(lambda n: self._worker.call("time", file=file, runs=n), warmup, runs)
        )

    def _write(self, samples: Iterable[Sample]) -> list[Path]:
        files = []
        for position, sample in enumerate(samples):
            files.append(self._worker.folder / f"npucore-sample-{position}.npz")
            write_arrays(files[-1], sample)
        return files


@contextmanager
def remote_session(job: ResolvedRow, bundle: Bundle, workers: Workers) -> Iterator[RemoteSession]:
    with workers.take(job) as worker:
        session = RemoteSession(worker, bundle)
        try:
            require_as_named(session.execution, job.row.execute_on)
            yield session
        finally:
            # The results stand even if the vendor's library crashes as it unloads.
            if worker.is_idle:
                with suppress(BackendError):
                    worker.call("close")
                if session.execution.executed_on == "device":
                    worker.finish()
