"""Turn ONNX's own operator tests into models that an NPU could be given."""

import copy
import warnings
from collections import defaultdict
from functools import cache
from typing import Any

import numpy as np
import onnx

from npucore.testing.specimens import Specimen

_PER_OPERATOR = 2
_TYPES = {"float32", "int32", "int64", "bool"}
# All float inputs of these are data. Of any other operator, only the first is.
_ALL_ARE_DATA = """
    Add And Concat Div Einsum Equal Greater GreaterOrEqual Less LessOrEqual MatMul Max Mean Min Mod
    Mul Or Sub Sum Where Xor
"""


@cache
def cases_by_operator() -> dict[str, list[Any]]:
    """Return each operator's cases that have ordinary types, the plainest first."""
    from onnx.backend.test.case.node import collect_testcases

    vars(np).setdefault("bool", np.bool_)  # The cases use it, and a vendor's NumPy may be older.
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        collected = collect_testcases(None)
    found = defaultdict(list)
    for case in sorted(collected, key=lambda case: (len(case.name), case.name)):
        if case.model and case.data_sets and len(case.model.graph.node) == 1:
            node = case.model.graph.node[0]
            inputs, outputs = case.data_sets[0]
            is_plain = all(str(getattr(a, "dtype", "")) in _TYPES for a in (*inputs, *outputs))
            is_random = node.op_type.startswith(("Random", "Bernoulli"))
            if is_plain and inputs and not (is_random or node.domain or "expanded" in case.name):
                found[node.op_type].append(case)
    return dict(sorted(found.items()))


@cache
def cases() -> dict[str, Any]:
    """Return the first few cases of each operator, by "Operator case"."""
    return {
        f"{operator} {case.name}": case
        for operator, of_operator in cases_by_operator().items()
        for case in of_operator[:_PER_OPERATOR]
    }


def can_calibrate(case: Any) -> bool:
    """Return True if the case's one sample gives ranges that hold when it is run again."""
    _, (sample,) = specimen_of(case)
    varies = any(array.size and array.min() != array.max() for array in sample.values())
    return varies and "training_dropout" not in case.name


def specimen_of(case: Any) -> Specimen:
    """Return a case as a model whose weights, shapes and axes are constants, as in a real one."""
    model = copy.deepcopy(case.model)
    graph = model.graph
    sample = {}
    are_data = graph.node[0].op_type in _ALL_ARE_DATA.split()
    for at, (value, array) in enumerate(zip(list(graph.input), case.data_sets[0][0], strict=True)):
        if at == 0 or are_data:
            sample[value.name] = np.asarray(array)
        else:
            graph.input.remove(value)
            graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(array), value.name))
    return model, [sample]
