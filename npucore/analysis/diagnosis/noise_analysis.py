"""One row's quantized model, opened up: its stages, its depth and its culprits."""

from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path

from npucore.analysis.diagnosis.attribution import NoiseContribution, attribute, squared_error
from npucore.analysis.diagnosis.culprits import name_culprits, user_node
from npucore.analysis.diagnosis.divergence import add_taps, tap_names
from npucore.analysis.diagnosis.replay import Replay
from npucore.analysis.diagnosis.rounded_tensors import find_suspects
from npucore.config.rows.resolve import ResolvedRow
from npucore.contracts.artifacts import Model, Quantized
from npucore.contracts.diagnosis import Culprit, DepthPoint
from npucore.contracts.tensors import Sample
from npucore.graph.files import load_model, write_onnx
from npucore.graph.sessions import cpu_session, infer
from npucore.metrics.fidelity import sqnr_db
from npucore.project.calibration import CachedCalibration
from npucore.quant.engine import Engine


def quantize_for_study(
    job: ResolvedRow, model: Model, calibration: CachedCalibration | None, folder: Path
) -> Quantized:
    quantizer = job.plugins.quantizer(job.row)
    if isinstance(quantizer, Engine):
        return quantizer.quantize(model, calibration, folder, keep_unrounded=True)
    return quantizer.quantize(model, calibration, folder)


def runner(model: Model, *, optimise: bool = False) -> Callable[[Sample], Sample]:
    session = cpu_session(model.path, optimise=optimise)
    return lambda sample: infer(session, sample)


class NoiseAnalysis:
    def __init__(
        self, job: ResolvedRow, model: Model, quantized: Quantized, on_cpu: Sequence[str] = ()
    ) -> None:
        """`on_cpu` are the nodes that a split leaves in float."""
        self.quantized, self._recipe, self.known = quantized, job.row.recipe, model.nodes
        self.rules = job.plugins.backend.rules(job.row)
        self.exact = quantized.unrounded or quantized.source
        self.graph = load_model(self.exact)
        deployed, spared = load_model(quantized.source).graph, set(on_cpu)
        self.suspects = list(find_suspects(self.graph.graph, deployed, quantized.plan, self.rules))
        self._guilty = [s for s in self.suspects if s.node.name not in spared]

    @cached_property
    def _replay(self) -> Replay:
        return Replay(self.graph, self.suspects, self.quantized.plan)

    def with_rounded_weights(self, sample: Sample) -> Sample:
        return self._replay.run(sample, self.suspects)

    def blames(self, samples: Sequence[Sample]) -> list[NoiseContribution]:
        return attribute(self._replay, self._guilty, samples)

    def culprits(self, samples: Sequence[Sample], shown: Sample) -> tuple[Culprit, ...]:
        """Histograms are of the sample `shown`."""
        tensors, plan = self._replay.run(shown), self.quantized.plan
        return name_culprits(
            self.blames(samples), tensors, plan, self._recipe, self.rules, self.known
        )

    def depth(self, samples: Sequence[Sample], scratch: Path) -> tuple[DepthPoint, ...]:
        assert self.quantized.simulation is not None
        rounded = {s.tensor.name: s.node for s in self.suspects if s.kind == "activation"}
        names = [
            name for name in tap_names(self.graph.graph, self.quantized.plan) if name in rounded
        ]
        tapped = add_taps(load_model(self.quantized.simulation), names)
        session = cpu_session(write_onnx(tapped, scratch / "depth.onnx")[0], optimise=False)
        signal, noise = dict.fromkeys(names, 0.0), dict.fromkeys(names, 0.0)
        for sample in samples:
            exact, simulated = self._replay.run(sample), infer(session, sample)
            for name in names:
                signal[name] += squared_error(exact[name])
                noise[name] += squared_error(exact[name], simulated[name])
        return tuple(
            DepthPoint(
                node=user_node(rounded[name].name, self.known),
                sqnr_db=sqnr_db(signal[name], noise[name]),
            )
            for name in names
        )
