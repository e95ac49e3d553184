"""Runs the rows' inferences in shards ahead of time, and then serves their outputs in order."""

from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

from npucore.config.rows.failures import RowError, at_stage
from npucore.config.rows.resolve import ResolvedRow
from npucore.contracts.artifacts import Execution, Profile
from npucore.contracts.bundle import Bundle
from npucore.contracts.errors import counted
from npucore.contracts.tensors import Sample
from npucore.data.dataset import Dataset
from npucore.evaluation.parallel.local import Lane
from npucore.evaluation.parallel.output_cache import KeptOutputs
from npucore.evaluation.parallel.routing import Router
from npucore.host.digests import digest, sample_digest
from npucore.project.project import Project
from npucore.runtime.workers.client import RemoteSession, remote_session

# Small, so that workers finish together and little is lost with one.
_SIMULATED_SHARD, _SHARD = 2, 8
_POLL_S = 1


@dataclass(frozen=True)
class ShardedSession:
    """Like a `RemoteSession`, but its outputs are mostly there already."""

    row: str
    lane: Lane
    kept: KeptOutputs

    @property
    def execution(self) -> Execution:
        return self.lane.execution

    def stream(self, samples: Iterable[Sample]) -> Iterator[Sample]:
        for sample in samples:
            if (outputs := self.kept.read(sample_digest(sample))) is None:
                shard = self.lane.submit([sample])
                while not shard.done():
                    wait([shard], _POLL_S)
                    self.lane.width()
                (outputs,) = self.lane.result(shard)
            yield outputs

    def profile(self, sample: Sample, warmup: int, runs: int) -> Profile:
        return self.lane.profile(sample, warmup, runs)


class Shards:
    def __init__(self, project: Project, router: Router) -> None:
        self._project, self._router = project, router
        self._sessions: dict[str, ShardedSession] = {}
        self._failures: dict[str, RowError] = {}
        self._running: dict[Future[list[Sample]], tuple[ShardedSession, list[str]]] = {}

    def run_ahead(self, rows: Iterable[tuple[ResolvedRow, Bundle, Dataset]]) -> None:
        """A row's shards start while the last of the row before still run."""
        for job, bundle, dataset in rows:
            with self._failing_only(job.name):
                if (lane := self._router.lane(job, bundle)) is not None:
                    kept = self._kept(job, bundle, lane.execution)
                    self._sessions[job.name] = session = ShardedSession(job.name, lane, kept)
                    self._send(session, dataset)
        while self._running:
            self._collect()
        self._router.rest()

    @contextmanager
    def session(self, job: ResolvedRow, bundle: Bundle) -> Iterator[ShardedSession | RemoteSession]:
        if job.name in self._failures:
            raise self._failures[job.name]
        if (sharded := self._sessions.get(job.name)) is None:
            with remote_session(job, bundle, self._project.workers) as session:
                yield session
            return
        yield sharded
        # Only a simulator is slow enough to be worth the disk, and a device may change.
        if sharded.execution.executed_on != "vendor_simulator":
            sharded.kept.drop()
        self._router.rest()

    def _kept(self, job: ResolvedRow, bundle: Bundle, execution: Execution) -> KeptOutputs:
        options = job.row.options.model_dump(mode="json")
        key = digest(
            bundle.manifest.to_json(), options, job.plugins.code_digests, execution.description
        )
        return KeptOutputs(self._project.cache.shelf("outputs", key))

    def _send(self, session: ShardedSession, dataset: Dataset) -> None:
        execution, progress = session.execution, self._project.progress
        size = _SIMULATED_SHARD if execution.executed_on == "vendor_simulator" else _SHARD
        title = f"{session.row}: running on {execution.executed_on.replace('_', ' ')}"
        seen, shard, found = set[str](), dict[str, Sample](), 0
        for piece in dataset.prepare(track=partial(progress.track, title)):
            if (name := sample_digest(piece.inputs)) not in seen:
                seen.add(name)
                if session.kept.read(name) is None:
                    shard[name] = piece.inputs
                else:
                    found += 1
            if len(shard) >= max(size, execution.batch_size):
                self._submit(session, shard)
                shard = {}
        if shard:
            self._submit(session, shard)
        if found:
            progress.say(f"{session.row}: {counted(found, 'output')} kept from an earlier run")

    def _submit(self, session: ShardedSession, shard: dict[str, Sample]) -> None:
        while len(self._running) >= 2 * session.lane.width():
            self._collect()
        if session.row in self._failures:
            raise self._failures[session.row]
        self._running[session.lane.submit(list(shard.values()))] = session, list(shard)

    def _collect(self) -> None:
        wait(self._running, _POLL_S, FIRST_COMPLETED)
        for shard, (session, names) in list(self._running.items()):
            if shard not in self._running:
                continue
            with self._failing_only(session.row):
                if shard.done():
                    del self._running[shard]
                    _keep(session.kept, names, session.lane.result(shard))
                else:
                    session.lane.width()

    @contextmanager
    def _failing_only(self, row: str) -> Iterator[None]:
        try:
            with at_stage("run"):
                yield
        except RowError as error:
            self._failures.setdefault(row, error)
            for shard in [s for s, (session, _) in self._running.items() if session.row == row]:
                # One that is already running on this machine must end before any timing starts.
                if shard.cancel():
                    del self._running[shard]


def _keep(kept: KeptOutputs, names: Sequence[str], results: Sequence[Sample]) -> None:
    for name, outputs in zip(names, results, strict=True):
        kept.write(name, outputs)
