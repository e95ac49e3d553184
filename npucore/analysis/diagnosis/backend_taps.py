"""This module reads any backend's inner tensors, by compiling a copy that has them as outputs."""

from pathlib import Path

from npucore.analysis.diagnosis.culprits import user_node
from npucore.analysis.diagnosis.divergence import add_taps, first_mismatch, tap_names
from npucore.analysis.diagnosis.noise_analysis import NoiseAnalysis
from npucore.building.compile import compile_part
from npucore.building.quantize import QuantizedPart
from npucore.config.rows.row import ResolvedRow
from npucore.contracts.artifacts import Model
from npucore.contracts.bundle import Bundle
from npucore.contracts.diagnosis import Divergence
from npucore.contracts.records import updated
from npucore.contracts.tensors import Sample
from npucore.graph.files import load_model, save_model
from npucore.project.project import Project
from npucore.runtime.manifests import ManifestWriter
from npucore.runtime.sessions import Deployment
from npucore.runtime.workers.client import remote_session
from npucore.vision.pipeline import Pipeline


def tap_backend(
    project: Project, row: ResolvedRow, analysis: NoiseAnalysis, sample: Sample, scratch: Path
) -> Sample:
    """Return the inputs, the inner tensors and the outputs of one inference on the backend."""
    quantized = analysis.quantized
    assert quantized.simulation is not None
    names = tap_names(analysis.float_model.graph, quantized.plan)
    models, folder = scratch / "tapped", scratch / "tapped-bundle"
    models.mkdir()
    folder.mkdir()

    def tapped(model: Model) -> Model:
        return save_model(add_taps(load_model(model), names), models / model.path.name)

    quantized = updated(
        quantized,
        source=tapped(quantized.source),
        model=tapped(quantized.model),
        simulation=tapped(quantized.simulation),
    )
    part = QuantizedPart(quantized.source, quantized, project.calibration())
    manifests = ManifestWriter(row, Pipeline(), {})
    with project.progress.step(f"{row.name}: tapping {len(names)} tensors"):
        manifest = compile_part(part, manifests, project.workers, folder, with_estimate=False)
        with remote_session(Deployment(row, Bundle(folder, manifest)), project.workers) as session:
            return {**sample, **next(session.stream([sample]))}


def find_divergence(analysis: NoiseAnalysis, tensors: Sample, folder: Path) -> Divergence | None:
    """Return the first layer that differs from our simulation, and write it alone into `folder`."""
    quantized = analysis.quantized
    assert quantized.simulation is not None
    mismatch = first_mismatch(load_model(quantized.simulation), quantized.plan, tensors)
    if mismatch is None:
        return None
    mismatch.write(folder)
    graph = analysis.float_model.graph
    producers = {value.name: str(node.name) for node in graph for value in node.outputs}
    layer = quantized.plan.fused.get(producers[mismatch.tensor], producers[mismatch.tensor])
    return Divergence(
        node=user_node(layer, analysis.user_nodes),
        op_type=quantized.source.nodes[layer],
        tensor=mismatch.tensor,
        sqnr_db=mismatch.sqnr_db,
        reproducer=folder.name,
    )
