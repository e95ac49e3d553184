"""Check a backend layer by layer, against our simulation.

Each simulated layer gets the backend's own inputs. Small differences then cannot pile up, and
only the layer that is at fault differs.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx_ir as ir

from npucore.building.verifying.deviation import is_negligible
from npucore.contracts.errors import InputError
from npucore.contracts.plan import Plan
from npucore.contracts.tensors import Array, Sample
from npucore.graph.cones import cone_of
from npucore.graph.editing import Editor, static_shape
from npucore.graph.patterns import made_by
from npucore.graph.sessions import cpu_session, infer
from npucore.host.tensor_files import is_our_archive, write_arrays
from npucore.metrics.fidelity import sqnr_db, squared_error
from npucore.quant.operands import float_outputs

# A sound kernel differs from ours by a step here and there. A faulty one is off by more than a
# step on average, and also falls below this SQNR.
_LEAST_DB = 33.0
_WHOLE_NUMBERS = (ir.DataType.INT32, ir.DataType.INT64)


@dataclass(frozen=True)
class Mismatch:
    """One layer as a model of its own, with the tensors that show its fault."""

    tensor: str
    sqnr_db: float
    onnx: bytes
    inputs: Sample
    expected: Sample
    actual: Sample

    @property
    def how(self) -> str:
        """Return the words that say how wrong the layer is."""
        expected, actual = self.expected[self.tensor], self.actual[self.tensor]
        if expected.dtype.kind == "f":
            return f"has {self.sqnr_db:.1f} dB"
        return f"has {np.count_nonzero(expected != actual)} of {expected.size} values wrong"

    def write(self, folder: Path) -> None:
        """Write the files from which a vendor can reproduce the fault."""
        if folder.exists() and not is_our_archive(folder / "inputs.npz"):
            raise InputError(f"{folder}: already exists, and npucore did not write it. Move it.")
        folder.mkdir(exist_ok=True)
        (folder / "model.onnx").write_bytes(self.onnx)
        write_arrays(folder / "inputs.npz", self.inputs)
        write_arrays(folder / "expected.npz", self.expected)
        write_arrays(folder / "actual.npz", self.actual)


def tap_names(graph: ir.Graph, plan: Plan) -> list[str]:
    """Return the names of the results that exist as tensors on the target, in execution order."""

    def results(node: ir.Node) -> list[ir.Value]:
        whole = [value for value in node.outputs if value.dtype in _WHOLE_NUMBERS]
        return [*(float_outputs(node) if node.name in plan.precisions else ()), *whole]

    return [
        str(value.name)
        for node in graph
        if not any(reader.name in plan.fused for reader in node.successors())
        for value in results(node)
        if static_shape(value) and value.uses()
    ]


def add_taps(model: ir.Model, names: Sequence[str]) -> ir.Model:
    """Make the named tensors float32 outputs of `model`, and return it."""
    editor = Editor(model)
    values = {value.name: value for node in model.graph for value in node.outputs}
    for name in names:
        value = values[name]
        if value.is_graph_output():
            continue
        if value.dtype == ir.DataType.FLOAT16:
            cast = editor.make_cast(value, ir.DataType.FLOAT, f"{name}/tap")
            editor.place_after(value, [cast])
            value.name, cast.outputs[0].name = cast.outputs[0].name, name
            value = cast.outputs[0]
        model.graph.outputs.append(value)
    return model


def mismatches(simulation: ir.Model, plan: Plan, tensors: Sample) -> Iterator[Mismatch]:
    """Yield each layer whose result differs, given one inference's tensors on the backend."""
    tapped = [value for node in simulation.graph for value in node.outputs if value.name in tensors]
    # A layer starts ahead of its inputs' rounding, or alone it would not be an integer layer.
    starts = {_before_rounding(value): str(value.name) for value in tapped}
    for value in tapped:
        name = str(value.name)
        cone = cone_of(value, starts.keys() - {_before_rounding(value)})
        inputs = {str(v.name): _as(v, tensors[starts.get(v, str(v.name))]) for v in cone.inputs}
        onnx = cone.as_onnx(simulation)
        expected = infer(cpu_session(onnx, optimise=False), inputs)[name]
        actual = tensors[name]
        if expected.shape != actual.shape or not expected.size:
            continue
        encoding = plan.activations.get(name)
        step = 0 if encoding is None else encoding.scale[0]
        if encoding and any(node.outputs[0].dtype == ir.DataType.UINT8 for node in cone.nodes):
            # Where 8 bits meet 16, a backend may round once where we round twice.
            step *= 2 ** (encoding.bits - 8)
        noise = squared_error(expected, actual)
        decibels = sqnr_db(squared_error(expected), noise)
        is_wrong = decibels < _LEAST_DB and noise > expected.size * step**2
        is_wrong &= not is_negligible(expected, actual)
        if value.dtype in _WHOLE_NUMBERS:
            # A choice among real numbers may break a tie the other way.
            has_ties = any(array.dtype.kind == "f" for array in inputs.values())
            is_wrong = int(np.count_nonzero(expected != actual)) > has_ties * (
                1 + expected.size / 4
            )
        if is_wrong:
            yield Mismatch(name, decibels, onnx, inputs, {name: expected}, {name: actual})


def node_behind(tensor: str, graph: ir.Graph, plan: Plan) -> str:
    """Return the node of the float `graph` that computes a tensor, past any fused activation."""
    producer = next(str(node.name) for node in graph if any(v.name == tensor for v in node.outputs))
    return plan.fused.get(producer, producer)


def _before_rounding(value: ir.Value) -> ir.Value:
    # A backend may return float16 with its last float32 bit set, which breaks a comparison's ties.
    widening = made_by(value, "Cast")
    narrowing = made_by(widening.inputs[0], "Cast") if widening else None
    if narrowing is not None and narrowing.outputs[0].dtype == ir.DataType.FLOAT16:
        return narrowing.inputs[0] or value
    dequantize = made_by(value, "DequantizeLinear")
    quantize = made_by(dequantize.inputs[0], "QuantizeLinear") if dequantize else None
    return (quantize and quantize.inputs[0]) or value


def _as(value: ir.Value, content: Array) -> Array:
    """Return `content` in the value's type. A float16 tensor is tapped as float32."""
    return content if value.dtype is None else content.astype(value.dtype.numpy())
