"""What an importer's worker runs. Frameworks are large and loud, and stay out of our process."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from npucore.config.rows.extensions import Extensions
from npucore.contracts.errors import BackendError
from npucore.graph.files import describe, read_onnx, true_inputs
from npucore.graph.rewrites.input_shapes import fix_input_shapes
from npucore.graph.sessions import cpu_session, infer
from npucore.metrics.fidelity import Fidelity

_LEAST_DB = 45.0  # Float16 weights stay above this.
_LEAST_DB_QUANTIZED = 20.0  # Two integer runtimes round differently.


class ImportServer:
    def convert(
        self,
        importer: str,
        extensions: Mapping[str, Any],
        path: str,
        shapes: Mapping[str, Sequence[int]],
        onnx: str,
    ) -> float:
        """Returns the SQNR of the worst output against the framework's, on a seeded input."""
        original = (
            Extensions(extensions).importers()[importer].convert(Path(path), shapes, Path(onnx))
        )
        model, random = read_onnx(Path(onnx)), np.random.default_rng(0)
        fix_input_shapes(model, shapes)
        sample = {
            spec.name: np.asarray(
                random.random(spec.static_shape) * (128 if "int8" in spec.dtype else 2), spec.dtype
            )
            for spec in map(describe, true_inputs(model))
        }
        expected, actual = original(sample), infer(cpu_session(Path(onnx), optimise=False), sample)
        if [array.shape for array in expected] != [array.shape for array in actual.values()]:
            raise BackendError("the ONNX model gives other outputs than the original.")
        is_quantized = any(node.op_type == "DequantizeLinear" for node in model.graph)
        figures = []
        for wanted, (name, got) in zip(expected, actual.items(), strict=True):
            (fidelity := Fidelity(())).add(wanted, got)
            figures.append(decibels := fidelity.result().sqnr_db)
            if not decibels >= (_LEAST_DB_QUANTIZED if is_quantized else _LEAST_DB):
                raise BackendError(
                    f'output "{name}" agrees with the original to only {decibels:.1f} dB. '
                    "Check that it was saved for inference, or export it to ONNX yourself."
                )
        return min(figures)
