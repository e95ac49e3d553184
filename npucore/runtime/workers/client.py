"""Start the workers of rows, and run bundles in them."""

import threading
import weakref
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Self

from npucore.config.rows.row import ResolvedRow
from npucore.contracts.artifacts import Profile
from npucore.contracts.bundle import Bundle
from npucore.contracts.errors import BackendError
from npucore.contracts.latency import Workload
from npucore.contracts.tensors import Sample
from npucore.host.proxy import proxy_for, server_name
from npucore.host.tensor_files import read_arrays, write_arrays
from npucore.host.worker import Worker
from npucore.runtime.sessions import Deployment
from npucore.runtime.timing import measure
from npucore.runtime.workers.server import StageServer

_MOST_BYTES_KEPT = 64 << 20


@dataclass(frozen=True)
class RowWorker:
    """A process that has loaded one row's plugins."""

    process: Worker
    stages: StageServer


class Workers:
    """Gives each step a worker. A fresh one can start during the step before."""

    def __init__(self, logs: Path, *, reuses: bool = False) -> None:
        """If it `reuses` workers, the caller must `close` it."""
        self.logs = logs
        self._reuses = reuses
        self._spare: dict[str, list[Worker]] = defaultdict(list)
        self._used: dict[tuple[str, str], list[Worker]] = defaultdict(list)
        self._toolchains: dict[str, Mapping[str, str]] = {}
        self._taken = weakref.WeakSet[Worker]()
        self._lock = threading.Lock()
        self._is_stopped = False

    def sibling(self) -> Self:
        """Return workers that can be stopped by themselves, and share those that wait for a job."""
        sibling = type(self)(self.logs, reuses=self._reuses)
        sibling._used = self._used
        return sibling

    def log_of(self, row_name: str) -> Path:
        """Return the file that holds what the row's workers print."""
        return self.logs / f"{row_name}.log"

    def toolchain(self, row: ResolvedRow) -> Mapping[str, str]:
        """Return the versions of the row's tools, as the Python of its workers has them."""
        if row.python is None:
            return row.plugins.backend.toolchain(row.for_plugins)
        if row.name not in self._toolchains:
            with self.take(row) as worker:
                self._toolchains[row.name] = worker.stages.toolchain()
        return self._toolchains[row.name]

    def start_ahead(self, row: ResolvedRow, count: int = 1) -> None:
        """Start processes now, so that `count` of them are ready for `take`."""
        while len(self._spare[row.name]) < count:
            self._spare[row.name].append(self._start(row))

    @contextmanager
    def take(self, row: ResolvedRow, job: str | None = None) -> Iterator[RowWorker]:
        """Yield a worker for the row, and end it afterwards.

        One that does a named `job` waits for the row's next job of that name instead. Vendors'
        libraries keep state, so no worker does two kinds.
        """
        with self._lock:
            if self._is_stopped:
                raise BackendError("the run was stopped.")
            used = self._used[row.name, job] if job else []
            if not used:
                self.start_ahead(row)
            process = (used or self._spare[row.name]).pop(0)
            self._taken.add(process)
        with ExitStack() as ending:
            ending.push(process)
            stages = proxy_for(StageServer, process.call)
            stages.start(
                backend=row.backend,
                extensions=row.plugins.extensions,
                target=row.target,
                options=row.options.model_dump(mode="json"),
                recipe=row.recipe,
                execute_on=row.execute_on,
                allow_cpu_fallback=row.allow_cpu_fallback,
                max_memory_bytes=row.max_memory_bytes,
            )
            yield RowWorker(process, stages)
            if job and self._reuses and process.is_idle and not used:
                ending.pop_all()
                self._taken.discard(process)
                self._end_used(sparing=row.name)
                used.append(process)

    def _end_used(self, sparing: str | None = None) -> None:
        with ExitStack() as stack, self._lock:
            for (name, _), used in list(self._used.items()):
                while used and name != sparing:
                    stack.push(used.pop())

    def stop(self) -> None:
        """Fail the calls that other threads are waiting on, and all later ones."""
        with self._lock:
            self._is_stopped = True
            for process in self._taken:
                process.kill()

    def close(self) -> None:
        """End the processes that wait for work."""
        with ExitStack() as stack:
            stack.callback(self._end_used)
            for process in chain.from_iterable(self._spare.values()):
                stack.push(process)

    def _start(self, row: ResolvedRow) -> Worker:
        log = self.log_of(row.name)
        return Worker(server_name(StageServer), log=log, timeout=row.timeout, python=row.python)


class RemoteSession:
    """Runs a bundle in a worker. Samples cross to it as files."""

    def __init__(self, worker: RowWorker, bundle: Bundle) -> None:
        self._stages = worker.stages
        self._folder = worker.process.folder
        self.execution = self._stages.open(path=bundle.path, manifest=bundle.manifest)

    def stream(self, samples: Iterable[Sample]) -> Iterator[Sample]:
        """Yield the outputs of each sample, in order."""
        remaining = iter(samples)
        while files := self._write(islice(remaining, max(1, self.execution.batch_size))):
            self._stages.run(files=files)
            yield from map(read_arrays, files)

    def profile(self, sample: Sample, warmup: int, runs: int) -> Profile:
        """Return the latency. Timing is driven from here, so that no call outlasts the deadline."""
        (file,) = self._write([sample])
        profile = self._stages.vendor_profile(file=file, warmup=warmup, runs=runs)
        return profile or Profile(
            latency=measure(lambda count: self._stages.time(file=file, runs=count), warmup, runs)
        )

    def _write(self, samples: Iterable[Sample]) -> list[Path]:
        files = []
        for position, sample in enumerate(samples):
            files.append(self._folder / f"npucore-sample-{position}.npz")
            write_arrays(files[-1], sample)
        return files


def job_if_small(job: str, workload: Workload | None) -> str | None:
    """Return `job`, unless a worker that waits would hold on to much memory after this model."""
    return job if workload and workload.total("weight_bytes") < _MOST_BYTES_KEPT else None


@contextmanager
def remote_session(deployment: Deployment, workers: Workers) -> Iterator[RemoteSession]:
    """Yield a session for the bundle in a worker, and unload it afterwards."""
    job = job_if_small("run", deployment.bundle.manifest.workload)
    with workers.take(deployment.row, job) as worker:
        session = RemoteSession(worker, deployment.bundle)
        try:
            yield session
        finally:
            if worker.process.is_idle:
                # The results stand even if the vendor's library crashes as it unloads.
                with suppress(BackendError):
                    worker.stages.close()
                if session.execution.executed_on == "device":
                    worker.process.finish()
