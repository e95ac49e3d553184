"""Run a model a segment at a time, so that memory does not grow with its depth."""

import threading
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir

from npucore.contracts.tensors import Array, Sample
from npucore.graph.cones import cone_of_all
from npucore.graph.cutting import bytes_of, cut_where_least_crosses, weight_count
from npucore.graph.editing import is_op
from npucore.graph.files import read_onnx, weight_files
from npucore.graph.sessions import cpu_session, infer
from npucore.graph.stored_tensors import is_large

SEGMENT_BYTES = 128 << 20
_LEAST_FED_BYTES = 4 << 20
_PACKED_TYPES = {ir.DataType.INT4, ir.DataType.UINT4, ir.DataType.BFLOAT16}


class Segment:
    """Computes `results` from what earlier segments made. Several threads may run it at once.

    Large matrices are fed like inputs, so that an open session holds none of them.
    """

    def __init__(
        self, model: ir.Model, results: Sequence[ir.Value], earlier: set[ir.Value], **options: Any
    ) -> None:
        given = [
            v for v in results if v in earlier or (v.is_graph_input() and not v.is_initializer())
        ]
        cone = cone_of_all([value for value in results if value not in given], earlier)
        self.inputs = [str(value.name) for value in dict.fromkeys([*cone.inputs, *given])]
        self.crossing = [value for value in cone.inputs if value.producer()]
        self._model, self._cone, self._options = model, cone, options
        self._fed = list(filter(_is_fed, cone.constants))
        self._session: Any = None
        self._opening = threading.Lock()

    def weights(self) -> Sample:
        """Return the matrices that `run` needs beside the inputs."""
        return {str(v.name): v.const_value.numpy() for v in self._fed if v.const_value is not None}

    def run(self, tensors: Sample, weights: Sample) -> Sample:
        """Return the results by name."""
        if not self._cone.results:
            return {}
        feeds = {str(v.name): np.asarray(tensors[str(v.name)]) for v in self._cone.inputs}
        feeds |= weights
        with self._opening:
            self._session = self._session or self._open(feeds)
        return infer(self._session, feeds)

    def close(self) -> None:
        """Free the session. The next run opens another."""
        self._session = None

    def _open(self, feeds: Sample) -> Any:
        cone, inputs = self._cone, [*self._cone.inputs, *self._fed]
        for value in inputs:  # A user's file need not state the types of inner tensors.
            value.type = ir.TensorType(ir.DataType.from_numpy(feeds[str(value.name)].dtype))
        kept = [value for value in cone.constants if value not in self._fed]
        alone = replace(cone, inputs=inputs, constants=kept)
        return cpu_session(alone.as_onnx(self._model), **self._options)


def _is_fed(value: ir.Value) -> bool:
    tensor = value.const_value
    assert tensor is not None
    if tensor.nbytes < _LEAST_FED_BYTES or tensor.dtype in _PACKED_TYPES:
        return False
    # ONNX Runtime's fast convolutions need constant weights.
    return not value.is_graph_output() and not any(is_op(n, "Conv") for n in value.consumers())


def cut_for_memory(graph: ir.Graph, *, keeps_activations: bool) -> list[list[ir.Node]]:
    """Return the nodes in runs of about `SEGMENT_BYTES`: weights, and any results that are kept."""

    def cost_of(node: ir.Node) -> int:
        return 4 * weight_count(node) + keeps_activations * sum(map(bytes_of, node.outputs))

    budget = SEGMENT_BYTES
    if keeps_activations:  # Room for two of the largest lets attention's scores stay in one run.
        budget = max(budget, int(2.2 * largest_result(graph)))
    return cut_where_least_crosses(graph, cost_of, budget)


def largest_result(graph: ir.Graph) -> int:
    """Return the bytes of the largest tensor that a node computes."""
    return max((bytes_of(value) for node in graph for value in node.outputs), default=0)


def segments_of(
    model: ir.Model,
    runs: Sequence[Sequence[ir.Node]],
    wanted: Sequence[Iterable[ir.Value]],
    **options: Any,
) -> list[Segment]:
    """Return a segment for each run. It gives what is `wanted` of it, and what later ones need."""
    segments: list[Segment] = []
    earlier = {value for run in runs for node in run for value in node.outputs}
    needed: set[str] = set()
    for run, own in zip(reversed(runs), reversed(wanted), strict=True):
        made = [value for node in run for value in node.outputs if value.name]
        earlier.difference_update(made)
        results = dict.fromkeys([*own, *(value for value in made if value.name in needed)])
        segments.append(Segment(model, [*results], earlier, **options))
        needed.update(segments[-1].inputs)
    return segments[::-1]


def last_reads(segments: Sequence[Segment]) -> dict[str, int]:
    """Return the position of the last segment that reads each tensor."""
    return {name: at for at, segment in enumerate(segments) for name in segment.inputs}


class SegmentedSession:
    """Stands in for an `onnxruntime.InferenceSession` that would give `results`."""

    def __init__(self, model: ir.Model, results: Sequence[ir.Value], **options: Any) -> None:
        runs = cut_for_memory(model.graph, keeps_activations=False)
        places: dict[object, int] = {node: at for at, run in enumerate(runs) for node in run}
        wanted: list[list[ir.Value]] = [[] for _ in runs]
        for value in results:
            wanted[places.get(value.producer(), -1)].append(value)
        self._results = results
        self._segments = segments_of(model, runs, wanted, **options, keeps_buffers=False)
        self._last_reads = last_reads(self._segments)

    def get_outputs(self) -> Sequence[ir.Value]:
        """Return the results, which have names."""
        return self._results

    def run(self, names: Sequence[str], feeds: Sample) -> list[Array]:
        """Return the named results."""
        tensors, kept = dict(feeds), set(names)
        for at, segment in enumerate(self._segments):
            tensors |= segment.run(tensors, segment.weights())
            alive = (n for n in tensors if n in kept or self._last_reads.get(n, 0) > at)
            tensors = {name: tensors[name] for name in alive}
        return [tensors[name] for name in names]


def session_for(
    path: Path, *, optimise: bool = True, is_one_of_many: bool = False, keeps_buffers: bool = True
) -> Any:
    """Return a session on the CPU for an ONNX file of any size.

    One of many that are open at once holds no large weights, however small its model is.
    """
    model = read_onnx(path) if weight_files(path) else None
    if model is None or not (is_one_of_many or is_large(model.graph)):
        return cpu_session(path, optimise=optimise, keeps_buffers=keeps_buffers)
    model.graph.sort()
    return SegmentedSession(model, list(model.graph.outputs), optimise=optimise)
