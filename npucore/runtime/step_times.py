"""Where each step of a pipeline ran, and what it cost."""

import math

import numpy as np

from npucore.contracts.artifacts import Processor
from npucore.contracts.bundle import Manifest
from npucore.contracts.results import StepReport
from npucore.vision.pipeline import Pipeline, Stopwatch
from npucore.vision.results import TO_IMAGE

NETWORK = "network"


def step_reports(
    pipeline: Pipeline,
    watch: Stopwatch,
    manifest: Manifest,
    processor: Processor,
    images: int,
    inferences: int,
) -> tuple[StepReport, ...]:
    """For one image. The network has a time only if `watch` took it."""
    if not watch.seconds:
        return ()
    after = list(pipeline.postprocess)
    if pipeline.detects:
        after.insert(after.index("nms") + 1, TO_IMAGE)
    specs = (*manifest.inputs, *manifest.outputs)
    moved = sum(math.prod(n or 0 for n in s.shape) * np.dtype(s.dtype).itemsize for s in specs)
    reports = []
    for label in ("decode", "tiling", *pipeline.preprocess, NETWORK, *after):
        ms = 1000 * watch.seconds[label] / images if label in watch.seconds else None
        if label == NETWORK:
            size = moved * inferences // images
            reports.append(StepReport(step=label, runs_on=processor, ms=ms, bytes=size))
        elif label in pipeline.fused:
            reports.append(StepReport(step=label, runs_on=processor, is_fused=True))
        elif ms is not None:
            size = watch.bytes[label] // images
            reports.append(StepReport(step=label, runs_on="host", ms=ms, bytes=size))
    return tuple(reports)
