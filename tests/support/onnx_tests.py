"""ONNX's own operator tests, with weights, shapes and axes as constants, as in a real model."""

import copy
import warnings
from functools import cache

import numpy as np
import onnx

_TYPES = {"float32", "int32", "int64", "bool"}
_ALL_ARE_DATA = "Add And Concat Div Einsum Equal MatMul Max Mean Min Mod Mul Or Sub Sum Where Xor"


@cache
def cases_by_operator():
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        collected = collect_testcases(None)
    found = {}
    for case in collected:
        if case.model and len(case.model.graph.node) == 1 and "expanded" not in case.name:
            arrays = [array for side in case.data_sets[0] for array in side]
            is_plain = all(str(getattr(a, "dtype", "")) in _TYPES and a.size for a in arrays)
            if is_plain and case.data_sets[0][0]:
                found.setdefault(case.model.graph.node[0].op_type, []).append(case)
    return found


def specimen(case):
    """The model, its inputs, and the outputs that ONNX expects."""
    model, sample = copy.deepcopy(case.model), {}
    inputs, outputs = case.data_sets[0]
    graph = model.graph
    for at, (value, array) in enumerate(zip(list(graph.input), inputs, strict=True)):
        if at == 0 or graph.node[0].op_type in _ALL_ARE_DATA.split():
            sample[value.name] = np.asarray(array)
        else:
            graph.input.remove(value)
            graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(array), value.name))
    graph.node[0].name = "node"
    return model, sample, [np.asarray(output) for output in outputs]
