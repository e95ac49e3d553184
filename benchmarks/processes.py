"""Measure the cost of a whole process, with all that it starts."""

import os
import subprocess
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import psutil

_POLL_S = 0.1
_UNFIT = 1


@dataclass(frozen=True)
class Cost:
    seconds: float
    megabytes: float
    cpu_seconds: float
    """The user and system time of all the processes."""

    def __str__(self) -> str:
        return f"{self.seconds:.1f} s, {self.megabytes:.0f} MB"


def measure(command: Sequence[object], *, may_be_unfit: bool = False, **variables: object) -> Cost:
    """Memory is the peak of the summed resident sets, so shared pages count more than once."""
    settings = {"ORT_DISABLE_TELEMETRY": "1"} | {name: str(v) for name, v in variables.items()}
    with tempfile.TemporaryFile("w+") as log:
        start, before, peak = time.perf_counter(), _cpu_of_children(), 0
        process = psutil.Popen(
            [*map(str, command)], env=os.environ | settings, stdout=log, stderr=subprocess.STDOUT
        )
        while process.poll() is None:
            with suppress(psutil.Error):
                family = [process, *process.children(recursive=True)]
                peak = max(peak, sum(member.memory_info().rss for member in family))
            with suppress(subprocess.TimeoutExpired, psutil.TimeoutExpired):
                process.wait(_POLL_S)
        seconds = time.perf_counter() - start
        if process.returncode and not (may_be_unfit and process.returncode == _UNFIT):
            log.seek(0)
            raise RuntimeError(f"{command} failed:\n{log.read()[-2000:]}")
    return Cost(seconds, peak / 1e6, _cpu_of_children() - before)


def _cpu_of_children() -> float:
    times = os.times()
    return times.children_user + times.children_system
