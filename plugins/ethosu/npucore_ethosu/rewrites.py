"""Spell out the norms without a division or a root, neither of which every Ethos-U has."""

import onnx_ir as ir

from npucore import sdk


def norm_by_reciprocal_root(tape: sdk.Tape, node: ir.Node) -> ir.Value | None:
    """Return LayerNormalization or RMSNormalization as a product with a power of -1/2."""
    x, gain, bias = [*node.inputs, None][:3]
    if x is None or x.shape is None or any(output.uses() for output in node.outputs[1:]):
        return None
    rank = len(x.shape)
    axes = list(range(node.attributes.get_int("axis", -1) % rank, rank))
    if node.op_type == "LayerNormalization":
        x = tape("Sub", x, tape.reduce("ReduceMean", x, axes))
    power = tape.reduce("ReduceMean", tape("Mul", x, x), axes)
    guarded = tape("Add", power, node.attributes.get_float("epsilon", 1e-5))
    scaled = tape("Mul", tape("Mul", x, tape("Pow", guarded, -0.5)), gain)
    return scaled if bias is None else tape("Add", scaled, bias)


REWRITES = {name: [norm_by_reciprocal_root] for name in ("LayerNormalization", "RMSNormalization")}
