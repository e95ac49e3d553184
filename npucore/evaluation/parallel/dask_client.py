"""The lanes of a Dask cluster. Its scheduler places the shards, and repeats a lost worker's."""

import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, wait
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import dask
from distributed import Client

from npucore.config.rows.resolve import UNFUSED, ResolvedRow
from npucore.contracts.artifacts import ExecutedOn, Profile
from npucore.contracts.bundle import MANIFEST, Bundle
from npucore.contracts.errors import BackendError, InputError, UnavailableError
from npucore.contracts.tensors import Sample
from npucore.evaluation.parallel import dask_worker
from npucore.evaluation.parallel.dask_worker import Order
from npucore.evaluation.parallel.local import Lane
from npucore.host.digests import digest

_ResultT = TypeVar("_ResultT")
_CHUNK_BYTES = 32 << 20
_CONNECT_S, _PATIENCE_S, _ROLL_CALL_S = 10, 60, 2


class Cluster:
    def __init__(self, address: str) -> None:
        self._ending = ExitStack()
        self._published: dict[str, tuple[tuple[str, str], ...]] = {}
        try:
            self.client: Any = Client(address, timeout=_CONNECT_S, set_as_default=False)
        except (OSError, ValueError) as error:
            raise InputError(
                f"--scheduler {address}: {error}. Start `dask scheduler`, and give its address."
            ) from None
        self._ending.callback(self.client.close)
        # Samples travel inside their tasks, since workers have no disk in common with us.
        quiet = {"distributed.admin.large-graph-warning-threshold": "4GB"}
        self._ending.enter_context(dask.config.set(quiet))
        try:
            self.client.wait_for_workers(1, timeout=_PATIENCE_S)
        except TimeoutError:
            self._ending.close()
            raise UnavailableError(
                f"--scheduler {address}: it has no worker. Start one: `dask worker {address}`."
            ) from None

    def workers(self) -> list[dict[str, Any]]:
        with _translated():
            return list(self.client.scheduler_info(n_workers=-1)["workers"].values())

    def device_of(self, job: ResolvedRow) -> str | None:
        """The resource, as a worker spells it, that stands for the row or else for its chip."""
        declared = {name.casefold(): name for w in self.workers() for name in w["resources"]}
        names = job.name.removesuffix(UNFUSED), str(job.row.target)
        return next(filter(None, (declared.get(name.casefold()) for name in names)), None)

    def lane(
        self, job: ResolvedRow, bundle: Bundle, on: ExecutedOn, log: Path, *remarks: str
    ) -> Lane:
        content = digest(bundle.manifest.to_json())
        if content not in self._published:
            with _translated():
                self._published[content] = tuple(self._publish(bundle, content))
        order = Order(
            bundle=content,
            chunks=self._published[content],
            code=job.plugins.code_digests,
            options=job.row.options.model_dump(mode="json", exclude_unset=True),
            execute_on=on,
            timeout=job.timeout,
        )
        device = self.device_of(job) if on == "device" else None
        return _ClusterLane(self, order, device, log, remarks)

    def rest(self) -> None:
        with suppress(Exception):  # The results stand even if the cluster has gone.
            self.client.run(dask_worker.rest, on_error="ignore")

    def close(self) -> None:
        with self._ending, suppress(Exception):
            for dataset in self.client.list_datasets():
                if str(dataset).startswith(self.client.id):
                    self.client.unpublish_dataset(dataset)
            self.rest()

    def _publish(self, bundle: Bundle, content: str) -> Iterator[tuple[str, str]]:
        """A worker fetches a dataset only if its own cache lacks the bundle, whenever it joins."""
        for name in (*bundle.manifest.files, MANIFEST):
            with (bundle.path / name).open("rb") as file:
                for start in range(0, (bundle.path / name).stat().st_size or 1, _CHUNK_BYTES):
                    dataset = f"{self.client.id}/{content}/{name}/{start}"
                    self.client.publish_dataset(file.read(_CHUNK_BYTES), name=dataset)
                    yield name, dataset


class _ClusterLane:
    def __init__(
        self, cluster: Cluster, order: Order, device: str | None, log: Path, remarks: Sequence[str]
    ) -> None:
        self._cluster, self._order, self._device, self._log = cluster, order, device, log
        self._counted = self._last_seen = time.monotonic()
        self._width = self._count()
        # A task takes the whole of a device, so that nothing runs beside a timing.
        amounts = [worker["resources"][device] for worker in self._able()] if device else []
        self._executor = cluster.client.get_executor(
            pure=False, resources={device: min(amounts, default=1)} if device else None
        )
        found = self._call(order.describe)
        shared = [f"{len(amounts)} devices shared the samples."] * (len(amounts) > 1)
        self.execution = found.model_copy(update={"warnings": (*remarks, *found.warnings, *shared)})

    def width(self) -> int:
        if (now := time.monotonic()) - self._counted > _ROLL_CALL_S:
            self._counted, self._width = now, self._count()
        if self._width:
            self._last_seen = now
        elif now - self._last_seen > min(_PATIENCE_S, self._order.timeout):
            raise BackendError(
                "no worker is left for this row. Start one, and run again to resume."
            )
        return max(self._width, 1)

    def submit(self, samples: Sequence[Sample]) -> Future[list[Sample]]:
        return self._submit(partial(self._order.run, samples, self.execution))

    def result(self, shard: Future[_ResultT]) -> _ResultT:
        try:
            with _translated():
                return shard.result()
        except BackendError as error:
            with self._log.open("a", encoding="utf-8") as log:
                log.writelines(getattr(error, "__notes__", ()))
            raise

    def profile(self, sample: Sample, warmup: int, runs: int) -> Profile:
        profile, timed_on = self._call(partial(self._order.profile, sample, warmup, runs))
        if timed_on.description == self.execution.description:
            return profile
        warnings = (*profile.latency.warnings, f"The latency is that of {timed_on.description}.")
        latency = profile.latency.model_copy(update={"warnings": warnings})
        return profile.model_copy(update={"latency": latency})

    def _able(self) -> list[dict[str, Any]]:
        workers = self._cluster.workers()
        return [w for w in workers if self._device is None or w["resources"].get(self._device)]

    def _count(self) -> int:
        return sum(1 if self._device else worker["nthreads"] for worker in self._able())

    def _submit(self, task: Callable[[], _ResultT]) -> Future[_ResultT]:
        with _translated():
            future: Future[_ResultT] = self._executor.submit(task)
        return future

    def _call(self, task: Callable[[], _ResultT]) -> _ResultT:
        future = self._submit(task)
        while not future.done():
            wait([future], _ROLL_CALL_S)
            self.width()
        return self.result(future)


@contextmanager
def _translated() -> Iterator[None]:
    try:
        yield
    except BackendError:
        raise
    except Exception as error:
        raise BackendError(
            f"the cluster failed ({type(error).__name__}: {error}). Check that the scheduler and "
            "its workers are up and have this npucore, and run again to resume."
        ) from error
