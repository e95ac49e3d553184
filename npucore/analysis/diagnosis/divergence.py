"""Checks a backend layer by layer: each of our simulated layers gets the backend's own inputs.

So small differences cannot pile up, and the layer that is at fault stands alone.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import onnx_ir as ir

from npucore.analysis.diagnosis.attribution import squared_error
from npucore.contracts.plan import Plan
from npucore.contracts.tensors import Sample
from npucore.graph.cones import cone_of
from npucore.graph.editing import static_shape
from npucore.graph.patterns import made_by
from npucore.graph.sessions import cpu_session, infer
from npucore.host.tensor_files import write_arrays
from npucore.metrics.fidelity import sqnr_db
from npucore.quant.operands import float_outputs

# Sound kernels differ from ours by a step here and there. A fault is both more, and audible.
_MOST_STEPS, _LEAST_DB = 1.0, 33.0
REPRODUCER_FILES = ("model.onnx", "inputs.npz", "expected.npz", "actual.npz")


@dataclass(frozen=True)
class Mismatch:
    tensor: str
    sqnr_db: float
    onnx: bytes
    inputs: Sample
    expected: Sample
    actual: Sample

    def write(self, folder: Path) -> None:
        (folder / REPRODUCER_FILES[0]).write_bytes(self.onnx)
        contents = (self.inputs, self.expected, self.actual)
        for name, arrays in zip(REPRODUCER_FILES[1:], contents, strict=True):
            write_arrays(folder / name, arrays)


def tap_names(graph: ir.Graph, plan: Plan) -> list[str]:
    """The results that exist as tensors on the target, in execution order."""
    return [
        str(value.name)
        for node in graph
        if node.name in plan.precisions and not any(n.name in plan.fused for n in node.successors())
        for value in float_outputs(node)
        if static_shape(value) and value.uses()
    ]


def add_taps(model: ir.Model, names: Sequence[str]) -> ir.Model:
    values = {value.name: value for node in model.graph for value in node.outputs}
    model.graph.outputs.extend(values[name] for name in names if not values[name].is_graph_output())
    return model


def first_mismatch(simulation: ir.Model, plan: Plan, tensors: Sample) -> Mismatch | None:
    """`tensors` are one inference's inputs, taps and outputs on the backend."""
    tapped = [v for node in simulation.graph for v in node.outputs if v.name in tensors]
    # A layer starts ahead of its inputs' rounding, or alone it would not be an integer layer.
    starts = {_before_rounding(value): str(value.name) for value in tapped}
    for value in tapped:
        name, own = str(value.name), _before_rounding(value)
        cone = cone_of(value, _Without(starts, own))
        inputs = {str(v.name): tensors[starts.get(v, str(v.name))] for v in cone.inputs}
        onnx = cone.as_onnx(simulation)
        expected, actual = infer(cpu_session(onnx, optimise=False), inputs)[name], tensors[name]
        if expected.shape != actual.shape or not expected.size:
            continue
        noise, grid = squared_error(expected, actual), plan.activations.get(name)
        # Where 8 bits meet 16, a backend may round once where we round twice.
        is_mixed = any(n.outputs[0].dtype == ir.DataType.UINT8 for n in cone.nodes)
        step = 0 if grid is None else grid.scale[0] * (2 ** (grid.bits - 8) if is_mixed else 1)
        is_rounding = noise <= expected.size * (_MOST_STEPS * step) ** 2
        if (decibels := sqnr_db(squared_error(expected), noise)) < _LEAST_DB and not is_rounding:
            return Mismatch(name, decibels, onnx, inputs, {name: expected}, {name: actual})
    return None


@dataclass(frozen=True)
class _Without:
    values: dict[ir.Value, str]
    but: ir.Value

    def __contains__(self, value: object) -> bool:
        return value is not self.but and value in self.values


def _before_rounding(value: ir.Value) -> ir.Value:
    dequantize = made_by(value, "DequantizeLinear")
    quantize = made_by(dequantize.inputs[0], "QuantizeLinear") if dequantize else None
    return (quantize and quantize.inputs[0]) or value
