"""Try guessed shapes on the model, and propose the edits that an NPU needs."""

import math
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import onnx_ir as ir

from npucore.contracts.errors import InputError
from npucore.contracts.tensors import Sample, TensorSpec
from npucore.data.synthetic import synthetic_sample
from npucore.graph.editing import Editor, is_op
from npucore.graph.edits import Edits, apply_edits, computed_sizes
from npucore.graph.files import describe, read_onnx, true_inputs
from npucore.graph.folding import fold_constants
from npucore.graph.likely_state import likely_state
from npucore.graph.passes.input_shapes import fix_input_shapes
from npucore.graph.sessions import cpu_session, infer
from npucore.project.proposals.shapes import Shapes, guessed_shapes
from npucore.project.proposals.switches import switches

_SECONDS_OF_TRYING = 30


@dataclass(frozen=True)
class Proposal:
    """Holds config keys with which the model ran, or else says why it did not."""

    inputs: list[TensorSpec]
    """The inputs that stay, at the proposed shapes if those ran."""
    constants: Mapping[str, int | bool]
    shapes: Shapes = field(default_factory=dict)
    outputs: list[str] = field(default_factory=list)
    """The outputs to keep, or nothing if all are kept."""
    computed_sizes: list[str] = field(default_factory=list)
    problem: str | None = None
    state: Mapping[str, str] = field(default_factory=dict)
    """The output that seems to feed each of these inputs on the next step."""
    has_growing_state: bool = False


def propose(path: Path, known: Shapes) -> Proposal:
    """Return the edits for the model in this file. The inputs in `known` get those shapes."""
    model = read_onnx(path)
    constants = switches(model)
    values = true_inputs(model)
    declared = [describe(value) for value in values if value.name not in constants]
    open_inputs = [spec.name for spec in declared if None in spec.shape[1:]]
    try:
        shapes, results = _first_that_runs(path, values, constants, known)
    except InputError as error:
        return Proposal(declared, constants, problem=str(error) if open_inputs else None)
    outputs = _useful_outputs(model.graph, results)
    proposed = {name: shapes[name] for name in open_inputs}
    inputs = [spec.model_copy(update={"shape": tuple(shapes[spec.name])}) for spec in declared]
    given = [
        TensorSpec(name=n, dtype=results[n].dtype.name, shape=results[n].shape) for n in outputs
    ]
    state = likely_state(model.graph, inputs, given)
    return Proposal(
        inputs,
        constants,
        proposed,
        outputs if 0 < len(outputs) < len(results) else [],
        _computed_sizes(model, Edits(proposed, constants)),
        state=state,
        has_growing_state=any(results[state[n]].size > math.prod(shapes[n]) for n in state),
    )


def _first_that_runs(
    path: Path, inputs: list[ir.Value], constants: Mapping[str, int | bool], known: Shapes
) -> tuple[Shapes, Sample]:
    try:
        session = cpu_session(path, optimise=False)
    except Exception as error:
        raise InputError(f"ONNX Runtime cannot load it: {error}") from error
    deadline = time.monotonic() + _SECONDS_OF_TRYING
    first_error = None
    for shapes in (guess | known for guess in guessed_shapes(inputs)):
        specs = [describe(v).model_copy(update={"shape": shapes[str(v.name)]}) for v in inputs]
        try:
            sample = dict(synthetic_sample(specs))
            sample |= {name: np.full_like(sample[name], value) for name, value in constants.items()}
            return shapes, infer(session, sample)
        except Exception as error:
            first_error = first_error or error
        if time.monotonic() > deadline:
            break
    raise InputError(f"No usual shape runs. The first gave: {first_error}")


def _useful_outputs(graph: ir.Graph, results: Sample) -> list[str]:
    """Leave out empty outputs, and attention maps, which are large and only there to look at."""
    names = []
    for output in graph.outputs:
        result = results[str(output.name)]
        if isinstance(result, np.ndarray) and result.size and not _is_attention_map(output):
            names.append(str(output.name))
    return names


def _is_attention_map(output: ir.Value) -> bool:
    """Return True for a Softmax result, perhaps reshaped, that a MatMul goes on to read."""
    source = output.producer()
    while source is not None and is_op(source, "Identity", "Reshape") and source.inputs[0]:
        source = source.inputs[0].producer()
    readers = list(source.successors()) if source and is_op(source, "Softmax") else []
    while readers and not any(is_op(reader, "MatMul") for reader in readers):
        movers = [reader for reader in readers if is_op(reader, "Identity", "Reshape")]
        readers = [later for mover in movers for later in mover.successors()]
    return bool(readers)


def _computed_sizes(model: ir.Model, edits: Edits) -> list[str]:
    if not any(is_op(node, "Range") for node in model.graph):
        return []
    with suppress(InputError):
        fix_input_shapes(model, apply_edits(model, edits)[0])
        fold_constants(Editor(model))
        return computed_sizes(model.graph)
    return []
