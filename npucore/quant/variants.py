"""Quantize the variants of a model, with weights and encodings decided once."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from npucore.contracts.artifacts import Model, Quantized
from npucore.contracts.errors import listed
from npucore.contracts.plan import LayerMoments, TensorStatistics
from npucore.contracts.records import updated
from npucore.contracts.stages import ProbingCalibration
from npucore.contracts.tensors import Array, Sample
from npucore.graph.files import load_model
from npucore.quant.engine import Engine
from npucore.quant.layers import Layer
from npucore.quant.planning.sharing import SharedDecisions
from npucore.quant.prepared import Prepared
from npucore.quant.statistics.merging import PooledMoments, merged_statistics


@dataclass(frozen=True)
class VariantJob:
    """Holds all that is needed to quantize one variant."""

    model: Model
    calibration: ProbingCalibration | None
    own_inferences: int
    """How much of the calibration set has this variant's shapes, and was not resized to them."""
    folder: Path


def quantize_variants(
    engine: Engine, jobs: Sequence[VariantJob], *, unrounded: bool
) -> list[Quantized]:
    """Return each variant quantized. The first makes the decisions, from what all of them saw."""
    if len(jobs) == 1:  # No fingerprint of the weights is needed.
        return [engine.quantize(jobs[0].model, jobs[0].calibration, jobs[0].folder, unrounded)]
    prepared = [engine.prepare(job.model, job.calibration) for job in jobs]
    if len({p.model.digest == job.model.digest for p, job in zip(prepared, jobs, strict=True)}) > 1:
        # The samples of only some variants call for a rewrite, after which no weight is shared.
        prepared = [engine.prepare(job.model, None) for job in jobs]
    prepared, seen = _adapted(engine, jobs, prepared)

    def attempt(name: str, without: str | None) -> tuple[list[Quantized], Collection[str]]:
        shared, results = SharedDecisions(), []
        for job, own in zip(jobs, prepared, strict=True):
            algorithms = [algorithm for algorithm in own.recipe.algorithms if algorithm != without]
            own = replace(own, recipe=own.recipe.model_copy(update={"algorithms": (*algorithms,)}))
            calibration = job.calibration and _MergedCalibration(job.calibration, seen)
            folder = job.folder / name
            folder.mkdir()
            results.append(engine.quantize_prepared(own, calibration, folder, unrounded, shared))
        return results, shared.unshared

    results, unshared = attempt("first", None)
    warnings = []
    if unshared and "cle" in prepared[0].recipe.algorithms:
        # A node that does nothing at one shape is gone there, and cle then reaches across it.
        plainer, left = attempt("second", "cle")
        if len(left) < len(unshared):
            results, unshared = plainer, left
            warnings.append("cle was left out, as it would scale each variant's weights otherwise.")
    if unshared:
        warnings.append(f"These layers have other weights in each variant: {listed(unshared)}.")
    return [updated(one, warnings=(*one.warnings, *warnings)) for one in results]


def _adapted(
    engine: Engine, jobs: Sequence[VariantJob], prepared: list[Prepared]
) -> tuple[list[Prepared], "_Observations"]:
    """Adapt each variant to the ranges of all, so that all get the same scales."""
    while True:
        seen = _Observations(jobs, prepared)
        adapted = [
            engine.adapt(own, job.calibration and _MergedCalibration(job.calibration, seen))
            for job, own in zip(jobs, prepared, strict=True)
        ]
        if not any(adapted):
            return prepared, seen
        prepared = [new or old for new, old in zip(adapted, prepared, strict=True)]


class _Observations:
    """The statistics and the moments of all variants, which are gathered on demand."""

    def __init__(self, jobs: Sequence[VariantJob], prepared: Sequence[Prepared]) -> None:
        self._variants = [
            (own, job.calibration, job.own_inferences)
            for job, own in zip(jobs, prepared, strict=True)
            if job.calibration is not None
        ]

    @cached_property
    def statistics(self) -> Mapping[str, TensorStatistics]:
        return merged_statistics([own.statistics(data) for own, data, _ in self._variants])

    @cached_property
    def sensitivities(self) -> Mapping[str, Array]:
        """The first variant's serve all, so that all get the same scales."""
        own, data, _ = self._variants[0]
        return own.sensitivities(data)

    def moments(self, model: Model) -> Mapping[str, LayerMoments]:
        sources = {
            name: [
                (share, moments)
                for share, moments, shapes in self._moments
                if name in moments and shapes.get(name) == shape
            ]
            for name, shape in _weight_shapes(model).items()
        }
        return PooledMoments({name: found for name, found in sources.items() if found})

    @cached_property
    def _moments(self) -> list[tuple[int, Mapping[str, LayerMoments], dict[str, tuple[int, ...]]]]:
        """Resized samples guard the ranges, but they would only repeat the others' moments."""
        return [
            (count, own.moments(data), _weight_shapes(own.model))
            for own, data, count in self._variants
            if count
        ]


@dataclass(frozen=True)
class _MergedCalibration:
    own: ProbingCalibration
    seen: _Observations

    def samples(self) -> Iterator[Sample]:
        return self.own.samples()

    def some_samples(self, count: int) -> list[Sample]:
        return self.own.some_samples(count)

    def statistics(self, model: Model) -> Mapping[str, TensorStatistics]:
        return self.seen.statistics

    def moments(self, model: Model) -> Mapping[str, LayerMoments]:
        return self.seen.moments(model)

    def sensitivities(self, model: Model) -> Mapping[str, Array]:
        return self.seen.sensitivities


def _weight_shapes(model: Model) -> dict[str, tuple[int, ...]]:
    layers = filter(None, map(Layer.of, load_model(model).graph))
    return {layer.name: layer.weight_shape for layer in layers}
