"""Taps any backend, by having it compile and run a copy whose inner tensors are outputs."""

from pathlib import Path

from npucore.analysis.diagnosis.culprits import user_node
from npucore.analysis.diagnosis.divergence import (
    REPRODUCER_FILES,
    add_taps,
    first_mismatch,
    tap_names,
)
from npucore.analysis.diagnosis.noise_analysis import NoiseAnalysis
from npucore.building.compile import Bundler
from npucore.config.rows.resolve import ResolvedRow
from npucore.contracts.artifacts import Model
from npucore.contracts.bundle import Bundle
from npucore.contracts.diagnosis import Divergence
from npucore.contracts.errors import InputError
from npucore.contracts.tensors import Sample
from npucore.graph.files import load_model, save_model
from npucore.host.tensor_files import is_our_archive
from npucore.project.calibration import CachedCalibration
from npucore.project.project import Project
from npucore.runtime.workers.client import remote_session
from npucore.vision.pipeline import Pipeline


def tap_backend(
    project: Project,
    job: ResolvedRow,
    autopsy: NoiseAnalysis,
    calibration: CachedCalibration | None,
    sample: Sample,
    scratch: Path,
) -> Sample:
    """The inputs, the inner tensors and the outputs of one inference on the backend."""
    quantized = autopsy.quantized
    names = tap_names(autopsy.graph.graph, quantized.plan)
    (models := scratch / "tapped").mkdir()
    (folder := scratch / "tapped-bundle").mkdir()

    def tapped(model: Model | None) -> Model | None:
        return model and save_model(add_taps(load_model(model), names), models / model.path.name)

    copies = {key: tapped(getattr(quantized, key)) for key in ("source", "model", "simulation")}
    quantized = quantized.model_copy(update=copies)
    bundler = Bundler(job, {}, Pipeline(), project.workers, project.progress, estimates=False)
    manifest = bundler.deploy(quantized.source, quantized, calibration, (), folder)
    with (
        project.progress.step(f"{job.name}: tapping {len(names)} tensors"),
        remote_session(job, Bundle(folder, manifest), project.workers) as session,
    ):
        return {**sample, **next(session.stream([sample]))}


def find_divergence(autopsy: NoiseAnalysis, tensors: Sample, folder: Path) -> Divergence | None:
    """Writes the reproducer into `folder`, if there is a layer to report."""
    quantized = autopsy.quantized
    assert quantized.simulation is not None
    mismatch = first_mismatch(load_model(quantized.simulation), quantized.plan, tensors)
    if mismatch is None:
        return None
    if folder.exists() and not is_our_archive(folder / REPRODUCER_FILES[1]):
        raise InputError(f"{folder}: already exists, and npucore did not write it. Move it.")
    folder.mkdir(exist_ok=True)
    mismatch.write(folder)
    graph = autopsy.graph.graph
    maker = next(str(n.name) for n in graph if any(v.name == mismatch.tensor for v in n.outputs))
    maker = quantized.plan.fused.get(maker, maker)
    return Divergence(
        node=user_node(maker, autopsy.known),
        op_type=quantized.source.nodes[maker],
        tensor=mismatch.tensor,
        sqnr_db=mismatch.sqnr_db,
        reproducer=folder.name,
    )
