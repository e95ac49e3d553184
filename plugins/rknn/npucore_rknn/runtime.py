"""Run an `rknn` bundle on the toolkit's simulator, or on a board that it reaches by adb."""

import re
import statistics
from collections.abc import Sequence
from contextlib import ExitStack

import numpy as np

from npucore import sdk
from npucore_rknn.compiler import FILE
from npucore_rknn.options import CHIPS, RknnRow
from npucore_rknn.source_model import write_source
from npucore_rknn.toolkit import Toolkit, title

_REBUILT = "Rockchip's simulator cannot load a .rknn file, so it ran a second build of the model."
_NO_BOARD = "Attach the board by adb, start rknn_server on it, and name it in options.serial."
_MOST_PROFILES = 10  # Each is a run of the toolkit's own loop.


class RknnRuntime:
    """Opens a bundle on a board if the row asks for one, and otherwise on the simulator."""

    def __init__(self, row: RknnRow) -> None:
        self._row = row

    def open(self, bundle: sdk.Bundle) -> sdk.Session:
        row, toolkit = self._row, Toolkit()
        with ExitStack() as on_failure:
            on_failure.callback(toolkit.close)
            is_on_a_board = row.execute_on == "device" or (
                row.options.serial and not row.execute_on
            )
            session = (self._on_a_board if is_on_a_board else self._simulated)(toolkit, bundle)
            on_failure.pop_all()
        return session

    def _simulated(self, toolkit: Toolkit, bundle: sdk.Bundle) -> sdk.Session:
        source = write_source(bundle.path / str(bundle.manifest.model), toolkit.folder)
        toolkit.build(source.path, self._row.target)
        toolkit("init_runtime")
        execution = sdk.Execution(
            executed_on="vendor_simulator",
            processor="npu",
            description=f"the simulator of {title()}, for {self._row.target}",
            warnings=(_REBUILT,),
        )
        return _Session(toolkit, bundle.manifest, execution)

    def _on_a_board(self, toolkit: Toolkit, bundle: sdk.Bundle) -> sdk.Session:
        target, options = str(self._row.target), self._row.options
        cores = (1 << CHIPS[target].cores) - 1 if options.cores == "all" else 0
        toolkit("load_rknn", str(bundle.path / FILE))
        try:
            toolkit("init_runtime", target=target, device_id=options.serial, core_mask=cores)
        except sdk.BackendError as error:
            raise sdk.UnavailableError(f"no {target} answers: {error} {_NO_BOARD}") from error
        description = f"{title()}, on a board with {target}"
        execution = sdk.Execution(executed_on="device", processor="npu", description=description)
        return _Session(toolkit, bundle.manifest, execution)


class _Session:
    def __init__(self, toolkit: Toolkit, manifest: sdk.Manifest, execution: sdk.Execution) -> None:
        self._toolkit = toolkit
        self._manifest = manifest
        self._execution = execution

    def describe(self) -> sdk.Execution:
        return self._execution

    def run(self, samples: Sequence[sdk.Sample]) -> list[sdk.Sample]:
        return [self._infer(sample) for sample in samples]

    def time(self, sample: sdk.Sample, runs: int) -> list[float]:
        return [self._timed() for _ in range(runs)]

    def profile(self, sample: sdk.Sample, warmup: int, runs: int) -> sdk.Profile:
        """Return the board's own time. An inference from here would count the transfers too."""
        self._infer(sample)
        times = self.time(sample, min(runs, _MOST_PROFILES))
        median = statistics.median(times)
        return sdk.Profile(
            latency=sdk.Latency(source="measured", p50_ms=median, is_mean=True, runs=len(times))
        )

    def close(self) -> None:
        self._toolkit.close()

    def _infer(self, sample: sdk.Sample) -> sdk.Sample:
        inputs, outputs = self._manifest.inputs, self._manifest.outputs
        # A board takes images only with their channels last.
        arrays = [sample[spec.name] for spec in inputs]
        feed = [np.array(np.moveaxis(a, 1, -1) if a.ndim == 4 else a, order="C") for a in arrays]
        results = self._toolkit("inference", feed, data_format=["nhwc"] * len(feed))
        return {
            spec.name: np.array(result, spec.dtype).reshape([n or -1 for n in spec.shape])
            for spec, result in zip(outputs, results, strict=True)
        }

    def _timed(self) -> float:
        # By default the toolkit pins the board's clocks at their highest, and leaves them so.
        report = str(self._toolkit("eval_perf", is_print=False, fix_freq=False))
        if (found := re.search(r"Total Time\(us\): *(\d+)", report)) is None:
            raise sdk.BackendError(f"the toolkit's eval_perf gave no time: {report:.200}")
        return int(found[1]) / 1000
