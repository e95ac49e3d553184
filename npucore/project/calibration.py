"""This module gives quantizers the calibration set, with one cached pass for each graph."""

import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Self

import numpy as np

from npucore.contracts.artifacts import Model
from npucore.contracts.errors import InputError
from npucore.contracts.plan import LayerMoments, TensorStatistics
from npucore.contracts.tensors import NamedSamples, Sample, TensorSpec
from npucore.data.dataset import Dataset
from npucore.data.feed import PreparedInput
from npucore.discovery.registry import code_digest
from npucore.graph.sessions import cpu_session, infer, onnxruntime_version
from npucore.host.cache import Cache
from npucore.host.digests import digest
from npucore.host.progress import Progress
from npucore.vision.pipeline import Pipeline


@dataclass(frozen=True)
class _PartOfSplit:
    part: Model
    earlier_parts: Sequence[Model]
    whole: Model


@dataclass(frozen=True)
class CachedCalibration:
    """This class implements `Calibration`. Rows that quantize the same graph share its passes."""

    dataset: Dataset
    cache: Cache
    progress: Progress
    split: _PartOfSplit | None = None

    def feeding(self, pipeline: Pipeline, inputs: Sequence[TensorSpec]) -> Self:
        """Return the same samples for a model that does some of the pipeline itself."""
        return replace(self, dataset=self.dataset.feeding(pipeline, inputs))

    def for_part(self, part: Model, earlier_parts: Sequence[Model], whole: Model) -> Self:
        """Return the samples as they reach one part of a split model."""
        return replace(self, split=_PartOfSplit(part, earlier_parts, whole))

    def samples(self) -> Iterator[Sample]:
        """Yield the model's inputs for each inference."""
        return (sample for _, sample in self._named(self.dataset.prepare()))

    def statistics(self, model: Model) -> Mapping[str, TensorStatistics]:
        """Return the statistics of each float activation."""
        from npucore.quant.statistics import read_statistics

        return read_statistics(self._cached_pass(model, with_moments=False))

    def moments(self, model: Model) -> Mapping[str, LayerMoments]:
        """Return the moments of the input of each layer that has constant weights."""
        from npucore.quant.moments import StoredMoments

        return StoredMoments(self._cached_pass(model, with_moments=True))

    def _cached_pass(self, model: Model, *, with_moments: bool) -> Path:
        from npucore.quant.calibrating import calibrate
        from npucore.quant.statistics import write_statistics

        split = self.split
        if split and model.digest == split.part.digest:
            # The whole model's pass covers every part that has not been rewritten.
            return replace(self, split=None)._cached_pass(split.whole, with_moments=with_moments)

        def produce(folder: Path) -> None:
            inputs = self.dataset.prepare(track=partial(self.progress.track, "Calibrating"))
            samples = self._varying(self._named(inputs))
            with tempfile.TemporaryDirectory(dir=folder) as scratch:
                moments_folder = folder if with_moments else None
                found = calibrate(model, samples, len(self.dataset), Path(scratch), moments_folder)
            if with_moments:
                self.cache.fetch("statistics", key, partial(write_statistics, found))
            else:
                write_statistics(found, folder)

        models = [part.digest for part in split.earlier_parts] if split else []
        code = code_digest("npucore")
        key = digest(models, model.digest, self.dataset.digest, code, onnxruntime_version())
        return self.cache.fetch("moments" if with_moments else "statistics", key, produce).path

    def _named(self, inputs: Iterable[PreparedInput]) -> NamedSamples:
        if self.split is None:
            yield from ((prepared.where, prepared.inputs) for prepared in inputs)
            return
        sessions = [(part, cpu_session(part.path)) for part in self.split.earlier_parts]
        for prepared in inputs:
            tensors = dict(prepared.inputs)
            for part, session in sessions:
                tensors |= infer(session, {spec.name: tensors[spec.name] for spec in part.inputs})
            yield prepared.where, {spec.name: tensors[spec.name] for spec in self.split.part.inputs}

    def _varying(self, samples: NamedSamples) -> Iterator[tuple[str, Sample]]:
        """Pass the samples through, and refuse a set that shows the model only one thing."""
        first: Sample = {}
        varies = False
        for where, sample in samples:
            first = first or sample
            varies = varies or any(not np.array_equal(first[n], sample[n]) for n in first)
            yield where, sample
        if len(self.dataset) == 1 and not varies:
            varies = any(array.size and array.min() != array.max() for array in first.values())
        if not varies:
            raise InputError(
                f"{self.dataset.title}: the samples never vary, so they give no real ranges. "
                "Calibrate on real inputs."
            )
