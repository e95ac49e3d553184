"""Run the float model on evaluation samples, to find faults in the data."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import onnx_ir as ir

from npucore.contracts.errors import listed
from npucore.contracts.plan import TensorStatistics
from npucore.contracts.tensors import Sample
from npucore.evaluation.checks.inputs import DataFault
from npucore.graph.editing import sole_reader
from npucore.quant.operands import clipping_bounds
from npucore.quant.statistics.observing import observe

_MARGIN = 0.25  # A tensor may leave its calibrated range by this share of the range.
_SHARE_OF_TENSORS = 0.2
_SHARE_OF_SAMPLES = 0.1


def out_of_range(
    model: ir.Model,
    statistics: Mapping[str, TensorStatistics],
    samples: Sequence[tuple[str, Sample]],
) -> list[DataFault]:
    """Return a fault if many samples drive many inner tensors beyond what calibration saw."""
    limits = {}
    for value in (value for node in model.graph for value in node.outputs):
        seen = statistics.get(str(value.name))
        reader = sole_reader(value)
        if seen is None or (reader is not None and clipping_bounds(reader)):
            continue
        margin = _MARGIN * (seen.high - seen.low)
        if 0 < margin < 1e3:  # A wider range is that of a mask.
            limits[value] = seen.low - margin, seen.high + margin

    def is_outside(number: int, tensors: Sample) -> bool:
        count = 0
        for value, (low, high) in limits.items():
            array = tensors[str(value.name)]
            count += bool(array.size and (array.min() < low or array.max() > high))
        return count > _SHARE_OF_TENSORS * len(limits)

    flags = observe(model, limits, samples, is_outside)
    names = [Path(name).name for (name, _), flag in zip(samples, flags, strict=True) if flag]
    if len(names) <= _SHARE_OF_SAMPLES * len(samples):
        return []
    text = (
        f"{len(names)} of {len(samples)} evaluation samples take the model outside its calibrated "
        f"ranges: {listed(names, 3)}. Add data like them to the calibration set."
    )
    return [DataFault("mismatch", text)]
