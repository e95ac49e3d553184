"""Measures one row at each stage, and gathers what its diagnosis is made of."""

import tempfile
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from npucore.analysis.diagnosis.attribution import squared_error
from npucore.analysis.diagnosis.backend_taps import find_divergence, tap_backend
from npucore.analysis.diagnosis.noise_analysis import NoiseAnalysis, quantize_for_study, runner
from npucore.building.builder import Builder
from npucore.config.rows.failures import RowError, at_stage
from npucore.config.rows.resolve import ResolvedRow
from npucore.contracts.artifacts import ExecutedOn
from npucore.contracts.bundle import Bundle
from npucore.contracts.diagnosis import Loss, StageName, StageResult
from npucore.contracts.errors import BackendError
from npucore.contracts.tensors import Sample
from npucore.data.dataset import spread
from npucore.evaluation.reference import ReferenceData
from npucore.graph.files import load_model, write_onnx
from npucore.graph.sessions import cpu_session, infer
from npucore.metrics.fidelity import SQNR_LIMIT_DB, sqnr_db
from npucore.project.calibration import CachedCalibration
from npucore.project.project import Project
from npucore.quant.emulator import Emulator
from npucore.runtime.sessions import open_session
from npucore.runtime.workers.client import remote_session
from npucore.vision import onnx_steps
from npucore.vision.fusing import fusion_of

_LOSSES_SHOWN = 5


@dataclass(frozen=True)
class Evidence:
    """What all rows are diagnosed on. Of a tiled image, it holds the first tile."""

    project: Project
    calibration: CachedCalibration | None
    truth: ReferenceData
    samples: Mapping[int, tuple[str, Sample]]
    """By position in the evaluation set, each with its name."""
    expected: Mapping[int, Sample]
    traced: int
    """How many of them go through every stage."""


