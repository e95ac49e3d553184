"""Run a float model in small segments, to follow a change from where it enters."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import onnx_ir as ir

from npucore.analysis.diagnosis.rounded_tensors import RoundedTensor, rounded
from npucore.contracts.plan import Plan
from npucore.contracts.tensors import Array, Sample
from npucore.graph.cones import Cone, cone_of
from npucore.graph.output_kinds import output_kinds
from npucore.graph.sessions import cpu_session, infer
from npucore.graph.state import state_of
from npucore.quant.operands import float_outputs


class _Segment:
    """Computes one tensor from the results of earlier segments."""

    def __init__(self, cone: Cone, model: ir.Model, constants: Sample | None = None) -> None:
        self.result = str(cone.result.name)
        self.inputs = [str(value.name) for value in cone.inputs]
        self._session = cpu_session(cone.as_onnx(model, constants), threads=1)

    def run(self, tensors: Sample) -> Array:
        return infer(self._session, {name: tensors[name] for name in self.inputs})[self.result]


class Replay:
    """Can round any one of its tensors, and then runs only the segments that follow."""

    def __init__(self, model: ir.Model, tensors: Sequence[RoundedTensor], plan: Plan) -> None:
        self.outputs = [str(value.name) for value in model.graph.outputs]
        self.state_outputs = frozenset(state_of(model).values())
        self._kinds = output_kinds(model.graph)
        ends = {tensor.value for tensor in tensors if tensor.kind == "activation"}
        ends.update(model.graph.outputs)
        weights = {tensor.node: tensor for tensor in tensors if tensor.kind == "weight"}
        for node in model.graph:
            # A fork ends a segment, or the nodes before it would run once for each branch.
            ends.update(value for value in node.outputs if len(value.uses()) > 1)
            if node in weights and not any(n.name in plan.fused for n in node.successors()):
                ends.update(float_outputs(node))
        cones = [cone_of(v, ends) for node in model.graph for v in node.outputs if v in ends]
        self._segments = [_Segment(cone, model) for cone in cones]
        self._with_rounded_weight: dict[RoundedTensor, list[_Segment]] = defaultdict(list)
        for cone in cones:
            for weight in (weights[node] for node in cone.nodes if node in weights):
                constants = {
                    name: rounded(content, plan.constants.get(name))
                    for name, content in weight.constants.items()
                }
                self._with_rounded_weight[weight].append(_Segment(cone, model, constants))

    def run(self, sample: Sample, rounding: Sequence[RoundedTensor] = ()) -> dict[str, Array]:
        """Return every segment's result, with the tensors in `rounding` as they are deployed."""
        swaps = {s.result: s for weight in rounding for s in self._with_rounded_weight[weight]}
        encodings = {one.name: one.encoding for one in rounding if one.kind == "activation"}

        def as_deployed(name: str, array: Array) -> Array:
            return rounded(array, encodings[name]) if name in encodings else array

        values = {name: as_deployed(name, array) for name, array in sample.items()}
        for segment in self._segments:
            result = swaps.get(segment.result, segment).run(values)
            values[segment.result] = as_deployed(segment.result, result)
        return values

    def change_of(self, tensor: RoundedTensor, values: Sample) -> Sample:
        """Return the first results that differ from `values` if `tensor` alone is rounded."""
        if tensor.kind == "weight":
            return {s.result: s.run(values) for s in self._with_rounded_weight[tensor]}
        return {tensor.name: rounded(values[tensor.name], tensor.encoding)}

    def follow(self, change: Mapping[str, Array], values: Sample) -> Sample:
        """Return the outputs after a change. Only the segments that it reaches run again."""
        known = {**values, **change}
        changed = set(change)
        for segment in self._segments:
            if segment.result not in changed and not changed.isdisjoint(segment.inputs):
                known[segment.result] = segment.run(known)
                changed.add(segment.result)
        return {name: known[name] for name in self.outputs}

    def scores_in(self, tensors: Sample) -> Sample:
        """Return the probabilities of each output that joins them to other values, as to boxes."""
        return {
            name: tensors[name].take(kind.scores, kind.score_axis)
            for name, kind in self._kinds.items()
            if kind.scores
        }
