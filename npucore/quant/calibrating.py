"""This module makes the one pass over the calibration set that gives statistics and moments."""

from pathlib import Path

from npucore.contracts.artifacts import Model
from npucore.contracts.plan import TensorStatistics
from npucore.contracts.tensors import NamedSamples
from npucore.graph.editing import Editor
from npucore.graph.files import load_model
from npucore.quant.moments import MomentsCollector
from npucore.quant.observing import collect
from npucore.quant.statistics import StatisticsCollector


def calibrate(
    model: Model, samples: NamedSamples, count: int, scratch: Path, moments_folder: Path | None
) -> dict[str, TensorStatistics]:
    """Return the statistics of about `count` samples. Given a folder, write the moments too."""
    editor = Editor(load_model(model))
    statistics = StatisticsCollector(editor, count)
    if moments_folder is None:
        collect(editor.model, [statistics], samples, scratch)
    else:
        moments = MomentsCollector(editor.graph, count)
        collect(editor.model, [statistics, moments], samples, scratch)
        moments.write(moments_folder)
    return statistics.finish()
