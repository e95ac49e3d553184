"""Run a row's inferences ahead of time, in shards, and serve them in order."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import TypeAlias

from npucore.config.rows.row import ResolvedRow
from npucore.contracts.artifacts import SIMULATORS, Execution, Profile
from npucore.contracts.errors import BackendError, counted
from npucore.contracts.tensors import Sample
from npucore.domains.dataset import Dataset
from npucore.evaluation.emulating import EmulatedSession
from npucore.evaluation.parallel.local import ShardRunner
from npucore.evaluation.parallel.output_cache import OutputCache
from npucore.evaluation.parallel.routing import Router
from npucore.host.digests import sample_digest
from npucore.project.project import Project
from npucore.runtime.sessions import Deployment
from npucore.runtime.workers.client import RemoteSession, remote_session

# Shards are small, so that workers finish together and little is lost with one.
_SIMULATOR_SHARD_SIZE = 2
_SHARD_SIZE = 8
_POLL_S = 1


@dataclass(frozen=True)
class ShardedSession:
    """Acts as a `RemoteSession`, but most of its outputs are cached already."""

    row: ResolvedRow
    execution: Execution
    runner: ShardRunner
    outputs: OutputCache

    def stream(self, samples: Iterable[Sample]) -> Iterator[Sample]:
        """Yield the outputs of each sample, and run those that the cache lacks."""
        for sample in samples:
            outputs = self.outputs.read(sample_digest(sample))
            if outputs is None:
                shard = self.runner.submit([sample])
                while not shard.done():
                    wait([shard], _POLL_S)
                    self.runner.capacity()  # It raises if every worker has gone.
                (outputs,) = self.runner.result(shard)
            yield outputs

    def profile(self, sample: Sample, warmup: int, runs: int) -> Profile:
        """Return the latency where the shards ran."""
        return self.runner.profile(sample, warmup, runs)


RowSession: TypeAlias = ShardedSession | RemoteSession


class ShardScheduler:
    """Keeps every runner busy with one row's samples."""

    def __init__(self, project: Project, router: Router) -> None:
        self._project = project
        self._router = router
        self._running: dict[Future[list[Sample]], list[str]] = {}

    @contextmanager
    def session(
        self, deployment: Deployment, inputs_for: Callable[[Execution], Dataset]
    ) -> Iterator[RowSession]:
        """Yield a session for the row. A slow one has run `inputs_for` in parallel by then."""
        try:
            runner = self._router.runner(deployment)
            if runner is None:
                self._router.close_idle()
                with remote_session(deployment, self._project.workers) as session:
                    yield session
                return
            outputs = self._output_cache(deployment, runner.execution)
            sharded = ShardedSession(deployment.row, runner.execution, runner, outputs)
            self._run_ahead(sharded, inputs_for(runner.execution))
            self._router.close_idle()
            yield sharded
            # Only a simulator is slow enough to be worth the disk, and a device may change.
            if runner.execution.executed_on not in SIMULATORS:
                outputs.clear()
        finally:
            self._router.close_idle()

    def title(self, row: ResolvedRow, session: RowSession | EmulatedSession) -> str:
        """Return the title of the progress bar that scores the row."""
        is_done = isinstance(session, ShardedSession)
        return f"{row.name}: scoring" if is_done else running_on(row, session.execution)

    def _run_ahead(self, session: ShardedSession, dataset: Dataset) -> None:
        try:
            self._submit_all(session, dataset)
            while self._running:
                self._collect(session)
        except Exception:
            # A shard that has started cannot be cancelled, and must end before any timing.
            started = [shard for shard in self._running if not shard.cancel()]
            with suppress(BackendError):
                while wait(started, _POLL_S).not_done:
                    session.runner.capacity()  # It raises if every worker has gone.
            self._running.clear()
            raise

    def _output_cache(self, deployment: Deployment, execution: Execution) -> OutputCache:
        row, manifest = deployment.row, deployment.bundle.manifest
        inputs = manifest, row.options, row.plugins.code_digests, execution.description
        return OutputCache(self._project.cache.unchecked_folder("outputs", *inputs))

    def _submit_all(self, session: ShardedSession, dataset: Dataset) -> None:
        execution, progress = session.execution, self._project.progress
        is_simulator = execution.executed_on in SIMULATORS
        size = max(_SIMULATOR_SHARD_SIZE if is_simulator else _SHARD_SIZE, execution.batch_size)
        seen: set[str] = set()
        shard: dict[str, Sample] = {}
        cached = 0
        track = partial(progress.track, running_on(session.row, execution))
        for prepared in dataset.prepare(track=track):
            key = sample_digest(prepared.inputs)
            if key in seen:
                continue
            seen.add(key)
            if session.outputs.read(key) is None:
                shard[key] = prepared.inputs
            else:
                cached += 1
            if len(shard) >= size:
                self._submit(session, shard)
                shard = {}
        if shard:
            self._submit(session, shard)
        if cached:
            name = session.row.name
            progress.say(f"{name}: {counted(cached, 'output')} kept from an earlier run")

    def _submit(self, session: ShardedSession, shard: dict[str, Sample]) -> None:
        while len(self._running) >= 2 * session.runner.capacity():
            self._collect(session)
        self._running[session.runner.submit(list(shard.values()))] = list(shard)

    def _collect(self, session: ShardedSession) -> None:
        done, _ = wait(self._running, _POLL_S, FIRST_COMPLETED)
        for shard in done:
            keys = self._running.pop(shard)
            for key, outputs in zip(keys, session.runner.result(shard), strict=True):
                session.outputs.write(key, outputs)
        if self._running:
            session.runner.capacity()  # It raises if every worker has gone.


def running_on(row: ResolvedRow, execution: Execution) -> str:
    """Return the title of a progress bar that runs the row."""
    return f"{row.name}: running on {execution.executed_on.replace('_', ' ')}"
