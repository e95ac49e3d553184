"""This module writes a plan in AIMET's format 0.6.1, which vendor converters take as overrides."""

from pathlib import Path

import onnx_ir as ir
from pydantic_core import to_json

from npucore.contracts.plan import Encoding, Plan
from npucore.quant.operands import data_inputs, float_outputs

_Entries = list[dict[str, object]]


def write_encodings(graph: ir.Graph, plan: Plan, path: Path) -> None:
    """Write the encoding or the float type of each of the graph's tensors to `path`."""
    activations = {name: _entries(encoding) for name, encoding in plan.activations.items()}
    # A bias takes the product of its layer's two scales, so the format leaves it out.
    constants = {name: _entries(e) for name, e in plan.constants.items() if e.bits != 32}
    for node in graph:
        precision = plan.precisions.get(str(node.name))
        if precision is not None and not precision.is_integer:
            as_float: _Entries = [{"bitwidth": precision.activation_bits, "dtype": "float"}]
            for value in float_outputs(node):
                activations.setdefault(str(value.name), as_float)
            for _, value in data_inputs(node):
                if value.const_value is not None:
                    constants.setdefault(str(value.name), as_float)
    content = {
        "schema_version": 1,
        "version": "0.6.1",
        "activation_encodings": activations,
        "param_encodings": constants,
    }
    path.write_bytes(to_json(content))


def _entries(encoding: Encoding) -> _Entries:
    lowest, highest = encoding.limits
    return [
        {
            "bitwidth": encoding.bits,
            "dtype": "int",
            "is_symmetric": str(encoding.signed),
            "min": (lowest - zero_point) * scale,
            "max": (highest - zero_point) * scale,
            "scale": scale,
            # The format counts from 0 and adds the offset: real = (q + offset) * scale.
            "offset": lowest - zero_point,
        }
        for scale, zero_point in zip(encoding.scale, encoding.zero_point, strict=True)
    ]
