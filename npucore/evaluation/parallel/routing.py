"""Chooses where each row runs."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import TYPE_CHECKING

from npucore.config.rows.resolve import ResolvedRow
from npucore.contracts.artifacts import ExecutedOn
from npucore.contracts.bundle import Bundle
from npucore.contracts.errors import InputError, UnavailableError
from npucore.evaluation.parallel.local import Lane, ThisMachine
from npucore.host.machine import usable_cores
from npucore.runtime.workers.client import Workers

if TYPE_CHECKING:
    from npucore.evaluation.parallel.dask_client import Cluster

_MODELLED: tuple[ExecutedOn, ...] = ("vendor_simulator", "emulator")


class Router:
    def __init__(self, machine: ThisMachine, cluster: "Cluster | None", workers: Workers) -> None:
        self._machine, self._cluster, self._workers = machine, cluster, workers

    def lane(self, job: ResolvedRow, bundle: Bundle) -> Lane | None:
        """None for a row that is best run here in one session, such as one that is timed here."""
        named = job.row.execute_on
        possible = (named,) if named else job.plugins.backend.executes_on
        if (cluster := self._cluster) is None:
            # The simulator computes on one core. Our emulator already uses them all.
            lane = self._machine.lane(job, bundle) if "vendor_simulator" in possible else None
            return lane if lane and lane.execution.executed_on == "vendor_simulator" else None
        log, remarks = self._workers.log_of(job.name), list[str]()
        if "device" in possible and cluster.device_of(job):
            return cluster.lane(job, bundle, "device", log)
        if ("device" in possible or "host" in possible) and self._is_real_here(job, bundle):
            return None
        choices = [on for on in _MODELLED if on in possible]
        for on in choices[:-1]:
            try:
                return cluster.lane(job, bundle, on, log)
            except UnavailableError as error:
                remarks.append(f"Our emulator stood in: {error}")
        return cluster.lane(job, bundle, choices[-1], log, *remarks) if choices else None

    def rest(self) -> None:
        self._machine.sessions.rest()
        if self._cluster is not None:
            self._cluster.rest()

    def _is_real_here(self, job: ResolvedRow, bundle: Bundle) -> bool:
        if job.plugins.backend.executes_on == ("host",):
            return True
        try:
            return self._machine.lane(job, bundle).execution.is_real
        except UnavailableError as error:
            raise UnavailableError(
                f"{error} A worker that has the device declares it with "
                f"--resources {job.row.target or job.name}=1."
            ) from error
        finally:
            self._machine.sessions.rest()


@contextmanager
def open_router(jobs: int | None, scheduler: str | None, workers: Workers) -> Iterator[Router]:
    if jobs is not None and jobs < 1:
        raise InputError(f"jobs is {jobs}. Give 1 or more.")
    with ExitStack() as ending:
        machine = ending.enter_context(closing(ThisMachine(jobs or usable_cores(), workers.logs)))
        cluster = None if scheduler is None else ending.enter_context(closing(_connect(scheduler)))
        yield Router(machine, cluster, workers)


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
