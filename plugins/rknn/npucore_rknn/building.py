"""Build a model with the toolkit, keep it on the NPU if that can be, and read the result."""

import re
import shutil
import tempfile
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from contextlib import closing, suppress
from dataclasses import dataclass, field
from pathlib import Path

import onnx_ir as ir

from npucore import sdk
from npucore_rknn.log_parsing import errors_in, layers_in, memory_in
from npucore_rknn.source_model import Source, write_source
from npucore_rknn.toolkit import Toolkit, title

# The toolkit gives these to the CPU when their shapes make them slow on the NPU, not impossible.
_MOVES = {"Reshape", "Transpose", "exSoftmax13"}


@dataclass(frozen=True)
class Built:
    """What the toolkit made of a model, by the user's nodes."""

    refused: dict[str, str] = field(default_factory=dict)
    on_cpu: dict[str, str] = field(default_factory=dict)
    costs: dict[str, int] = field(default_factory=dict)
    layer_costs: dict[str, dict[str, int]] = field(default_factory=dict)
    movable: tuple[str, ...] = ()
    """The results of those layers on the CPU that the NPU may take if it is told to."""


class _RefusalError(sdk.BackendError):
    def __init__(self, node: str, reason: str) -> None:
        super().__init__(reason)
        self.node = node


def build(quantized: sdk.Quantized, target: str | None, file: Path | None) -> Built:
    """Return what the toolkit says of the model, and write the .rknn `file` if one is named."""
    with tempfile.TemporaryDirectory() as folder:
        source = write_source(quantized.model.path, Path(folder))
        if source.refused:
            return Built(refused=source.refused)
        try:
            built = _build(quantized, source, target, file, ())
        except _RefusalError as refusal:
            return Built(refused={refusal.node: f"The toolkit says: {refusal}"})
        if built.movable:
            with suppress(sdk.BackendError):
                return _build(quantized, source, target, file, built.movable)
        return built


def _build(
    quantized: sdk.Quantized,
    source: Source,
    target: str | None,
    file: Path | None,
    on_npu: Collection[str],
) -> Built:
    printed = sdk.follow_log()
    with closing(Toolkit(verbose=True)) as toolkit:
        try:
            toolkit.build(source.path, target, on_npu)
            # It reports a register that overflows, and then goes on to write a file.
            for error in errors_in(printed())[:1]:
                raise sdk.BackendError(f"the toolkit's build reports: {error}")
        except sdk.BackendError as error:
            for said in (str(error), *errors_in(printed())):
                for node in _nodes_in(said, source.nodes)[:1]:
                    raise _RefusalError(node, said.partition("failed: ")[2] or said) from error
            raise sdk.CrashError(f"{error}.") from error
        if file is not None:
            toolkit("export_rknn", file.name)
            shutil.move(toolkit.folder / file.name, file)
        optimised = ir.load(max(toolkit.folder.glob("check*.onnx"))).graph
    return _read(printed(), quantized, source.nodes, optimised)


def _read(
    printed: str, quantized: sdk.Quantized, nodes: Mapping[str, str], optimised: ir.Graph
) -> Built:
    layers, by_name = layers_in(printed), {node.name: node for node in optimised}
    if not layers:
        raise sdk.BackendError(f"{title()} printed no table of layers that npucore can read.")
    costs: dict[str, Counter[str]] = defaultdict(Counter)
    on_cpu, movable, node = {}, [], next(iter(quantized.source.nodes))
    for layer in layers:
        node = next(iter(quantized.user_nodes(_nodes_in(layer.name, nodes))), node)
        costs[node].update(cycles=layer.cycles, ddr_bytes=layer.ddr_bytes)
        own = by_name.get(layer.name)
        if not (layer.is_on_npu or (own and _only_shapes_a_port(own))):
            on_cpu[node] = f"The toolkit leaves its {layer.op_type} to the CPU."
            movable += [str(own.outputs[0].name)] if own and layer.op_type in _MOVES else []
    return Built(
        on_cpu=on_cpu,
        costs={"cycles": sum(layer.cycles for layer in layers), **memory_in(printed)},
        layer_costs={name: dict(own) for name, own in costs.items()},
        movable=tuple(name for name in movable if re.fullmatch(r"node\d+_result\d+", name)),
    )


def _only_shapes_a_port(node: ir.Node) -> bool:
    """Return True for a Reshape at an end, where the runtime repacks every tensor anyway."""
    if node.op_type != "Reshape":
        return False
    source, result = node.inputs[0], node.outputs[0]
    while source and (writer := source.producer()) and writer.op_type == "exDataConvert":
        source = writer.inputs[0]
    ends = [result, *(n.outputs[0] for n in result.consumers() if n.op_type == "exDataConvert")]
    return bool(source and source.is_graph_input()) or any(end.is_graph_output() for end in ends)


def _nodes_in(text: str, nodes: Mapping[str, str]) -> list[str]:
    return [nodes[alias] for alias in re.findall(r"node\d+", text) if alias in nodes]
