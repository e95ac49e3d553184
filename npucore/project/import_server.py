"""Run an importer in a worker, since frameworks are large and print a lot."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from npucore.config.rows.extensions import Extensions
from npucore.contracts.errors import BackendError
from npucore.contracts.tensors import Array, TensorSpec
from npucore.graph.files import describe, read_onnx, true_inputs
from npucore.graph.passes.input_shapes import fix_input_shapes
from npucore.graph.sessions import cpu_session, infer
from npucore.host.tensor_files import read_arrays
from npucore.metrics.fidelity import sqnr_db, squared_error

_LEAST_DB = 45.0  # Float16 weights stay above this.
_LEAST_DB_QUANTIZED = 20.0  # Two integer runtimes round differently.
_NEAR_ZERO = 1e-3  # A smaller output, such as a flag that is off, is held to this size.


class ImportServer:
    """Converts one model, and checks the result against its framework."""

    def convert(
        self,
        importer: str,
        extensions: Mapping[str, Any],
        path: Path,
        shapes: Mapping[str, Sequence[int]],
        onnx: Path,
    ) -> list[TensorSpec]:
        """Write `onnx`, and return its inputs at fixed shapes."""
        chosen = Extensions(extensions).importers()[importer]
        self._run_original = chosen.convert(path, shapes, onnx)
        self._onnx, model = onnx, read_onnx(onnx)
        self._is_quantized = any(node.op_type == "DequantizeLinear" for node in model.graph)
        fix_input_shapes(model, shapes)
        return list(map(describe, true_inputs(model)))

    def check(self, samples: Sequence[Path]) -> float:
        """Return the SQNR of the worst output on the samples in these files."""
        session = cpu_session(self._onnx, optimise=False)
        sums: dict[str, Array] = defaultdict(lambda: np.zeros(2))
        for sample in map(read_arrays, samples):
            expected, actual = self._run_original(sample), infer(session, sample)
            if [array.shape for array in expected] != [array.shape for array in actual.values()]:
                raise BackendError("the ONNX model gives other outputs than the original.")
            for wanted, (name, got) in zip(expected, actual.items(), strict=True):
                signal = max(squared_error(wanted), wanted.size * _NEAR_ZERO**2)
                sums[name] += signal, squared_error(wanted, got)
        figures = {name: sqnr_db(*own) for name, own in sums.items()}
        for name, decibels in figures.items():
            if not decibels >= (_LEAST_DB_QUANTIZED if self._is_quantized else _LEAST_DB):
                raise BackendError(
                    f'output "{name}" agrees with the original to only {decibels:.1f} dB. '
                    "Check that it was saved for inference, or export it to ONNX yourself."
                )
        return min(figures.values())
