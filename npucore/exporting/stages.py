"""Join files into a stage, with a conversion wherever a tensor changes its form."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import onnx_ir as ir

from npucore.contracts.artifacts import Processor
from npucore.contracts.shipping import Exported, Port, Provider, ShippedTensor
from npucore.contracts.tensors import TensorSpec
from npucore.exporting.conversions import conversion_model, is_same_form
from npucore.exporting.description import Stage, StagePart, Tie
from npucore.graph.files import describe, true_inputs, write_onnx
from npucore.graph.sessions import SESSION_CONFIG

# Beside an accelerator, threads that spin between runs would only drain the battery.
_BESIDE_THE_NETWORK = SESSION_CONFIG | {"session.intra_op.allow_spinning": "0"}


def shipped(spec: TensorSpec) -> ShippedTensor:
    """Return the tensor as an application sees it."""
    facts = spec.model_dump(include=set(ShippedTensor.model_fields))
    return ShippedTensor.model_validate(facts)


def _port_of(tensor: TensorSpec) -> Port:
    return Port(**dict(shipped(tensor)), name_in_file=tensor.name)


class StageWriter:
    """Collects parts, and writes the graphs for the CPU into `root / subfolder`."""

    def __init__(
        self,
        name: Literal["preprocess", "network", "postprocess"],
        inputs: Sequence[ShippedTensor],
        root: Path,
        subfolder: Path,
        state: Sequence[Tie] = (),
        from_runtime: Sequence[ShippedTensor] = (),
    ) -> None:
        """The parts may also read the state, and the tensors that come `from_runtime`."""
        self._name = name
        self._inputs = tuple(inputs)
        self._root = root
        self._subfolder = subfolder
        self._parts: list[StagePart] = []
        self._state = tuple(state)
        given = (*inputs, *from_runtime, *(tie.input for tie in state))
        self._forms = {tensor.name: _port_of(tensor) for tensor in given}
        """The form in which each tensor was last given or computed."""

    def add_graph(self, model: ir.Model, stem: str, results: Sequence[str]) -> None:
        """Write a graph for the CPU as the next part. `results` name its outputs in the stage."""
        inputs = [Port.of(describe(value)) for value in true_inputs(model)]
        outputs = [
            Port.of(describe(value)).model_copy(update={"name": name})
            for value, name in zip(model.graph.outputs, results, strict=True)
        ]
        self._add(self._on_cpu(model, stem, inputs, outputs))

    def add_file(
        self, file: Path, processor: Processor, exported: Exported, config: dict[str, str]
    ) -> None:
        """Add a file that is in its place already as the next part. `config` is its session's."""
        runs_with = exported.runs_with
        provider = runs_with if isinstance(runs_with, Provider) else None
        part = StagePart(
            file=file.relative_to(self._root).as_posix(),
            processor=processor,
            provider=provider,
            vendor_runtime=runs_with if isinstance(runs_with, str) else None,
            config=SESSION_CONFIG | config if provider else {},
            inputs=exported.inputs,
            outputs=exported.outputs,
        )
        self._add(part)

    def _add(self, part: StagePart) -> None:
        """Add the next part, behind a conversion of those inputs that it needs in another form."""
        # A converted copy gets a name of its own, so that later parts still read the original.
        suffix = f" for part {len(self._parts) + 1}"
        inputs = [
            port
            if self._has_form_of(port)
            else port.model_copy(update={"name": port.name + suffix})
            for port in part.inputs
        ]
        renamed = zip(part.inputs, inputs, strict=True)
        self._convert([(self._forms[old.name], new) for old, new in renamed if old is not new])
        self._parts.append(part.model_copy(update={"inputs": tuple(inputs)}))
        self._forms |= {port.name: port for port in part.outputs}

    def finish(self, outputs: Sequence[ShippedTensor]) -> Stage:
        """Return the stage that gives these outputs, and the next state."""
        sources = {tie.output.name: tie.output for tie in self._state}
        for tensors in (sources.values(), outputs):  # One tensor may be wanted in two forms.
            wanted = [port for port in map(_port_of, tensors) if not self._has_form_of(port)]
            self._convert([(self._forms[port.name], port) for port in wanted])
            self._forms |= {port.name: port for port in wanted}
        return Stage(
            name=self._name,
            inputs=self._inputs,
            outputs=tuple(outputs),
            parts=tuple(self._parts),
            state=self._state,
        )

    def _has_form_of(self, port: Port) -> bool:
        return is_same_form(self._forms[port.name], port)

    def _convert(self, pairs: Sequence[tuple[Port, Port]]) -> None:
        if not pairs:
            return
        olds = [old.model_copy(update={"name_in_file": f"from {old.name}"}) for old, _ in pairs]
        news = [new.model_copy(update={"name_in_file": f"to {new.name}"}) for _, new in pairs]
        model = conversion_model(list(zip(olds, news, strict=True)))
        stem = f"{self._name}-conversion-{len(self._parts)}"
        self._parts.append(self._on_cpu(model, stem, olds, news))

    def _on_cpu(
        self, model: ir.Model, stem: str, inputs: Sequence[Port], outputs: Sequence[Port]
    ) -> StagePart:
        file = self._subfolder / f"{stem}.onnx"
        (self._root / self._subfolder).mkdir(exist_ok=True)
        write_onnx(model, self._root / file)
        return StagePart(
            file=file.as_posix(),
            processor="cpu",
            provider=Provider(),
            config=_BESIDE_THE_NETWORK,
            inputs=tuple(inputs),
            outputs=tuple(outputs),
        )
