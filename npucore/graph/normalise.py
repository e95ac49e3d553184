"""Bring the user's model to one plain form, and check it against the original."""

from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path

import numpy as np
import onnx_ir as ir
from onnx_ir.passes import Sequential, common

from npucore.contracts.artifacts import Model, Normalised, Rewritten
from npucore.contracts.errors import InputError, counted, listed
from npucore.contracts.tensors import Sample, TensorSpec
from npucore.graph.editing import Editor, static_shape
from npucore.graph.edits import Edits, apply_edits, computed_sizes
from npucore.graph.files import (
    NEWEST_OPSET,
    describe,
    read_onnx,
    true_inputs,
)
from npucore.graph.folding import fold_constants
from npucore.graph.likely_state import state_notes
from npucore.graph.metadata import remove_private_metadata
from npucore.graph.node_names import repair_node_names
from npucore.graph.old_opsets import lower_opset
from npucore.graph.opsets import at_opset
from npucore.graph.output_kinds import output_kinds
from npucore.graph.passes.affine import fold_affine_nodes
from npucore.graph.passes.batch_norm import spell_batch_norms
from npucore.graph.passes.dynamic_quantization import remove_dynamic_quantization
from npucore.graph.passes.expansions import expand_operators
from npucore.graph.passes.float32 import widen_float16
from npucore.graph.passes.forced_ranges import fix_forced_ranges
from npucore.graph.passes.fuse_patterns import join_spelled_operators
from npucore.graph.passes.gemm import standardise_gemms
from npucore.graph.passes.index_arithmetic import compute_indices_in_integers
from npucore.graph.passes.input_shapes import fix_input_shapes
from npucore.graph.passes.linear import fuse_linears
from npucore.graph.passes.no_ops import remove_no_ops
from npucore.graph.passes.padding import fold_pads
from npucore.graph.passes.quantization import lift_encodings
from npucore.graph.passes.zero_tests import replace_sums_in_zero_tests
from npucore.graph.rewrites.applying import agree
from npucore.graph.segments import session_for
from npucore.graph.sessions import infer
from npucore.graph.state import expand_ties, require_feedable, tie_state
from npucore.graph.storing import store_model, store_onnx, store_outline

LEAST_OPSET = 13  # The first with per-channel quantization.

# Folding reorders float sums. Relative to an output's norm, that stays far below these.
_FLOAT32_TOLERANCE = 1e-3
_FLOAT16_TOLERANCE = 5e-2
_NOT_PLAIN = "It is a fused or a quantized operator, which the quantizer cannot see into."