class RowDiagnosis:
    """`fields` fills as the work goes, so that a backend that fails leaves the rest standing."""

    def __init__(self, evidence: Evidence, job: ResolvedRow, out: Path) -> None:
        project = self._project = evidence.project
        # A fused postprocess step gives other tensors than the reference.
        self._job = replace(
            job, fuse=tuple(s for s in job.fuse if s in project.pipeline.preprocess)
        )
        self._evidence, self._out = evidence, out
        some = list(evidence.samples)
        count = min(evidence.traced, job.samples or evidence.traced)
        self._positions = [some[at] for at in spread(len(some), count)]
        self._inputs = [evidence.samples[position][1] for position in self._positions]
        self._expected = [evidence.expected[position] for position in self._positions]
        self.fields: dict[str, Any] = {"samples": len(self._inputs), "stages": [], "warnings": []}
        self._stage("original", self._expected, "host")

    def run(self) -> None:
        job, project, calibration = self._job, self._project, self._evidence.calibration
        builder = Builder(project, job)
        feeds, autopsy = self._feeds(), None
        with tempfile.TemporaryDirectory(dir=project.scratch) as name:
            scratch = Path(name)
            if job.precompiled is None:
                with at_stage("quantize"), project.progress.step(f"{job.name}: attributing"):
                    autopsy = self._simulate(builder, feeds, scratch)
            bundle = builder.build(calibration).bundle
            with at_stage("run"):
                if bundle.manifest.parts and autopsy:
                    with closing(open_session(Emulator(), bundle)) as chain:
                        self._stage("partitioning", chain.run(feeds), "emulator")
                outputs = self._on_backend(bundle, feeds)
            if autopsy is None:
                self.fields["warnings"].append(
                    "The encodings are in the vendor's file, so no layer can be blamed. "
                    "Diagnose a row with our quantizer beside it."
                )
            elif bundle.manifest.parts:
                self.fields["warnings"].append("A split model is not tapped on the backend.")
            else:
                self._tap(autopsy, outputs, scratch)

    def _feeds(self) -> list[Sample]:
        """What the deployed model takes, which is pixels if it preprocesses them itself."""
        if not self._job.fuse:
            return self._inputs
        pipeline, dataset = (
            self._project.pipeline.fusing(self._job.fuse),
            self._evidence.truth.dataset,
        )
        frame = fusion_of(pipeline, self._project.model.inputs).frame
        assert frame is not None
        return [
            next(iter(dataset.pick([at]).feeding(pipeline, (frame,)))) for at in self._positions
        ]

    def _simulate(
        self, builder: Builder, feeds: list[Sample], scratch: Path
    ) -> NoiseAnalysis | None:
        job, converted = self._job, builder.converted()
        quantized = quantize_for_study(job, converted.whole, self._evidence.calibration, scratch)
        exact = runner(quantized.unrounded or quantized.source)
        self._stage("graph_rewrites", [exact(sample) for sample in self._inputs], "host")
        if job.fuse:
            self._inputs = self._preprocessed(feeds, scratch)
            self._stage("fused_preprocessing", [exact(sample) for sample in self._inputs], "host")
        if quantized.simulation is None:
            return None
        on_cpu = [node for part in converted.parts if part.on_cpu for node in part.model.nodes]
        autopsy, simulate = (
            NoiseAnalysis(job, converted.whole, quantized, on_cpu),
            runner(quantized.simulation),
        )
        self._stage(
            "weights_quantized", [*map(autopsy.with_rounded_weights, self._inputs)], "emulator"
        )
        self._simulated = [simulate(sample) for sample in self._inputs]
        self._stage("activations_quantized", self._simulated, "emulator")
        worst = self._inputs[_furthest(self._expected, self._simulated)]
        self.fields |= {
            "culprits": autopsy.culprits(self._inputs, worst),
            "depth": autopsy.depth(self._inputs, scratch),
            **self._losses(simulate),
        }
        return autopsy

    def _preprocessed(self, frames: Sequence[Sample], scratch: Path) -> list[Sample]:
        """The network's inputs, as the fused steps make them."""
        pipeline, model = self._project.pipeline.fusing(self._job.fuse), self._project.model
        fusion, graph = fusion_of(pipeline, model.inputs), load_model(model)
        assert fusion.frame is not None
        steps = {step.name: pipeline.preprocess[step.name] for step in fusion.before}
        onnx_steps.prepend(graph, steps, fusion.frame, fusion.network_input)
        name = fusion.network_input.name
        graph.graph.outputs[:] = [v for node in graph.graph for v in node.outputs if v.name == name]
        session = cpu_session(write_onnx(graph, scratch / "preprocess.onnx")[0], optimise=False)
        return [infer(session, frame) for frame in frames]

    def _on_backend(self, bundle: Bundle, feeds: Sequence[Sample]) -> list[Sample]:
        job, project = self._job, self._project
        with remote_session(job, bundle, project.workers) as session:
            where = session.execution.executed_on
            title = f"{job.name}: running on {where.replace('_', ' ')}"
            outputs = list(session.stream(project.progress.track(title, feeds, len(feeds))))
        self.fields["warnings"] += [*bundle.manifest.warnings, *session.execution.warnings]
        self._stage("backend", outputs, where)
        return outputs

    def _tap(self, autopsy: NoiseAnalysis, outputs: Sequence[Sample], scratch: Path) -> None:
        if _decibels(self._simulated, outputs) == SQNR_LIMIT_DB:
            return
        job, at = self._job, _furthest(self._simulated, outputs)
        try:
            with at_stage("run"):
                tensors = tap_backend(
                    self._project,
                    job,
                    autopsy,
                    self._evidence.calibration,
                    self._inputs[at],
                    scratch,
                )
        except BackendError as error:
            detail = error.outcome["error"] if isinstance(error, RowError) else error
            self.fields["warnings"].append(f"The backend could not be tapped: {detail}")
            return
        if not job.fuse and _decibels([outputs[at]], [tensors]) < SQNR_LIMIT_DB:
            self.fields["warnings"].append(
                "Taps changed the backend's result, so a fault in a fused kernel could go unseen."
            )
        self.fields["layers_tapped"] = len(tensors) - len(self._inputs[at])
        folder = self._out / f"{job.name}.reproducer"
        self.fields["divergence"] = find_divergence(autopsy, tensors, folder)

    def _losses(self, simulate: Callable[[Sample], Sample]) -> dict[str, list[Loss]]:
        evidence, classes = self._evidence, self._evidence.truth.classes
        samples, by_class = [], defaultdict(list)
        for position, (name, sample) in evidence.samples.items():
            expected = evidence.expected[position]
            samples.append(
                Loss(name=Path(name).name, sqnr_db=_decibels([expected], [simulate(sample)]))
            )
            if classes is not None:
                label = classes[1][position] if classes[1] else expected[classes[0]].argmax()
                by_class[str(label)].append(samples[-1].sqnr_db)
        groups = [
            Loss(name=n, sqnr_db=float(np.mean(db)), samples=len(db)) for n, db in by_class.items()
        ]
        return {
            key: sorted(losses, key=lambda loss: loss.sqnr_db)[:_LOSSES_SHOWN]
            for key, losses in (("worst_samples", samples), ("worst_classes", groups))
        }

    def _stage(self, stage: StageName, outputs: Sequence[Sample], where: ExecutedOn) -> None:
        decibels = _decibels(self._expected, outputs)
        self.fields["stages"].append(StageResult(stage=stage, sqnr_db=decibels, executed_on=where))


def _decibels(expected: Sequence[Sample], actual: Sequence[Sample]) -> float:
    """Of the worst output. One whose shape differs counts as lost."""
    pairs = list(zip(expected, actual, strict=True))
    return min(
        sqnr_db(
            sum(squared_error(wanted[name]) for wanted, _ in pairs),
            sum(
                squared_error(
                    wanted[name], got[name] if got[name].shape == wanted[name].shape else 0
                )
                for wanted, got in pairs
            ),
        )
        for name in expected[0]
    )


def _furthest(expected: Sequence[Sample], actual: Sequence[Sample]) -> int:
    return int(np.argmin([_decibels([a], [b]) for a, b in zip(expected, actual, strict=True)]))
