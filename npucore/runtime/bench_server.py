"""Run in `bench`'s worker, and time the `LoadedBundle` that applications call."""

import atexit
import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import cycle, islice
from pathlib import Path
from typing import Any

from npucore.contracts.artifacts import ExecutedOn, Latency
from npucore.contracts.records import updated
from npucore.contracts.tensors import Sample
from npucore.data.spec import DataSpec
from npucore.data.synthetic import synthetic_sample
from npucore.data.variants import resized
from npucore.domains.dataset import open_dataset
from npucore.domains.preparer import InputPreparer
from npucore.host.stopwatch import Stopwatch
from npucore.results.comparison import VariantResult
from npucore.results.running import Benchmark
from npucore.runtime.loaded_bundle import Frame, LoadedBundle
from npucore.runtime.locate import Locator
from npucore.runtime.open import preparer_of
from npucore.runtime.sessions import CheckedSession
from npucore.runtime.step_times import NETWORK, step_reports


class BenchServer:
    """Loads one bundle with `load`, and then times it with `time`."""

    def load(self, path: Path, options: dict[str, Any], execute_on: ExecutedOn | None) -> None:
        """Load the bundle from the disk, and then again from the system's file cache."""
        locator = Locator(options=options, execute_on=execute_on)
        _evict_from_file_cache(path)
        self._path = path
        self._cold_load_ms = _milliseconds(lambda: self._open(locator))
        if self._session.execution.is_real:
            self._session.close()
            self._cached_load_ms = _milliseconds(lambda: self._open(locator))
        atexit.register(self._session.close)

    def time(self, data: DataSpec | None, warmup: int, runs: int) -> Benchmark:
        """Return the times of the network, of one frame at a time, and of a stream."""
        execution = self._session.execution
        untimed = Benchmark(
            bundle=self._path,
            executed_on=execution.executed_on,
            processor=execution.processor,
            executor=execution.description,
        )
        warnings = list(execution.warnings)
        if not execution.is_real:
            warnings.append(f"The time of {execution.description} says nothing about the target.")
            return updated(untimed, warnings=warnings)
        first_input, frames = self._read(data)
        variants, latencies = self._preparer.variants, []
        for inputs in variants.inputs.values() or [self._preparer.inputs]:
            latencies.append(
                self._session.profile(resized(first_input, inputs), warmup, runs).latency
            )
        latency = latencies[-1]
        warnings += latency.warnings
        if data is None:
            warnings.append("Only the network was timed, on random values. Give --input.")

        def repeated(count: int) -> Iterator[Frame]:
            return islice(cycle(frames), count)

        self._time_each(repeated(warmup), Stopwatch())
        watch = Stopwatch()
        frame_ms = self._time_each(repeated(runs), watch)
        steps = step_reports(
            self._preparer.pipeline,
            watch,
            self._manifest,
            execution.processor,
            runs,
            self._inferences,
        )
        results = self._loaded(Stopwatch()).stream(repeated(runs))
        stream_ms = _milliseconds(lambda: sum(1 for _ in results))
        return updated(
            untimed,
            cold_load_ms=self._cold_load_ms,
            cached_load_ms=self._cached_load_ms,
            latency=latency,
            variants={
                name: VariantResult(inputs=variants.varying_inputs(name), latency=own)
                for name, own in zip(variants.inputs, latencies, strict=False)
            },
            frame=updated(Latency.from_runs(frame_ms, 0), warmup_runs=warmup),
            frames_per_second=1000 * runs / stream_ms,
            steps=steps,
            warnings=warnings,
        )

    def _open(self, locator: Locator) -> None:
        deployment = locator.find(self._path)
        self._manifest = deployment.bundle.manifest
        self._preparer = preparer_of(deployment.bundle)
        self._session = CheckedSession(deployment)

    def _read(self, data: DataSpec | None) -> tuple[Sample, Sequence[Frame]]:
        """Return the network's first input, and the frames. Decoding an image is a timed step."""
        if data is None:
            self._preparer = _of_tensors(self._preparer)
            sample = synthetic_sample(self._preparer.inputs)
            return sample, [sample]
        dataset = open_dataset(data, self._preparer, key="", scratch=Path())
        if self._preparer.state:  # A frame is then the first step of a sequence.
            inferences = [self._preparer.steps.first_inference(sequence) for sequence in dataset]
            self._preparer = _of_tensors(self._preparer)
            return inferences[0], inferences
        frames = dataset.source.read(dataset.indices) if dataset.has_pictures else dataset
        return next(iter(dataset)), list(frames)

    def _loaded(self, watch: Stopwatch) -> LoadedBundle:
        def infer(sample: Sample) -> Sample:
            self._inferences += 1
            return watch.call(NETWORK, self._session.run_one, sample)

        self._inferences = 0
        execution, outputs = self._session.execution, self._manifest.outputs
        return LoadedBundle("input", infer, execution, self._preparer, outputs, watch=watch)

    def _time_each(self, frames: Iterator[Frame], watch: Stopwatch) -> list[float]:
        model = self._loaded(watch)
        return [_milliseconds(model.process, frame) for frame in frames]


def _of_tensors(preparer: InputPreparer) -> InputPreparer:
    """Return a preparer of the network's own inputs, with any state among them."""
    return InputPreparer(preparer.inputs, preparer.network_inputs, variants=preparer.variants)


def _milliseconds(work: Callable[..., object], *arguments: object) -> float:
    start = time.perf_counter()
    work(*arguments)
    return 1000 * (time.perf_counter() - start)


def _evict_from_file_cache(folder: Path) -> None:
    """Ask the system to forget the files, so that they come from the disk. Only Linux can."""
    if not hasattr(os, "posix_fadvise"):
        return
    for path in folder.rglob("*"):
        with suppress(OSError), path.open("rb") as file:
            os.fsync(file.fileno())  # Pages that are not yet written would stay.
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