def normalise(
    source: Path,
    edits: Edits,
    probe: Callable[[Sequence[TensorSpec], Mapping[str, str]], Sample] | None,
    custom_ops: Collection[str] = (),
    passes: Sequence[Callable[[ir.Model], object]] = (),
) -> Normalised:
    """Return the normalised model.

    `probe` supplies the sample for the check, given the inputs and the ties of the state. Without
    one, nothing is run, and the result is only an outline with no weights.
    """
    store = store_model if probe else store_outline
    model = read_onnx(source)
    remove_private_metadata(model)
    repeats = repair_node_names(model)
    notes = [f"Renamed {counted(repeats, 'node')} whose name another node has."] if repeats else []
    shapes, edit_notes = apply_edits(model, edits)
    reference = None
    if probe and (repeats or edits.changes_interface):
        reference = store_onnx(model)
    notes += edit_notes + fix_input_shapes(model, shapes)
    inputs = [describe(value) for value in true_inputs(model)]
    output_names = [str(value.name) for value in model.graph.outputs]
    state = expand_ties(edits.state, [spec.name for spec in inputs], output_names)
    sample = probe(inputs, state) if probe else {}
    undefined = _undefined_operators(model, custom_ops)
    expected = None if undefined or not probe else _run_original(source, reference, sample)

    opset = model.opset_imports[""]
    if opset < LEAST_OPSET:
        notes.append(f"The model was upgraded from opset {opset} to {LEAST_OPSET}.")
    editor = _plain_form(model, custom_ops)
    was_float16 = widen_float16(editor)
    if was_float16:
        notes.append("The model's float16 tensors are float32 inside; its inputs and outputs stay.")
    dynamic_layers = remove_dynamic_quantization(editor)
    if dynamic_layers:
        notes.append(
            f"{counted(dynamic_layers, 'layer')} chose their ranges at run time, which no NPU can. "
            "They are quantized anew, so the float model would be a better start."
        )
        fold_constants(editor)
    expansions = expand_operators(editor, custom_ops)
    notes += expansions.faults
    if expected and (dynamic_layers or expansions.nodes):
        # Each expansion was checked alone. Over many integer layers, single steps would add up.
        expected = _run_original(source, store_onnx(editor.model), sample)
    notes += fix_forced_ranges(editor, sample) if expected else []
    editor = _simplified(editor, edits.has_encodings)
    notes += _lower_new_opset(editor.model)
    _run_extensions(editor, passes)
    Sequential(
        common.RemoveUnusedNodesPass(), common.RemoveUnusedOpsetsPass(), common.NameFixPass()
    )(editor.model)
    notes += _describe_outputs(editor.graph, expected)
    tie_state(editor.model, state)
    normalised = store(editor.model)
    require_feedable(normalised)
    notes += state_notes(editor.graph, normalised.inputs, normalised.outputs, state)

    if undefined:
        notes.append(f"ONNX Runtime cannot run {listed(undefined)}, so normalising is unchecked.")
    elif _is_random(editor.graph):
        notes.append("The model draws random numbers, so no two runs of it agree.")
    elif expected is not None:
        tolerance = _FLOAT16_TOLERANCE if was_float16 else _FLOAT32_TOLERANCE
        _require_same_outputs(source, expected, normalised, sample, tolerance, bool(passes))
    # This comes after the check, because it takes the rounding out of the outputs.
    imported = lift_encodings(editor)
    if imported:
        notes.append("The model is already quantized. Integer rows keep its encodings.")
        normalised = store(editor.model)
    expanded = {
        name: tuple(
            sorted({_final_owner(n, editor.absorbed) for n in nodes} & normalised.nodes.keys())
        )
        for name, nodes in expansions.nodes.items()
    }
    return Normalised(
        model=normalised.model_copy(update={"imported": imported}),
        reference=reference,
        is_runnable=not undefined,
        absorbed={name: _final_owner(name, editor.absorbed) for name in editor.absorbed},
        expanded=expanded,
        rewrites=tuple(
            Rewritten(
                node=name,
                op_type=expansions.op_types[name],
                into=normalised.operators_of(nodes),
                reason=_NOT_PLAIN,
            )
            for name, nodes in expanded.items()
            if nodes
        ),
        output_kinds=output_kinds(editor.graph),
        notes=tuple(notes),
    )


def _describe_outputs(graph: ir.Graph, expected: Sample | None) -> list[str]:
    """Give each output a type and a rank, and return notes on those whose shape is not fixed."""
    for output in graph.outputs if expected else ():
        assert expected is not None
        example = expected[str(output.name)]
        output.type = output.type or ir.TensorType(ir.DataType.from_numpy(example.dtype))
        if output.shape is None:
            output.shape = ir.Shape([None] * example.ndim)
    dynamic = [output.name for output in graph.outputs if static_shape(output) is None]
    notes = [f'Output "{name}" has a shape that is known only at run time.' for name in dynamic]
    sizes = computed_sizes(graph) if dynamic else []
    if sizes:
        notes.append(
            f'The model computes a size in "{sizes[0]}", and an NPU needs it fixed. If the model '
            "masks what is beyond the true size, give it its largest value under constants."
        )
    return notes


def _undefined_operators(model: ir.Model, custom_ops: Collection[str]) -> list[str]:
    """Return the user's own operators that the model does not define as functions."""
    nodes = (node for node in model.graph.all_nodes() if node.op_type in custom_ops)
    return sorted({node.op_type for node in nodes if node.op_identifier() not in model.functions})


