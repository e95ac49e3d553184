"""Takes one small model through a backend within this process, as a build and a run would."""

import json
import os
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, chdir, closing, contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, cast

import numpy as np
import onnx
from pydantic_core import to_json

from npucore.building.builder import Builder
from npucore.config.rows.resolve import ResolvedRow
from npucore.config.single import load_config
from npucore.contracts.artifacts import Review
from npucore.contracts.bundle import Bundle
from npucore.contracts.errors import BackendError, NpucoreError
from npucore.contracts.stages import Session
from npucore.contracts.tensors import Sample
from npucore.graph.sessions import cpu_session, infer
from npucore.host.progress import Progress
from npucore.host.tensor_files import write_arrays
from npucore.host.worker import Worker
from npucore.metrics.fidelity import Fidelity
from npucore.project.project import Project
from npucore.runtime.sessions import open_session
from npucore.runtime.workers.client import Workers, start_arguments
from npucore.runtime.workers.server import StageServer
from npucore.runtime.workers.session_checks import checked_outputs

_LEAST_DB = {"fp32": 45, "fp16": 45, "w8a16": 30, "w8a8": 25, "w4a16": 10, "w4a8": 10}


class VerdictError(Exception):
    """Ends a check with anything but a pass."""

    def __init__(
        self, detail: str, status: Literal["unsupported", "fell_back", "fail"] = "fail"
    ) -> None:
        super().__init__(detail)
        self.status = status


class _Here:
    """A `Worker` without a process: the kit is in one already."""

    is_idle = True

    def __init__(self) -> None:
        self._server, self.folder = StageServer(), Path(tempfile.mkdtemp(dir=Path.cwd()))

    def call(self, method: str, **arguments: object) -> Any:
        try:
            with chdir(self.folder):
                result = getattr(self._server, method)(**json.loads(to_json(arguments)))
        except NpucoreError:
            raise
        except Exception as error:
            raise BackendError(f"{type(error).__name__}: {error}") from error
        return json.loads(to_json(result))


class _NoWorkers(Workers):
    def prepare(self, job: ResolvedRow, count: int = 1) -> None:
        pass

    def take(self, job: ResolvedRow) -> AbstractContextManager[Worker]:
        (here := _Here()).call("start", **start_arguments(job))
        return nullcontext(cast(Worker, here))


@dataclass(frozen=True)
class Rig:
    project: Project
    job: ResolvedRow
    samples: list[Sample]

    def review(self) -> Review:
        """Raises VerdictError if the backend refuses a node."""
        review = Builder(self.project, self.job).convert().review
        if refused := review.refused:
            raise VerdictError(refused[0].reason, "unsupported")
        return review

    def build(self) -> Bundle:
        self.review()
        project, dataset = self.project, self.project.calibration()
        calibration = project.calibrating(dataset)
        return Builder(project, self.job).build(calibration).bundle

    def open(self, bundle: Bundle | None = None) -> closing[Session]:
        return closing(open_session(self.job.plugins.runtime(self.job.row), bundle or self.build()))

    def require_accurate(self, bundle: Bundle | None = None, count: int = 3) -> None:
        bundle, samples = bundle or self.build(), self.samples[:count]
        reference = cpu_session(self.project.reference)
        with self.open(bundle) as session:
            # One at a time, and copied, so that other faults stay with their own checks.
            results = [copied(session.run([copied(sample)])[0]) for sample in samples]
        scores = {spec.name: Fidelity(()) for spec in bundle.manifest.outputs}
        for sample, result in zip(samples, results, strict=True):
            expected, actual = (
                infer(reference, sample),
                checked_outputs(result, bundle.manifest.outputs),
            )
            for name, fidelity in scores.items():
                if expected[name].shape != actual[name].shape:
                    raise VerdictError(f'output "{name}" has the shape {actual[name].shape}.')
                fidelity.add(expected[name], np.nan_to_num(actual[name], nan=1e30))
        least = _LEAST_DB[self.job.row.recipe.precision]
        for name, fidelity in scores.items():
            if not (decibels := fidelity.result().sqnr_db) >= least:
                raise VerdictError(f'output "{name}" has {decibels:.1f} dB, and needs {least}.')
        compiled = bundle.manifest.compiled
        if compiled.processor != "cpu" and compiled.placement and compiled.placement.cpu_nodes:
            raise VerdictError(
                f"{compiled.placement.cpu_nodes} of its nodes ran on the CPU.", "fell_back"
            )


def copied(sample: Sample) -> Sample:
    return {name: np.array(array) for name, array in sample.items()}


@contextmanager
def rigged(
    row: Mapping[str, Any], precision: str, model: onnx.ModelProto, samples: list[Sample]
) -> Iterator[Rig]:
    """`samples` calibrate too, if there are several."""
    with (
        tempfile.TemporaryDirectory(dir=Path.cwd(), ignore_cleanup_errors=True) as name,
        chdir(name),
    ):
        folder = Path(name)
        os.environ["NPUCORE_CACHE_DIR"] = str(folder / "cache")
        onnx.save(model, folder / "model.onnx")
        write_arrays(
            folder / "data.npz", {n: np.stack([s[n] for s in samples]) for n in samples[0]}
        )
        config = {
            "model": "model.onnx",
            "calibration" if len(samples) > 1 else "evaluation": "data.npz",
            "backends": [row],
            "quantization": {"precision": precision, "method": "minmax", "algorithms": []},
        }
        project = Project(load_config(config), folder, Progress(False), _NoWorkers(folder))
        if not isinstance(job := project.jobs[0], ResolvedRow):
            raise job.error
        yield Rig(project, job, samples)
