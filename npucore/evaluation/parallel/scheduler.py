"""This module runs the rows' inferences ahead of time, in shards, and serves them in order."""

from collections.abc import Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

from npucore.config.rows.failures import RowError, at_stage
from npucore.config.rows.row import ResolvedRow
from npucore.contracts.artifacts import Execution, Profile
from npucore.contracts.errors import counted
from npucore.contracts.tensors import Sample
from npucore.data.dataset import Dataset
from npucore.evaluation.parallel.local import ShardRunner
from npucore.evaluation.parallel.output_cache import OutputCache
from npucore.evaluation.parallel.routing import Router
from npucore.host.digests import digest, sample_digest
from npucore.project.project import Project
from npucore.runtime.sessions import Deployment
from npucore.runtime.workers.client import RemoteSession, remote_session

# Shards are small, so that workers finish together and little is lost with one.
_SIMULATOR_SHARD_SIZE = 2
_SHARD_SIZE = 8
_POLL_S = 1


@dataclass(frozen=True)
class ShardedSession:
    """A sharded session acts as a `RemoteSession`, but most of its outputs are cached already."""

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


class ShardScheduler:
    """A shard scheduler keeps every runner busy. A failed shard fails only its own row."""

    def __init__(self, project: Project, router: Router) -> None:
        self._project = project
        self._router = router
        self._sessions: dict[str, ShardedSession] = {}
        self._failures: dict[str, RowError] = {}
        self._running: dict[Future[list[Sample]], tuple[ShardedSession, list[str]]] = {}

    def run_ahead(self, work: Iterable[tuple[Deployment, Dataset]]) -> None:
        """Run all the samples. A row's shards start while the last of the row before still run."""
        for deployment, dataset in work:
            row = deployment.row
            with self._failing_only(row.name):
                runner = self._router.runner(deployment)
                if runner is not None:
                    outputs = self._output_cache(deployment, runner.execution)
                    session = ShardedSession(row, runner.execution, runner, outputs)
                    self._sessions[row.name] = session
                    self._submit_all(session, dataset)
        while self._running:
            self._collect()
        self._router.close_idle()

    @contextmanager
    def session(self, deployment: Deployment) -> Iterator[ShardedSession | RemoteSession]:
        """Yield the session that ran ahead for this row, or else one in a worker of its own."""
        name = deployment.row.name
        if name in self._failures:
            raise self._failures[name]
        if name not in self._sessions:
            with remote_session(deployment, self._project.workers) as session:
                yield session
            return
        sharded = self._sessions[name]
        yield sharded
        # Only a simulator is slow enough to be worth the disk, and a device may change.
        if sharded.execution.executed_on != "vendor_simulator":
            sharded.outputs.clear()
        self._router.close_idle()

    def title(self, row: ResolvedRow, execution: Execution) -> str:
        """Return the title of the progress bar that scores the row."""
        return f"{row.name}: scoring" if row.name in self._sessions else running_on(row, execution)

    def _output_cache(self, deployment: Deployment, execution: Execution) -> OutputCache:
        row, manifest = deployment.row, deployment.bundle.manifest
        options = row.options.model_dump(mode="json")
        key = digest(manifest.to_json(), options, row.plugins.code_digests, execution.description)
        return OutputCache(self._project.cache.unchecked_folder("outputs", key))

    def _submit_all(self, session: ShardedSession, dataset: Dataset) -> None:
        execution, progress = session.execution, self._project.progress
        is_simulator = execution.executed_on == "vendor_simulator"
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
            self._collect()
        if session.row.name in self._failures:
            raise self._failures[session.row.name]
        self._running[session.runner.submit(list(shard.values()))] = session, list(shard)

    def _collect(self) -> None:
        wait(self._running, _POLL_S, FIRST_COMPLETED)
        for shard, (session, keys) in list(self._running.items()):
            if shard not in self._running:
                continue
            with self._failing_only(session.row.name):
                if shard.done():
                    del self._running[shard]
                    for key, outputs in zip(keys, session.runner.result(shard), strict=True):
                        session.outputs.write(key, outputs)
                else:
                    session.runner.capacity()  # It raises if every worker has gone.

    @contextmanager
    def _failing_only(self, row_name: str) -> Iterator[None]:
        try:
            with at_stage("run"):
                yield
        except RowError as error:
            self._failures.setdefault(row_name, error)
            for shard, (session, _) in list(self._running.items()):
                # A shard that has started cannot be cancelled, and must end before any timing.
                if session.row.name == row_name and shard.cancel():
                    del self._running[shard]


def running_on(row: ResolvedRow, execution: Execution) -> str:
    """Return the title of a progress bar that runs the row."""
    return f"{row.name}: running on {execution.executed_on.replace('_', ' ')}"
