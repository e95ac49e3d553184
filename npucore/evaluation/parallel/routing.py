"""Choose where each row runs: in one session here, in local processes, or on Dask."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from typing import TYPE_CHECKING

from npucore.contracts.artifacts import SIMULATORS, ExecutedOn
from npucore.contracts.errors import InputError, UnavailableError
from npucore.evaluation.parallel.local import LocalPool, LocalRunner, ShardRunner
from npucore.host.machine import usable_cores
from npucore.runtime.sessions import Deployment
from npucore.runtime.workers.client import Workers

if TYPE_CHECKING:
    from npucore.evaluation.parallel.dask_client import Cluster

_SIMULATED: tuple[ExecutedOn, ...] = (*SIMULATORS, "emulator")


class Router:
    """Picks the `ShardRunner` for each row."""

    def __init__(self, pool: LocalPool, cluster: "Cluster | None", workers: Workers) -> None:
        self._pool = pool
        self._cluster = cluster
        self._workers = workers

    def runner(self, deployment: Deployment) -> ShardRunner | None:
        """Return None for a row that is best run in one session here, such as one that is timed."""
        row = deployment.row
        possible = (row.execute_on,) if row.execute_on else row.plugins.backend.executes_on
        if self._cluster is not None:
            return self._on_cluster(self._cluster, deployment, possible)
        # A vendor's simulator computes on one core, whereas our emulator already uses them all.
        if set(SIMULATORS).isdisjoint(possible):
            return None
        runner = LocalRunner(self._pool, deployment)
        return runner if runner.execution.executed_on in SIMULATORS else None

    def close_idle(self) -> None:
        """Close the sessions that no shard is using, here and on the cluster."""
        self._pool.sessions.close_idle()
        if self._cluster is not None:
            self._cluster.close_idle()

    def _on_cluster(
        self, cluster: "Cluster", deployment: Deployment, possible: Sequence[ExecutedOn]
    ) -> ShardRunner | None:
        log = self._workers.log_of(deployment.row.name)
        if "device" in possible and cluster.device_of(deployment.row):
            return cluster.runner(deployment, "device", log)
        if ("device" in possible or "host" in possible) and self._is_real_here(deployment):
            return None
        choices = [where for where in _SIMULATED if where in possible]
        warnings = []
        for where in choices[:-1]:
            try:
                return cluster.runner(deployment, where, log)
            except UnavailableError as error:
                warnings.append(f"Our emulator stood in: {error}")
        return cluster.runner(deployment, choices[-1], log, warnings) if choices else None

    def _is_real_here(self, deployment: Deployment) -> bool:
        row = deployment.row
        if row.plugins.backend.executes_on == ("host",):
            return True
        try:
            return LocalRunner(self._pool, deployment).execution.is_real
        except UnavailableError as error:
            raise UnavailableError(
                f"{error} A worker that has the device declares it with "
                f"--resources {row.target or row.name}=1."
            ) from error
        finally:
            self._pool.sessions.close_idle()


@contextmanager
def open_router(jobs: int | None, scheduler: str | None, workers: Workers) -> Iterator[Router]:
    """Yield a router with `jobs` local processes, and with the Dask `scheduler` if one is named."""
    if jobs is not None and jobs < 1:
        raise InputError(f"jobs is {jobs}. Give 1 or more.")
    with ExitStack() as stack:
        pool = stack.enter_context(closing(LocalPool(jobs or usable_cores(), workers)))
        cluster = None if scheduler is None else stack.enter_context(closing(_connect(scheduler)))
        yield Router(pool, cluster, workers)


def _connect(address: str) -> "Cluster":
    if not address.strip():  # Dask would quietly start a cluster of its own.
        raise InputError("--scheduler is empty. Give the address that `dask scheduler` prints.")
    try:
        from npucore.evaluation.parallel.dask_client import Cluster
    except ModuleNotFoundError as error:
        raise UnavailableError(
            f"--scheduler needs {error.name}. Install npucore's `cluster` extra."
        ) from None
    return Cluster(address.strip())
