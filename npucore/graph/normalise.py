"""This module brings the user's model to one plain form, and checks it against the original."""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
import onnx_ir as ir
from onnx_ir.passes import Sequential, common

from npucore.contracts.artifacts import Model, Normalised
from npucore.contracts.errors import InputError, counted, listed
from npucore.contracts.tensors import Array, Sample, TensorSpec
from npucore.graph.editing import Editor, static_shape
from npucore.graph.files import describe, read_onnx, save_model, true_inputs
from npucore.graph.opsets import at_opset
from npucore.graph.passes import gelu, layer_norm
from npucore.graph.passes.batch_norm import fold_batch_norms
from npucore.graph.passes.constants import fold_constants
from npucore.graph.passes.float32 import widen_float16
from npucore.graph.passes.gemm import standardise_gemms
from npucore.graph.passes.input_shapes import fix_input_shapes
from npucore.graph.passes.linear import fuse_linears
from npucore.graph.passes.names import repair_node_names
from npucore.graph.passes.no_ops import remove_no_ops
from npucore.graph.passes.padding import fold_pads
from npucore.graph.passes.quantization import lift_encodings
from npucore.graph.sessions import cpu_session, infer

LEAST_OPSET = 13  # The first with per-channel quantization.

# Folding reorders float sums. Relative to an output's norm, that stays far below these.
_FLOAT32_TOLERANCE = 1e-3
_FLOAT16_TOLERANCE = 5e-2


def normalise(
    source: Path,
    shapes: Mapping[str, Sequence[int]],
    probe: Callable[[Sequence[TensorSpec]], Sample],
    folder: Path,
    custom_ops: Collection[str] = (),
    passes: Sequence[Callable[[ir.Model], object]] = (),
) -> Normalised:
    """Write the normalised model into `folder`. `probe` supplies the sample for the check."""
    model = read_onnx(source)
    notes = []
    reference = None
    repeats = repair_node_names(model)
    if repeats:
        notes.append(f"Renamed {counted(repeats, 'node')} whose name another node has.")
        reference = save_model(model, folder / "reference.onnx").path
    notes += fix_input_shapes(model, shapes)
    sample = probe([describe(value) for value in true_inputs(model)])
    undefined = _undefined_operators(model, custom_ops)
    expected = None if undefined else _run_original(source, reference, sample)

    opset = model.opset_imports[""]
    if opset < LEAST_OPSET:
        notes.append(f"The model was upgraded from opset {opset} to {LEAST_OPSET}.")
    editor = _plain_form(model, custom_ops)
    was_float16 = widen_float16(editor)
    if was_float16:
        notes.append("The model's float16 tensors are float32 inside; its inputs and outputs stay.")
    remove_no_ops(editor)
    editor = _with_transformer_nodes(editor)
    for rewrite in (fuse_linears, fold_batch_norms, fold_pads, standardise_gemms):
        rewrite(editor)
    _run_extensions(editor, passes)
    Sequential(common.RemoveUnusedNodesPass(), common.NameFixPass())(editor.model)
    for output in editor.graph.outputs:
        if output.shape is None and expected:
            output.shape = ir.Shape([None] * expected[str(output.name)].ndim)
        if static_shape(output) is None:
            notes.append(f'Output "{output.name}" has a shape that is known only at run time.')
    normalised = save_model(editor.model, folder / "model.onnx")

    if expected is None:
        notes.append(f"ONNX Runtime cannot run {listed(undefined)}, so normalising is unchecked.")
    elif _is_random(editor.graph):
        notes.append("The model draws random numbers, so no two runs of it agree.")
    else:
        tolerance = _FLOAT16_TOLERANCE if was_float16 else _FLOAT32_TOLERANCE
        _require_same_outputs(source, expected, normalised, sample, tolerance, bool(passes))
    # This comes after the check, because it takes the rounding out of the outputs.
    imported = lift_encodings(editor)
    if imported:
        notes.append("The model is already quantized. Integer rows keep its encodings.")
        normalised = save_model(editor.model, folder / "model.onnx")
    return Normalised(
        model=normalised.model_copy(update={"imported": imported}),
        reference=reference,
        is_runnable=not undefined,
        absorbed={name: _final_owner(name, editor.absorbed) for name in editor.absorbed},
        notes=tuple(notes),
    )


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


def _with_transformer_nodes(editor: Editor) -> Editor:
    """Join LayerNormalization and Gelu. The opset rises only if the model has one of them."""
    for opset, is_needed, fuse in (
        (layer_norm.OPSET, layer_norm.has_layer_norms, layer_norm.fuse_layer_norms),
        (gelu.OPSET, gelu.has_gelus, gelu.fuse_gelus),
    ):
        if is_needed(editor.graph):
            # ONNX cannot upgrade every operator, and the model is still valid as it is.
            with suppress(InputError):
                absorbed, editor = editor.absorbed, at_opset(editor.model.clone(), opset)
                editor.absorbed = absorbed
                fuse(editor)
    return editor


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
        outputs = infer(cpu_session(repaired or source, optimise=False), sample)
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
        actual = infer(cpu_session(model.path, optimise=False), sample)
    except Exception as error:
        raise InputError(f"{source}: no longer runs once normalised: {error} {advice}") from error
    for name, output in expected.items():
        if name not in actual or not _agree(output, actual[name], tolerance):
            raise InputError(f'{source}: normalising changed output "{name}". {advice}')


def _agree(expected: Array, actual: Array, tolerance: float) -> bool:
    if expected.shape != actual.shape or expected.dtype != actual.dtype:
        return False
    if expected.dtype.kind != "f":
        # A near tie can flip an index, so allow a few.
        return int(np.count_nonzero(expected != actual)) <= expected.size * 0.01
    finite = np.isfinite(expected)
    wanted, got = expected[finite].astype(np.float64), actual[finite].astype(np.float64)
    return bool(np.linalg.norm(got - wanted) <= tolerance * np.linalg.norm(wanted) + 1e-6)
