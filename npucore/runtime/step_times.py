"""Report where each step of a pipeline ran, and what it cost."""

import math

import numpy as np

from npucore.contracts.artifacts import Processor
from npucore.contracts.bundle import Manifest
from npucore.domains.vision.pipeline import Pipeline
from npucore.domains.vision.postprocess import Nms
from npucore.domains.vision.results import TO_IMAGE
from npucore.host.stopwatch import Stopwatch
from npucore.results.comparison import StepReport

NETWORK = "network"


def step_reports(
    pipeline: Pipeline,
    watch: Stopwatch,
    manifest: Manifest,
    processor: Processor,
    images: int,
    inferences: int,
) -> tuple[StepReport, ...]:
    """Return each step's cost for one image. The network has a time only if `watch` took it."""
    if not watch.seconds:
        return ()
    postprocess = []
    for label, step in pipeline.postprocess.items():
        postprocess += [label, TO_IMAGE] if isinstance(step, Nms) else [label]
    network_bytes = sum(
        math.prod(size or 0 for size in spec.shape) * np.dtype(spec.dtype).itemsize
        for spec in (*manifest.inputs, *manifest.outputs)
    )
    reports = []
    for label in ("decode", "audio", "tiling", *pipeline.preprocess, NETWORK, *postprocess):
        ms = 1000 * watch.seconds[label] / images if label in watch.seconds else None
        if label == NETWORK:
            size = network_bytes * inferences // images
            reports.append(StepReport(step=label, runs_on=processor, ms=ms, bytes=size))
        elif label in pipeline.fused:
            unit = "cpu" if label in manifest.steps_on_cpu else processor
            reports.append(StepReport(step=label, runs_on=unit, is_fused=True))
        elif ms is not None:
            size = watch.bytes[label] // images
            reports.append(StepReport(step=label, runs_on="host", ms=ms, bytes=size))
    return tuple(reports)
