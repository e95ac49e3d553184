"""A float model in small steps, so that a change can be followed from where it enters."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import onnx_ir as ir

from npucore.analysis.diagnosis.rounded_tensors import RoundedTensor, rounded
from npucore.contracts.plan import Plan
from npucore.contracts.tensors import Array, Sample
from npucore.graph.cones import Cone, cone_of
from npucore.graph.sessions import cpu_session
from npucore.quant.operands import float_outputs


class _Step:
    def __init__(self, cone: Cone, session: Any) -> None:
        self.result = str(cone.result.name)
        self.inputs = [str(value.name) for value in cone.inputs]
        self._session = session

    def run(self, tensors: Mapping[str, Array]) -> Array:
        result: Array = self._session.run(None, {name: tensors[name] for name in self.inputs})[0]
        return result


class Replay:
    def __init__(self, model: ir.Model, suspects: Sequence[RoundedTensor], plan: Plan) -> None:
        self.outputs = [str(value.name) for value in model.graph.outputs]
        ends = {s.tensor for s in suspects if s.kind == "activation"} | set(model.graph.outputs)
        weighted = {s.node: s for s in suspects if s.kind == "weight"}
        for node in model.graph:
            # A fork ends a step, or the nodes before it would run once for each branch.
            ends.update(value for value in node.outputs if len(value.uses()) > 1)
            if node in weighted and not any(n.name in plan.fused for n in node.successors()):
                ends.update(float_outputs(node))
        cones = [cone_of(v, ends) for node in model.graph for v in node.outputs if v in ends]
        self._steps = [_Step(c, cpu_session(c.as_onnx(model), threads=1)) for c in cones]
        self._variants: dict[RoundedTensor, list[_Step]] = {
            suspect: [] for suspect in weighted.values()
        }
        for cone in cones:
            for suspect in (weighted[node] for node in cone.nodes if node in weighted):
                stored = {
                    n: rounded(c, plan.constants.get(n)) for n, c in suspect.constants.items()
                }
                session = cpu_session(cone.as_onnx(model, stored), threads=1)
                self._variants[suspect].append(_Step(cone, session))

    def run(self, sample: Sample, rounding: Iterable[RoundedTensor] = ()) -> dict[str, Array]:
        """Every step's result, with the weights in `rounding` as they are deployed."""
        others = {step.result: step for s in rounding for step in self._variants.get(s, ())}
        tensors = dict(sample)
        for step in self._steps:
            tensors[step.result] = others.get(step.result, step).run(tensors)
        return tensors

    def change_of(self, suspect: RoundedTensor, tensors: Sample) -> dict[str, Array]:
        """The tensors that differ first, if the suspect alone is rounded."""
        if suspect.kind == "weight":
            return {step.result: step.run(tensors) for step in self._variants[suspect]}
        name = str(suspect.tensor.name)
        return {name: rounded(tensors[name], suspect.encoding)}

    def follow(self, change: Mapping[str, Array], tensors: Sample) -> Sample:
        """The outputs after a change. Only the steps that it reaches run again."""
        known, changed = {**tensors, **change}, set(change)
        for step in self._steps:
            if step.result not in changed and not changed.isdisjoint(step.inputs):
                known[step.result] = step.run(known)
                changed.add(step.result)
        return {name: known[name] for name in self.outputs}
