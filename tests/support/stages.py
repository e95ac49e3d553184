"""The core's stages in this process, without the cache or a backend."""

import tempfile
from pathlib import Path

import numpy as np
import onnx

from npucore.contracts.plan import BIN_CENTRES, TensorStatistics
from npucore.graph.edits import Edits
from npucore.graph.files import load_model
from npucore.graph.normalise import normalise
from npucore.quant.engine import Engine
from npucore.quant.sensitivity.channels import weigh_channels
from npucore.quant.statistics.calibrating import calibrate
from npucore.quant.statistics.moments import StoredMoments
from npucore.quant.statistics.tensors import bins_of
from npucore.sdk import Recipe, TargetRules
from support.models import rows_of, run_onnx, samples_for, sqnr


def normalised(model, tmp_path, shapes=None):
    folder = Path(tempfile.mkdtemp(dir=tmp_path))
    onnx.save(model, folder / "source.onnx")

    def probe(inputs, state):
        random = np.random.default_rng(0)
        return {spec.name: random.random(spec.shape).astype(spec.dtype) for spec in inputs}

    return normalise(folder / "source.onnx", Edits(shapes or {}), probe)


class _Calibration:
    def __init__(self, arrays, scratch):
        self._named = [("sample", sample) for sample in rows_of(arrays)]
        self._scratch = scratch

    def statistics(self, model):
        return calibrate(model, self._named, len(self._named), None, work_folder).statistics

    def samples(self):
        return (sample for _, sample in self._named)

    def some_samples(self, count):
        return [*self.samples()][:count]

    def sensitivities(self, model):
        samples, statistics = self.some_samples(16), self.statistics(model)
        return weigh_channels(load_model(model), samples, statistics, len(self._named))

    def moments(self, model):
        folder = Path(tempfile.mkdtemp(dir=self._scratch))
        calibrate(model, self._named, len(self._named), folder, work_folder)
        return StoredMoments(folder)


def statistics_of(values):
    values = np.asarray(values, np.float32)
    return TensorStatistics(
        axis=None,
        channel_low=values.min(keepdims=True),
        channel_high=values.max(keepdims=True),
        counts=np.bincount(bins_of(values), minlength=len(BIN_CENTRES)),
    )


def quantized(model, tmp_path, rules=None, data=None, **recipe):
    folder = Path(tempfile.mkdtemp(dir=tmp_path))
    engine = Engine(Recipe(**recipe), rules or TargetRules())
    calibration = _Calibration(data or samples_for(model, 64), folder)
    result = engine.quantize(normalised(model, tmp_path).model, calibration, folder)
    onnx.checker.check_model(result.model.path, full_check=True)
    return result


def worst_sqnr(model, result):
    samples = rows_of(samples_for(model, 8, seed=1))
    expected, actual = run_onnx(model, samples), run_onnx(result.simulation.path, samples)
    assert [(n, a.dtype) for n, a in expected.items()] == [(n, a.dtype) for n, a in actual.items()]
    return min(sqnr(expected[name], actual[name]) for name in expected)


def work_folder():
    return Path(tempfile.mkdtemp())
