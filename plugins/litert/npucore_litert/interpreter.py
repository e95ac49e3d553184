"""Run a .tflite file in LiteRT, and ask LiteRT which operators it has kernels for."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from npucore import sdk
from npucore_litert.options import Kernels
from npucore_litert.writer import SIGNATURE, Operator, Subgraph, serialised, sizes

_RESOLVERS = {
    "xnnpack": OpResolverType.AUTO,
    "builtin": OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES,
    "reference": OpResolverType.BUILTIN_REF,
}


def details_of(subgraph: Subgraph, signature: str) -> dict[str, Any]:
    """Return what a bundle keeps for `ports_of` and `LiteRtSession`."""
    inputs = [tensor.as_port(name) for name, tensor in subgraph.inputs.items()]
    outputs = [
        tensor.as_port(name).model_copy(update={"is_transposed": name in subgraph.transposed})
        for name, tensor in subgraph.outputs.items()
    ]
    sides = {"inputs": inputs, "outputs": outputs}
    stored = {side: [port.model_dump(mode="json") for port in own] for side, own in sides.items()}
    return {"signature": signature, **stored}


def ports_of(details: Mapping[str, Any]) -> tuple[tuple[sdk.Port, ...], tuple[sdk.Port, ...]]:
    """Return the file's inputs and outputs."""
    inputs, outputs = (map(sdk.Port.model_validate, details[s]) for s in ("inputs", "outputs"))
    return tuple(inputs), tuple(outputs)


class LiteRtSession:
    """Converts a bundle's tensors to a file's and back. Only the file's own work is timed."""

    def __init__(
        self,
        file: Path,
        details: Mapping[str, Any],
        execution: sdk.Execution,
        kernels: Kernels,
        threads: int | None = None,
    ) -> None:
        self._inputs, self._outputs = ports_of(details)
        self._execution = execution
        try:
            self._runner = _interpreter(file.read_bytes(), kernels, threads).get_signature_runner(
                details["signature"]
            )
        except (RuntimeError, ValueError) as error:
            raise sdk.BackendError(f"LiteRT does not load {file.name}: {_cause(error)}") from error

    def describe(self) -> sdk.Execution:
        return self._execution

    def run(self, samples: Sequence[sdk.Sample]) -> list[sdk.Sample]:
        results = (self._invoke(self._feed(sample)) for sample in samples)
        return [{p.name: p.from_file(own[p.name]) for p in self._outputs} for own in results]

    def time(self, sample: sdk.Sample, runs: int) -> list[float]:
        feed = self._feed(sample)
        return sdk.time_runs(lambda: self._invoke(feed), runs)

    def close(self) -> None:
        del self._runner

    def _feed(self, sample: sdk.Sample) -> sdk.Sample:
        return {port.name: port.to_file(sample[port.name]) for port in self._inputs}

    def _invoke(self, feed: sdk.Sample) -> Any:
        try:
            return self._runner(**feed)
        except RuntimeError as error:
            raise sdk.BackendError(f"LiteRT failed: {_cause(error)}") from error


def invoke(content: bytes, feed: Sequence[sdk.Array], kernels: Kernels) -> list[sdk.Array]:
    """Return the outputs of one inference of a file, in the file's own order and types."""
    interpreter = _interpreter(content, kernels, 1)
    interpreter.allocate_tensors()
    for port, array in zip(interpreter.get_input_details(), feed, strict=True):
        interpreter.set_tensor(port["index"], array)
    interpreter.invoke()
    return [interpreter.get_tensor(port["index"]) for port in interpreter.get_output_details()]


def missing_kernels(subgraph: Subgraph, kernels: Kernels) -> dict[str, str]:
    """Return LiteRT's words for each node that has an operator that it cannot run."""
    answers: dict[object, str | None] = {}
    refused = {}
    for operator in subgraph.operators:
        tensors = (*operator.inputs, *operator.outputs)
        form = operator.code, *((t.dtype, len(t.shape), t.content is None) for t in tensors)
        if form not in answers:
            answers[form] = _failure_alone(operator, kernels)
        if answer := answers[form]:
            refused[operator.node] = answer
    return refused


def _failure_alone(operator: Operator, kernels: Kernels) -> str | None:
    """Run one operator by itself, since many kernels look at their types only as they run."""
    computed = dict.fromkeys(tensor for tensor in operator.inputs if tensor.content is None)
    inputs = {f"input {at}": tensor for at, tensor in enumerate(computed)}
    outputs = {f"output {at}": tensor for at, tensor in enumerate(operator.outputs)}
    content = serialised({SIGNATURE: Subgraph(inputs, outputs, [operator])})
    value = not operator.code.startswith("GATHER")  # An index may be 0, and a divisor may not.
    try:
        invoke(content, [np.full(sizes(t.shape), value, t.dtype) for t in computed], kernels)
    except (RuntimeError, ValueError) as error:
        return f"LiteRT's {operator.code} says: {_cause(error)}"
    return None


def _interpreter(content: bytes, kernels: Kernels, threads: int | None) -> Any:
    return Interpreter(
        model_content=content,
        num_threads=threads,
        experimental_op_resolver_type=_RESOLVERS[kernels],
    )


def _cause(error: Exception) -> str:
    """Return a kernel's message without the place in LiteRT's sources."""
    return " ".join(re.sub(r"\S+\.(?:cc|h):\d+ ", "", str(error)).split())