def _plain_form(model: ir.Model, custom_ops: Collection[str]) -> Editor:
    """Return an editor of the model in the plain, current form that the rewrites expect."""
    common.InlinePass(lambda function: function.name not in custom_ops)(model)
    common.TopologicalSortPass()(model)
    common.RemoveInitializersFromInputsPass()(model)
    common.OutputFixPass()(model)
    common.RemoveUnusedOpsetsPass()(model)
    repair_node_names(model)
    for value in model.graph.initializers.values():
        assert value.const_value is not None
        value.dtype = value.const_value.dtype
        value.shape = ir.Shape(value.const_value.shape.numpy())
    # Folding comes first: where shapes are unknown, an upgrade wraps nodes in reshapes.
    fold_constants(Editor(model))
    return at_opset(model, LEAST_OPSET)


def _simplified(editor: Editor, keeps_weights: bool) -> Editor:
    """Return an editor of the model with as few nodes, and so roundings, as it can have."""
    remove_no_ops(editor)
    common.RemoveUnusedNodesPass()(editor.model)  # A dead reader would make a tensor look shared.
    editor = join_spelled_operators(editor)
    compute_indices_in_integers(editor)
    replace_sums_in_zero_tests(editor)
    fuse_linears(editor)
    batch_norms = spell_batch_norms(editor)
    fold_affine_nodes(editor, only=batch_norms if keeps_weights else None)
    fold_pads(editor)
    standardise_gemms(editor)
    return editor


def _lower_new_opset(model: ir.Model) -> list[str]:
    """Bring the model down to an opset that every allowed ONNX Runtime has, and return notes."""
    opset = model.opset_imports[""]
    if opset <= NEWEST_OPSET:
        return []
    obstacles = lower_opset(model.clone(), NEWEST_OPSET)
    if obstacles:
        return [f"{listed(obstacles)} need opset {opset}, so an app needs a recent ONNX Runtime."]
    lower_opset(model, NEWEST_OPSET)
    return []


def _run_extensions(editor: Editor, passes: Sequence[Callable[[ir.Model], object]]) -> None:
    for rewrite in passes:
        try:
            rewrite(editor.model)
        except Exception as error:
            name = getattr(rewrite, "__name__", type(rewrite).__name__)
            raise InputError(f"the pass {name} failed: {error!r}. Remove its extension.") from error
    if passes:  # They need not name their nodes, order them, or work out shapes.
        Sequential(common.TopologicalSortPass(), common.NameFixPass())(editor.model)
        fold_constants(Editor(editor.model))


def _final_owner(node: str, absorbed: Mapping[str, str]) -> str:
    """Return the node that does the work of `node`, after however many merges."""
    while node in absorbed:
        node = absorbed[node]
    return node


def _is_random(graph: ir.Graph) -> bool:
    kinds = ("Random", "Bernoulli", "Multinomial")
    return any(node.op_type.startswith(kinds) for node in graph.all_nodes())


def _run_original(source: Path, repaired: Path | None, sample: Sample) -> Sample:
    try:
        outputs = infer(
            session_for(repaired or source, optimise=False, keeps_buffers=False), sample
        )
    except Exception as error:
        raise InputError(
            f"{source}: ONNX Runtime cannot run this model, so there is no reference: {error} "
            "Check `shapes` and the data, or export the model again."
        ) from error
    for name, output in outputs.items():
        if not isinstance(output, np.ndarray):
            raise InputError(f'{source}: output "{name}" is not a tensor. Export it as one.')
    return outputs


def _require_same_outputs(
    source: Path, expected: Sample, model: Model, sample: Sample, tolerance: float, has_passes: bool
) -> None:
    advice = "This is a fault in npucore: please report it, with the model if you can."
    advice = "Try it without the extensions' passes." if has_passes else advice
    try:
        actual = infer(session_for(model.path, optimise=False, keeps_buffers=False), sample)
    except Exception as error:
        raise InputError(f"{source}: no longer runs once normalised: {error} {advice}") from error
    for name, output in expected.items():
        if name not in actual or not agree(output, actual[name], tolerance):
            raise InputError(f'{source}: normalising changed output "{name}". {advice}')
