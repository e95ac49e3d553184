"""Read any backend's inner tensors, by compiling a copy of the model that has them as outputs."""

import tempfile
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import onnx_ir as ir

from npucore.building.compile import PartCompiler
from npucore.building.parts import QuantizedPart
from npucore.building.verifying.divergence import add_taps
from npucore.config.rows.failures import at_stage
from npucore.config.rows.row import ResolvedRow
from npucore.contracts.artifacts import Model
from npucore.contracts.bundle import Bundle
from npucore.contracts.program import SOLE
from npucore.contracts.records import updated
from npucore.contracts.tensors import Sample
from npucore.domains.vision.pipeline import Pipeline
from npucore.graph.files import load_model
from npucore.graph.storing import store_model
from npucore.project.project import Project
from npucore.runtime.manifests import ManifestWriter
from npucore.runtime.sessions import Deployment
from npucore.runtime.workers.client import remote_session


def tap_backend(
    project: Project, row: ResolvedRow, part: QuantizedPart, names: Sequence[str], sample: Sample
) -> Sample:
    """Return the inputs, the named tensors and the outputs of one inference on the backend."""
    with project.progress.step(f"{row.name}: tapping {len(names)} tensors"):
        tapped = edited(part, lambda model: add_taps(model, names))
        return {**sample, **compile_and_run(project, row, tapped, [sample])[0]}


def edited(part: QuantizedPart, edit: Callable[[ir.Model], ir.Model]) -> QuantizedPart:
    """Return a copy of the part, with the same edit to its float, quantized and simulated graph."""

    def copy_of(model: Model) -> Model:
        return store_model(edit(load_model(model)))

    quantized = part.quantized
    source, model = copy_of(quantized.source), copy_of(quantized.model)
    simulation = quantized.simulation and copy_of(quantized.simulation)
    return replace(
        part,
        float_model=updated(part.float_model, state=source.state),
        quantized=updated(quantized, source=source, model=model, simulation=simulation),
    )


def compile_and_run(
    project: Project, row: ResolvedRow, part: QuantizedPart, samples: Sequence[Sample]
) -> list[Sample]:
    """Return the backend's outputs for a part that is no bundle yet. Raise RowError if it fails."""
    with tempfile.TemporaryDirectory(dir=project.scratch) as folder:
        manifests, path = ManifestWriter(row, Pipeline(), {}), Path(folder)
        compiler = PartCompiler(manifests, project.workers, with_estimate=False)
        manifest = compiler.compile({SOLE: part}, path)[SOLE].manifest
        if not samples:
            return []
        deployment = Deployment(row, Bundle(path, manifest))
        with at_stage("run"), remote_session(deployment, project.workers) as session:
            return list(session.stream(samples))
