"""This module reads any backend's inner tensors, by compiling a copy that has them as outputs."""

import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from npucore.building.compile import compile_part
from npucore.building.divergence import add_taps
from npucore.building.quantize import QuantizedPart
from npucore.config.rows.row import ResolvedRow
from npucore.contracts.artifacts import Model
from npucore.contracts.bundle import Bundle
from npucore.contracts.records import updated
from npucore.contracts.tensors import Sample
from npucore.graph.files import load_model, save_model
from npucore.project.project import Project
from npucore.runtime.manifests import ManifestWriter
from npucore.runtime.sessions import Deployment
from npucore.runtime.workers.client import remote_session
from npucore.vision.pipeline import Pipeline


def tap_backend(
    project: Project, row: ResolvedRow, part: QuantizedPart, names: Sequence[str], sample: Sample
) -> Sample:
    """Return the inputs, the named tensors and the outputs of one inference on the backend."""
    quantized = part.quantized
    assert quantized.simulation is not None
    with (
        tempfile.TemporaryDirectory(dir=project.scratch) as models,
        tempfile.TemporaryDirectory(dir=project.scratch) as folder,
        project.progress.step(f"{row.name}: tapping {len(names)} tensors"),
    ):

        def tapped(model: Model) -> Model:
            return save_model(add_taps(load_model(model), names), Path(models, model.path.name))

        quantized = updated(
            quantized,
            source=tapped(quantized.source),
            model=tapped(quantized.model),
            simulation=tapped(quantized.simulation),
        )
        manifests = ManifestWriter(row, Pipeline(), {})
        part, path = replace(part, quantized=quantized), Path(folder)
        manifest = compile_part(part, manifests, project.workers, path, with_estimate=False)
        with remote_session(Deployment(row, Bundle(path, manifest)), project.workers) as session:
            return {**sample, **next(session.stream([sample]))}
