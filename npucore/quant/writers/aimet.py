"""Write a plan in AIMET's formats, which vendor converters take as overrides.

The format is 0.6.1, which the oldest converters read. Weights in blocks need 1.0.0.
"""

from collections.abc import Mapping
from pathlib import Path

import onnx_ir as ir
from pydantic_core import to_json

from npucore.contracts.plan import Encoding, Plan
from npucore.quant.operands import data_inputs, float_outputs

_Entry = Encoding | int
"""An encoding, or the bits of a float type."""


def write_encodings(graph: ir.Graph, plan: Plan, path: Path) -> None:
    """Write the encoding or the float type of each of the graph's tensors to `path`."""
    activations: dict[str, _Entry] = {**plan.activations}
    # A bias takes the product of its layer's two scales, so the format leaves it out.
    constants: dict[str, _Entry] = {name: e for name, e in plan.constants.items() if e.bits < 32}
    for node in graph:
        precision = plan.precisions.get(str(node.name))
        if precision is not None and not precision.is_integer:
            for value in float_outputs(node):
                activations.setdefault(str(value.name), precision.activation_bits)
            for _, value in data_inputs(node):
                if value.const_value is not None:
                    constants.setdefault(str(value.name), precision.activation_bits)
    with path.open("wb") as file:
        file.write(b'{"schema_version":1,"version":"%b"' % (b"1.0.0" if plan.blocks else b"0.6.1"))
        for key, entries in ((b"activation", activations), (b"param", constants)):
            file.write(b',"%b_encodings":%b' % (key, _section(entries, plan)))
        file.write(b"}")


def _section(entries: Mapping[str, _Entry], plan: Plan) -> bytes:
    """Return the entries as JSON. Only one at a time is held as Python objects, which are large."""
    if plan.blocks:
        return b"[%b]" % b",".join(to_json(_entry_1(*named, plan)) for named in entries.items())
    pairs = (b"%b:%b" % (to_json(name), to_json(_entry_0(e))) for name, e in entries.items())
    return b"{%b}" % b",".join(pairs)


def _is_symmetric(encoding: Encoding) -> bool:
    return encoding.signed and not any(encoding.zero_point)


def _entry_0(encoding: _Entry) -> list[dict[str, object]]:
    if isinstance(encoding, int):
        return [{"bitwidth": encoding, "dtype": "float"}]
    (lowest, highest), is_symmetric = encoding.limits, str(_is_symmetric(encoding))
    return [
        {
            "bitwidth": encoding.bits,
            "dtype": "int",
            "is_symmetric": is_symmetric,
            "min": (lowest - zero_point) * scale,
            "max": (highest - zero_point) * scale,
            "scale": scale,
            # The format counts from 0 and adds the offset: real = (q + offset) * scale.
            "offset": lowest - zero_point,
        }
        for scale, zero_point in zip(encoding.scale, encoding.zero_point, strict=True)
    ]


def _entry_1(name: str, encoding: _Entry, plan: Plan) -> dict[str, object]:
    if isinstance(encoding, int):
        return {"name": name, "enc_type": "PER_TENSOR", "dtype": "FLOAT", "bw": encoding}
    lowest = encoding.limits[0]
    entry: dict[str, object] = {
        "name": name,
        "enc_type": "PER_TENSOR" if encoding.axis is None else "PER_CHANNEL",
        "dtype": "INT",
        "bw": encoding.bits,
        "is_sym": _is_symmetric(encoding),
        "scale": encoding.scale,
        "offset": [lowest - zero_point for zero_point in encoding.zero_point],
    }
    if name not in plan.blocks:
        return entry
    multipliers = plan.block_multipliers(name)
    if multipliers.dtype.kind == "f":
        scales = (multipliers * encoding.scale).T.reshape(-1).tolist()
        blocks = {"enc_type": "PER_BLOCK", "bw": 4, "block_size": plan.blocks[name]}
        return entry | blocks | {"scale": scales, "offset": [-8] * len(scales)}
    return entry | {
        "enc_type": "LPBQ",
        "compressed_bw": 4,
        "block_size": plan.blocks[name],
        "per_block_int_scale": multipliers.T.reshape(-1).tolist(),
    }
