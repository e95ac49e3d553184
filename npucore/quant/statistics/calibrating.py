"""Make the one pass over the calibration set that gives statistics and moments."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from npucore.contracts.artifacts import Model
from npucore.contracts.plan import TensorStatistics
from npucore.contracts.tensors import NamedSamples
from npucore.graph.editing import Editor
from npucore.graph.files import load_model
from npucore.quant.statistics.extremes import extreme_samples
from npucore.quant.statistics.moments import MomentsCollector
from npucore.quant.statistics.observing import collect
from npucore.quant.statistics.tensors import StatisticsCollector


class Observed(NamedTuple):
    """The result of a calibration pass."""

    statistics: dict[str, TensorStatistics]
    extreme_samples: list[int]
    """The positions of the few samples that reach the ends of the ranges."""


def calibrate(
    model: Model, samples: NamedSamples, count: int, moments_folder: Path | None
) -> Observed:
    """Return what about `count` samples show. Given a folder, write the moments too."""
    editor = Editor(load_model(model))
    statistics = StatisticsCollector(editor, count)
    if moments_folder is None:
        collect(editor.model, [statistics], samples)
    else:
        moments = MomentsCollector(editor.graph, count)
        collect(editor.model, [statistics, moments], samples)
        moments.write(moments_folder)
    return Observed(statistics.finish(), extreme_samples(np.stack(statistics.spans)))
