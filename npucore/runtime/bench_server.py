"""What `bench` runs in its worker. Each answer is some of the fields of a `Benchmark`."""

import atexit
import os
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from typing import Any

from npucore.contracts.artifacts import ExecutedOn, Latency
from npucore.contracts.stages import Profiler
from npucore.contracts.tensors import Array, Sample
from npucore.data.dataset import open_dataset
from npucore.data.feed import Feed, PreparedInput
from npucore.data.made_up import made_up_sample
from npucore.data.source import Picture
from npucore.data.spec import DataSpec
from npucore.host.prefetch import prefetched
from npucore.runtime.loaded_bundle import AHEAD
from npucore.runtime.locate import Locator, feed_of
from npucore.runtime.sessions import open_session
from npucore.runtime.step_times import NETWORK, step_reports
from npucore.runtime.streaming import Inference, stream, with_result_names
from npucore.runtime.timing import measure
from npucore.runtime.workers.session_checks import checked_outputs, require_as_named
from npucore.vision.pipeline import Pipeline, Stopwatch

_Frame = Mapping[str, Array | Picture]


class BenchServer:
    def load(self, path: str, options: dict[str, Any], on: ExecutedOn | None) -> dict[str, Any]:
        locator = Locator(None, options, on)
        _drop_from_memory(Path(path))
        cold = self._open(locator, Path(path))
        self._execution = execution = self._session.describe()
        require_as_named(execution, on)
        facts = execution.model_dump(include={"executed_on", "processor"})
        if execution.is_real:
            self._session.close()
            facts |= {"cold_load_ms": cold, "cached_load_ms": self._open(locator, Path(path))}
        atexit.register(self._session.close)
        return facts | {"executor": execution.description}

    def time(self, data: dict[str, Any] | None, warmup: int, runs: int) -> dict[str, Any]:
        execution, manifest = self._execution, self._manifest
        if not execution.is_real:
            why = f"The wall time of {execution.description} says nothing about the target."
            return {"latency": manifest.estimate, "warnings": (*execution.warnings, why)}
        frames = self._read(data)
        first = next(self._pieces(frames, 1, Stopwatch())).inputs
        if isinstance(self._session, Profiler):
            latency = self._session.profile(first, warmup, runs).latency
        else:
            latency = measure(partial(self._session.time, first), warmup, runs)
        self._one_by_one(frames, warmup, Stopwatch())
        watch = Stopwatch()
        milliseconds, inferences = self._one_by_one(frames, runs, watch)
        start = time.perf_counter()
        for _ in self._run(prefetched(self._pieces(frames, runs, Stopwatch()), AHEAD), Stopwatch()):
            pass
        seconds = time.perf_counter() - start
        pipeline = self._feed.pipeline
        untimed = ["Only the network was timed, on made-up values. Give --input."] * (data is None)
        return {
            "latency": latency,
            "frame": Latency.from_runs(milliseconds, 0).model_copy(update={"warmup_runs": warmup}),
            "frames_per_second": runs / seconds,
            "steps": step_reports(pipeline, watch, manifest, execution.processor, runs, inferences),
            "warnings": (*execution.warnings, *latency.warnings, *untimed),
        }

    def _open(self, locator: Locator, path: Path) -> float:
        start = time.perf_counter()
        job, bundle = locator.find(path)
        self._session = open_session(job.plugins.runtime(job.row), bundle)
        self._manifest, self._feed = bundle.manifest, feed_of(bundle.manifest)
        return 1000 * (time.perf_counter() - start)

    def _read(self, data: dict[str, Any] | None) -> Sequence[_Frame]:
        """Arrays are read now. Images stay files, since decoding is a step."""
        self._layout = "model"
        if data is None:
            self._feed = Feed(Pipeline(), self._feed.inputs, self._feed.network_inputs)
            return [made_up_sample(self._feed.inputs)]
        dataset = open_dataset(DataSpec.model_validate(data), self._feed, key="", scratch=Path())
        self._layout = dataset.layout
        return list(dataset.source.read(dataset.indices))

    def _pieces(
        self, frames: Sequence[_Frame], count: int, watch: Stopwatch
    ) -> Iterator[PreparedInput]:
        for frame in islice(cycle(frames), count):
            yield from self._feed.prepare(frame, "input", "", self._layout, watch)

    def _run(self, pieces: Iterable[PreparedInput], watch: Stopwatch) -> Iterator[Inference]:
        def infer(sample: Sample) -> Sample:
            return checked_outputs(self._session.run([sample])[0], self._manifest.outputs)

        timed = partial(map, partial(watch.call, NETWORK, infer))
        named = with_result_names(timed, self._manifest.result_names)
        return stream(pieces, named, self._feed.pipeline, watch)

    def _one_by_one(
        self, frames: Sequence[_Frame], count: int, watch: Stopwatch
    ) -> tuple[list[float], int]:
        """The milliseconds of each frame, and how many inferences they took."""
        milliseconds, inferences, start = [], 0, time.perf_counter()
        for done in self._run(self._pieces(frames, count, watch), watch):
            inferences += 1
            if done.results is not None:
                milliseconds.append(1000 * ((now := time.perf_counter()) - start))
                start = now
        return milliseconds, inferences


def _drop_from_memory(folder: Path) -> None:
    """Ask the system to forget the files, so that they come from the disk. Only Linux can."""
    for path in folder.rglob("*") if hasattr(os, "posix_fadvise") else ():
        with suppress(OSError), path.open("rb") as file:
            os.fsync(file.fileno())  # Pages that are not yet written would stay.
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
