"""`npucore bench`."""

import tempfile
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

from npucore.building.output_folder import with_log
from npucore.contracts.artifacts import ExecutedOn
from npucore.contracts.errors import InputError
from npucore.contracts.results import Benchmark
from npucore.data.dataset import open_dataset
from npucore.data.spec import input_spec
from npucore.host.progress import Progress
from npucore.host.worker import Worker
from npucore.runtime.locate import Locator, feed_of

_SERVER = "npucore.runtime.bench_server:BenchServer"


def bench(
    bundle: str | PathLike[str],
    input: str | PathLike[str] | Mapping[str, Any] | None = None,
    *,
    runs: int = 100,
    warmup: int = 10,
    target: str | None = None,
    options: Mapping[str, Any] | None = None,
    execute_on: ExecutedOn | None = None,
    timeout: float | None = None,
    progress: bool = False,
) -> Benchmark:
    """Time a bundle as an application would use it, in a fresh process.

    `input` is data on disk. Without it, only the network is timed, on made-up values.
    """
    spec = None if input is None else input_spec(input)
    if runs < 1 or warmup < 0 or (spec and spec.path is None):
        raise InputError("bench takes data on disk, 1 or more runs, and a warm-up of 0 or more.")
    path = Path(bundle)
    job, found = Locator(target, options, execute_on, timeout).find(path)
    with tempfile.TemporaryDirectory(prefix="npucore-") as scratch, Progress(progress) as bars:
        if spec is not None:  # Bad data is found here, where it is not taken for a backend's fault.
            dataset = open_dataset(spec, feed_of(found.manifest), key="", scratch=Path(scratch))
            spec = spec.model_copy(update={"limit": min(len(dataset), runs, 32)})
            for _ in open_dataset(spec, dataset.feed, key="", scratch=Path(scratch)):
                pass
        log = Path(scratch, "bench.log")
        with with_log(path, log), Worker(_SERVER, log=log, timeout=job.timeout) as worker:
            with bars.step("Loading"):
                settings = job.row.options.model_dump(mode="json", exclude_unset=True)
                facts = worker.call("load", path=found.path, options=settings, on=execute_on)
            with bars.step("Timing"):
                facts |= worker.call("time", data=spec, warmup=warmup, runs=runs)
            worker.finish()
    return Benchmark(bundle=path if path.is_file() else found.path, **facts)
