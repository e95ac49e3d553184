"""Give nodes another form that computes the same: a rewrite, a barrier or a wider precision."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import onnx_ir as ir

from npucore.config.rows.row import ResolvedRow
from npucore.contracts.artifacts import Model
from npucore.contracts.precision import Precision
from npucore.contracts.records import updated
from npucore.graph.editing import Editor, static_shape
from npucore.graph.files import load_model
from npucore.graph.rewriter import Rewriter
from npucore.graph.rewrites.table import key_of
from npucore.graph.storing import store_model


@dataclass(frozen=True)
class Form:
    """One way to give the target some nodes differently."""

    kind: Literal["rewrite", "barrier", "width"]
    nodes: tuple[str, ...]
    title: str
    precision: Precision | None = None


def forms_for(culprits: Collection[str], model: Model, row: ResolvedRow) -> Iterator[Form]:
    """Yield the forms to try for faulty nodes and for their likes, the cheapest to run first."""
    graph = load_model(model).graph
    # Quantizing names the nodes that it adds after the one that they serve.
    served = {name for name in model.nodes for one in culprits if one.startswith(f"{name}/")}
    blamed = model.nodes.keys() & culprits or served
    patterns = {_pattern(node) for node in graph if node.name in blamed}
    alike = [node for node in graph if _pattern(node) in patterns]
    ahead = list(dict.fromkeys(before for one in alike for before in one.predecessors()))
    table = row.plugins.rewrites(row.for_plugins)
    groups = {"it": alike, "the nodes ahead of it": ahead}
    for words, nodes in groups.items():
        if rewritable := [one for one in nodes if key_of(one) in table]:
            yield Form("rewrite", _names(rewritable), f"a rewrite of {words}")
        if separable := [one for one in nodes if any(map(_is_computed_float, one.inputs))]:
            yield Form("barrier", _names(separable), f"a barrier against fusing {words}")
    for precision in row.rules.finer_precisions(row.recipe.precision):
        for words, nodes in (("it", alike), ("it and the nodes ahead", [*alike, *ahead])):
            names = tuple(name for name in _names(nodes) if name not in row.recipe.overrides)
            if names and (ahead or nodes is alike):
                yield Form("width", names, f"{precision} for {words}", precision)


def in_forms(
    model: Model, forms: Sequence[Form], row: ResolvedRow
) -> tuple[Model, Mapping[str, Sequence[str]]]:
    """Return the model with the forms, and the nodes that now do each changed node's work."""

    def nodes_in(kind: str) -> set[str]:
        return {node for form in forms if form.kind == kind for node in form.nodes} & {*model.nodes}

    rewriter = Rewriter(load_model(model), row.plugins.rewrites(row.for_plugins))
    rewriter.advance(nodes_in("rewrite"))
    editor, expanded = Editor(rewriter.model), dict(rewriter.expanded)
    for node in [node for node in editor.graph if node.name in nodes_in("barrier")]:
        name = str(node.name)
        expanded[name] = [*_add_barriers(editor, node), *expanded.get(name, [name])]
    if not expanded:
        return model, {}
    return updated(store_model(editor.model), imported=model.imported), expanded


def _add_barriers(editor: Editor, node: ir.Node) -> Iterator[str]:
    """Multiply each computed input by 1, which no compiler's pattern expects."""
    for index, value in enumerate(node.inputs):
        if value is not None and _is_computed_float(value):
            name = f"{node.name}/barrier"
            one = editor.add_constant(f"{name}_one", np.ones((), np.float32))
            barrier = editor.make_node("Mul", [value, one], name, value.dtype, value.shape)
            editor.graph.insert_before(node, barrier)
            node.replace_input_with(index, barrier.outputs[0])
            yield str(barrier.name)


def _is_computed_float(value: ir.Value | None) -> bool:
    return value is not None and value.producer() is not None and value.dtype == ir.DataType.FLOAT


def _pattern(node: ir.Node) -> tuple[object, ...]:
    """Return what a compiler sees of a node. Nodes that agree in it are likely to share a fault."""
    producers = [value and value.producer() for value in node.inputs]
    ahead = [producer.op_type if isinstance(producer, ir.Node) else None for producer in producers]
    return node.op_type, *ahead, static_shape(node.outputs[0])


def _names(nodes: Sequence[ir.Node]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(str(node.name) for node in nodes))
