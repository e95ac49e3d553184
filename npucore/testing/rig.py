"""Build and run one small model on a backend, within the kit's own worker."""

import json
import math
import os
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import chdir, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Self, cast

import numpy as np
import onnx
from pydantic_core import to_json

from npucore.building.builder import Builder
from npucore.config.rows.row import InvalidRow, ResolvedRow
from npucore.contracts.artifacts import Review
from npucore.contracts.bundle import Bundle
from npucore.contracts.errors import BackendError, NpucoreError
from npucore.contracts.precision import Precision
from npucore.contracts.stages import Session
from npucore.contracts.tensors import Sample
from npucore.evaluation.scoring import worst_sqnr_db
from npucore.graph.sessions import cpu_session, infer
from npucore.host.proxy import call_with_json
from npucore.host.tensor_files import write_arrays
from npucore.host.worker import Worker
from npucore.project.opening import open_project
from npucore.project.project import Project
from npucore.runtime.sessions import CheckedSession, Deployment, checked_outputs
from npucore.runtime.workers.client import Workers
from npucore.runtime.workers.server import StageServer

_LEAST_DB = {"fp32": 45, "fp16": 45, "w8a16": 30, "w8a8": 25, "w4a16": 10, "w4a8": 10}


class CheckError(Exception):
    """Ends a check with a status other than a pass."""

    def __init__(
        self, detail: str, status: Literal["unsupported", "fell_back", "fail"] = "fail"
    ) -> None:
        super().__init__(detail)
        self.status = status


class _InProcessWorker:
    """Acts as a `Worker`, with JSON and a working folder, but starts no process."""

    is_idle = True

    def __init__(self) -> None:
        self._server = StageServer()
        self.folder = Path(tempfile.mkdtemp(dir=Path.cwd()))

    def call(self, method: str, **arguments: object) -> Any:
        try:
            with chdir(self.folder):
                result = call_with_json(self._server, method, json.loads(to_json(arguments)))
        except NpucoreError:
            raise
        except Exception as error:
            raise BackendError(f"{type(error).__name__}: {error}") from error
        return json.loads(to_json(result))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        pass


class _InProcessWorkers(Workers):
    def _start(self, row: ResolvedRow) -> Worker:
        return cast(Worker, _InProcessWorker())


@dataclass(frozen=True)
class Rig:
    """An open project with one row, and the samples to try it on."""

    project: Project
    row: ResolvedRow
    samples: list[Sample]

    def review(self) -> Review:
        """Return the backend's verdict on each node."""
        return Builder(self.project, self.row).check().largest.review

    def build(self) -> Bundle:
        """Return the bundle. Raise CheckError if the backend refuses a node."""
        refused = self.review().refused
        if refused:
            raise CheckError(refused[0].reason, "unsupported")
        return Builder(self.project, self.row).build().bundle

    def open(self, bundle: Bundle | None = None) -> closing[Session]:
        """Return the backend's own session, with none of the core's checks around it."""
        return closing(self.row.runtime().open(bundle or self.build()))

    def require_accurate(self, bundle: Bundle | None = None, count: int = 3) -> None:
        """Raise CheckError unless the outputs are close to float, and no node fell back."""
        bundle = bundle or self.build()
        samples = self.samples[:count]
        with self.open(bundle) as session:
            # Samples go one at a time and as copies, so that other faults stay with their checks.
            results = [copied(session.run([copied(sample)])[0]) for sample in samples]
        actual = [checked_outputs(result, bundle.manifest.outputs) for result in results]
        expected = list(map(self.project.reference_model(), samples))
        least = _LEAST_DB[self.row.recipe.precision]
        for name in actual[0]:
            for wanted, got in zip(expected, actual, strict=True):
                if wanted[name].shape != got[name].shape:
                    raise CheckError(f'output "{name}" has the shape {got[name].shape}.')
            decibels = worst_sqnr_db([{name: wanted[name]} for wanted in expected], actual)
            if decibels < least and decibels < self._simulated_db(bundle, samples, name) - 3:
                raise CheckError(f'output "{name}" has {decibels:.1f} dB, and needs {least}.')
        compiled = bundle.manifest.compiled
        if compiled.processor != "cpu" and compiled.placement and compiled.placement.cpu_nodes:
            raise CheckError(f"{compiled.placement.cpu_nodes} nodes ran on the CPU.", "fell_back")

    def require_alike(self, samples: list[Sample]) -> None:
        """Raise CheckError unless the core's session gives nearly the float model's results."""
        with closing(CheckedSession(Deployment(self.row, self.build()))) as session:
            actual = [copied(session.run_one(copied(sample))) for sample in samples]
        least = _LEAST_DB[self.row.recipe.precision]
        for sample, got in zip(samples, actual, strict=True):
            decibels = worst_sqnr_db([self.project.reference_model()(sample)], [got])
            if decibels < least:
                shapes = [list(array.shape) for array in sample.values()]
                raise CheckError(f"on {shapes}, it has {decibels:.1f} dB, and needs {least}.")

    def _simulated_db(self, bundle: Bundle, samples: list[Sample], name: str) -> float:
        """Return what rounding alone leaves of an output, which is little near a pole of Tan."""
        if bundle.manifest.simulation is None:
            return math.inf
        simulation = cpu_session(bundle.path / bundle.manifest.simulation, optimise=False)
        expected = [{name: self.project.reference_model()(sample)[name]} for sample in samples]
        return worst_sqnr_db(expected, [infer(simulation, sample) for sample in samples])


def copied(sample: Sample) -> Sample:
    """Return a copy that shares no memory with `sample`."""
    return {name: np.array(array) for name, array in sample.items()}


@contextmanager
def open_rig(
    row: Mapping[str, Any],
    precision: str,
    model: onnx.ModelProto,
    samples: list[Sample],
    **keys: object,
) -> Iterator[Rig]:
    """Yield a rig with a cache of its own. A single sample calibrates only an integer precision."""
    with (
        tempfile.TemporaryDirectory(dir=Path.cwd(), ignore_cleanup_errors=True) as name,
        chdir(name),
    ):
        os.environ["NPUCORE_CACHE_DIR"] = str(Path(name, "cache"))
        onnx.save(model, "model.onnx")
        write_arrays(Path("data.npz"), {n: np.stack([s[n] for s in samples]) for n in samples[0]})
        config = {
            "model": "model.onnx",
            "calibration": "data.npz"
            if len(samples) > 1 or Precision(precision).is_integer
            else None,
            "evaluation": "data.npz",
            "backends": [row],
            "verify": False,  # The checks find the faults themselves, and say more about them.
            "quantization": {"precision": precision, "method": "minmax", "algorithms": []},
        }
        with open_project(config | keys, progress=False, workers_type=_InProcessWorkers) as project:
            (resolved,) = project.rows
            if isinstance(resolved, InvalidRow):
                raise resolved.error
            yield Rig(project, resolved, samples)
