"""Find the runs of nodes that repeat, as a transformer's blocks do, but for their weights."""

from collections.abc import Mapping, Sequence

import onnx_ir as ir

from npucore.graph.files import SMALL_BYTES
from npucore.host.digests import digest


def first_alike(runs: Sequence[Sequence[ir.Node]], labels: Mapping[str, object]) -> list[int]:
    """Return for each run the position of the first that has its form, and its nodes' `labels`."""
    firsts: dict[str, int] = {}
    return [firsts.setdefault(_form(run, labels), at) for at, run in enumerate(runs)]


def _form(nodes: Sequence[ir.Node], labels: Mapping[str, object]) -> str:
    numbers: dict[ir.Value, int] = {}

    def of_value(value: ir.Value | None) -> object:
        if value is None:
            return None
        tensor = value.const_value
        # Axes, shapes and single numbers say what a node does. Other constants are weights.
        is_setting = tensor is not None and (
            tensor.size == 1 or (tensor.dtype.is_integer() and tensor.nbytes <= SMALL_BYTES)
        )
        content = tensor.tobytes().hex() if tensor is not None and is_setting else tensor is None
        place = numbers.setdefault(value, len(numbers)) if tensor is None else None
        return place, str(value.type), str(value.shape), content

    return digest(
        [
            (
                node.op_identifier(),
                [repr(attribute) for attribute in node.attributes.values()],
                [of_value(value) for value in (*node.inputs, *node.outputs)],
                str(labels.get(str(node.name))),
            )
            for node in nodes
        ]
    )
