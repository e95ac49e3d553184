"""This pass joins a decomposed Gelu into one node, so that its steps are not each rounded."""

import math
from itertools import permutations

import onnx_ir as ir

from npucore.graph.editing import Editor, is_op, sole_reader
from npucore.graph.patterns import factors, is_near, made_by, with_constant

OPSET = 20


def has_gelus(graph: ir.Graph) -> bool:
    """Return True if the graph has a decomposed Gelu."""
    return any(map(_match, graph))


def fuse_gelus(editor: Editor) -> None:
    """Replace each decomposed Gelu. The model must be at `OPSET` or later."""
    for node in editor.graph:
        found = _match(node)
        if found is not None:
            editor.replace(node, "Gelu", [found[0]], approximate=found[1])


def _match(last: ir.Node) -> tuple[ir.Value, str] | None:
    """Match 0.5 * x * (1 + gate(x)) in any order. Return x and Gelu's `approximate`."""
    if not is_op(last, "Mul", "Div") or not _follows_gate(last):
        return None
    number, terms = factors(last.outputs[0])
    if not is_near(number, 0.5) or len(terms) != 2:
        return None
    for x, total in (terms, terms[::-1]):
        parts = with_constant(total.producer(), "Add")
        if parts is None or parts[1].size != 1 or parts[1].item() != 1 or not sole_reader(total):
            continue
        gate = made_by(parts[0], "Erf", "Tanh")
        inner = gate.inputs[0] if gate else None
        if gate and inner and x.shape == last.outputs[0].shape:
            if gate.op_type == "Erf" and _is_term(inner, math.sqrt(0.5), [x]):
                return x, "none"
            if gate.op_type == "Tanh" and _is_cubic(inner, x):
                return x, "tanh"
    return None


def _follows_gate(node: ir.Node, steps: int = 3) -> bool:
    """Return True if an Erf or Tanh is just ahead. This saves walking long chains of products."""
    if is_op(node, "Erf", "Tanh"):
        return True
    return steps > 0 and any(_follows_gate(earlier, steps - 1) for earlier in node.predecessors())


def _is_term(value: ir.Value | None, number: float, terms: list[ir.Value]) -> bool:
    found = factors(value) if value else (0.0, [])
    return is_near(found[0], number) and found[1] == terms


def _is_cubic(inner: ir.Value, x: ir.Value) -> bool:
    """Match sqrt(2 / pi) * (x + 0.044715 * x^3), or the same with x taken out of the bracket."""
    number, terms = factors(inner)
    brackets = [term.producer() for term in terms if term is not x and made_by(term, "Add")]
    if not is_near(number, math.sqrt(2 / math.pi)) or len(brackets) != 1 or brackets[0] is None:
        return False
    has_x_outside = len(terms) == 2 and x in terms
    for one, other in permutations(brackets[0].inputs):
        if len(terms) == 1 and one is x and _is_term(other, 0.044715, [x, x, x]):
            return True
        if has_x_outside and _is_term(one, 1, []) and _is_term(other, 0.044715, [x, x]):
            return True
    return False
