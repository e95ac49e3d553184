"""Streams evaluation samples through a model, and scores them against the reference."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from npucore.contracts.errors import BackendError
from npucore.contracts.tensors import Sample, TensorSpec
from npucore.data.dataset import Tracker
from npucore.data.feed import PreparedInput
from npucore.evaluation.reference import ReferenceData
from npucore.evaluation.tasks import Detection
from npucore.metrics.scorecard import Scorecard
from npucore.runtime.streaming import Infer, stream
from npucore.vision.pipeline import Pipeline, Stopwatch
from npucore.vision.results import apply_steps


@dataclass(frozen=True)
class Scores:
    fields: dict[str, Any]
    """Those of a `ComparedRow`."""
    watch: Stopwatch
    inferences: int


def score(
    infer: Infer,
    truth: ReferenceData,
    positions: Sequence[int],
    pipeline: Pipeline,
    boundary: tuple[Sequence[TensorSpec], Sequence[TensorSpec]],
    track: Tracker | None = None,
    tell: Callable[[PreparedInput, Sample], object] = lambda piece, results: None,
) -> Scores:
    """`boundary` is the model's inputs, and its outputs that can be compared value by value."""
    dataset = truth.dataset.pick(positions).feeding(pipeline, boundary[0])
    fused_after = {
        label: step for label, step in pipeline.postprocess.items() if label in pipeline.fused
    }
    scorecard, task, watch = Scorecard(boundary[1]), truth.new_task(), Stopwatch()
    image = tile = inferences = 0
    extra = truth.new_metrics()
    for done in stream(dataset.prepare(watch, track), infer, pipeline, watch):
        position, piece = positions[image], done.piece
        expected = apply_steps(fused_after, truth.outputs(position, tile), piece.scene, Stopwatch())
        _require_comparable(expected, done.outputs, piece.where)
        scorecard.add(expected, done.outputs, piece.inputs)
        for metric in extra.values():
            metric.add(expected, done.outputs)
        tile, inferences = tile + 1, inferences + 1
        if done.results is not None:
            tell(piece, done.results)
            judged = done.results if pipeline.detects else done.outputs
            if task is not None:
                task.add(position, piece, truth.judged(position), judged)
            image, tile = image + 1, 0
    metrics, drops = task.results() if task else ({}, {})
    fields = {
        "samples": len(dataset),
        "metrics": {name: float(m.result()) for name, m in extra.items()}
        | scorecard.metrics()
        | metrics,
        "drops": drops,
        "outputs": scorecard.outputs(),
        "disagreements": task.disagreements if isinstance(task, Detection) else (),
        "warnings": tuple(scorecard.warnings()),
    }
    return Scores(fields, watch, inferences)


def _require_comparable(expected: Sample, actual: Sample, where: str) -> None:
    for name, wanted in expected.items():
        if actual[name].shape != wanted.shape:
            raise BackendError(
                f'output "{name}" has shape {actual[name].shape} for {where}, but the reference '
                f"has {wanted.shape}. Cut the model ahead of the node whose shape depends on data."
            )
        if (np.isfinite(wanted) & ~np.isfinite(actual[name])).any():
            raise BackendError(
                f'output "{name}" holds NaN or infinity for {where}, where the reference is '
                "finite. Give the nodes that overflow a wider precision with overrides."
            )
