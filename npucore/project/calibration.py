"""The calibration set as quantizers see it, with one cached pass for each graph."""

import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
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
class CachedCalibration:
    dataset: Dataset
    cache: Cache
    progress: Progress
    earlier: Sequence[Model] = ()
    """The parts of a split model that come before `part`."""
    part: Model | None = None
    whole: Model | None = None

    def feeding(self, pipeline: Pipeline, inputs: Sequence[TensorSpec]) -> Self:
        return replace(self, dataset=self.dataset.feeding(pipeline, inputs))

    def samples(self) -> Iterator[Sample]:
        return (sample for _, sample in self._named(self.dataset.prepare()))

    def statistics(self, model: Model) -> Mapping[str, TensorStatistics]:
        from npucore.quant.statistics import collect_statistics, read_statistics, write_statistics

        if whole := self._whole_of(model):
            return whole[0].statistics(whole[1])

        def observe(samples: NamedSamples, scratch: Path, folder: Path) -> None:
            varying = self._varying(samples)
            write_statistics(collect_statistics(model, varying, len(self.dataset), scratch), folder)

        return read_statistics(self._cached_pass("statistics", "Calibrating", model, observe))

    def moments(self, model: Model) -> Mapping[str, LayerMoments]:
        from npucore.quant.moments import StoredMoments, collect_moments

        if whole := self._whole_of(model):
            return whole[0].moments(whole[1])

        def observe(samples: NamedSamples, scratch: Path, folder: Path) -> None:
            collect_moments(model, samples, len(self.dataset), scratch, folder)

        return StoredMoments(self._cached_pass("moments", "Observing layers", model, observe))

    def _cached_pass(
        self,
        kind: str,
        title: str,
        model: Model,
        observe: Callable[[NamedSamples, Path, Path], None],
    ) -> Path:
        def produce(folder: Path) -> None:
            pieces = self.dataset.prepare(track=partial(self.progress.track, title))
            with tempfile.TemporaryDirectory(dir=folder) as scratch:
                observe(self._named(pieces), Path(scratch), folder)

        models = [each.digest for each in (*self.earlier, model)]
        key = digest(models, self.dataset.digest, code_digest("npucore"), onnxruntime_version())
        return self.cache.fetch(kind, key, produce).path

    def _whole_of(self, model: Model) -> tuple[Self, Model] | None:
        """A part costs no pass of its own, unless it has been rewritten."""
        if self.whole is None or self.part is None or model.digest != self.part.digest:
            return None
        return replace(self, earlier=(), part=None, whole=None), self.whole

    def _named(self, pieces: Iterable[PreparedInput]) -> NamedSamples:
        sessions = [(model, cpu_session(model.path)) for model in self.earlier]
        for piece in pieces:
            known = dict(piece.inputs)
            for model, session in sessions:
                known |= infer(session, {spec.name: known[spec.name] for spec in model.inputs})
            yield (
                piece.where,
                {s.name: known[s.name] for s in self.part.inputs} if self.part else known,
            )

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
