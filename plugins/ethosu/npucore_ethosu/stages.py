"""Define the stages of an `ethosu` row."""

import shutil
import tempfile
from importlib.metadata import version
from pathlib import Path

from npucore import sdk
from npucore_ethosu.c_sources import write_c_sources
from npucore_ethosu.options import TARGETS, EthosuRow, sections_of
from npucore_ethosu.vela import OUTPUT, SOURCE, Compilation, InvalidNodeError, compile_with_vela
from npucore_litert.interpreter import LiteRtSession, details_of, missing_kernels, ports_of
from npucore_litert.writer import SIGNATURE, Subgraph, lower

_NOT_RUN = "Nothing here runs Vela's output, so LiteRT's reference kernels ran its input."


class EthosuCompiler:
    """The Converter and the Compiler. Both ask Vela."""

    def __init__(self, row: EthosuRow) -> None:
        self._row = row

    def convert(self, model: sdk.Model, folder: Path) -> sdk.Model:
        return model

    def check(self, quantized: sdk.Quantized) -> sdk.Review:
        subgraph, on_cpu = lower(quantized), {}
        unwritten = self._unwritten(subgraph)
        try:
            if subgraph.operators:
                on_cpu = compile_with_vela(self._row, subgraph, Path(tempfile.mkdtemp())).on_cpu
        except InvalidNodeError as error:
            unwritten |= error.refusal
        except sdk.CrashError:
            if not unwritten:  # Otherwise it has failed on those nodes, or on the gaps they left.
                raise
        source = f"Vela {version('ethos-u-vela')}"
        return sdk.Review.of(
            quantized, source, on_cpu | unwritten, on_cpu.keys() - unwritten.keys()
        )

    def compile(self, quantized: sdk.Quantized, folder: Path) -> sdk.Compiled:
        row, subgraph, scratch = self._row, lower(quantized), Path(tempfile.mkdtemp())
        for node, reason in self._unwritten(subgraph).items():
            raise sdk.BackendError(f'"{node}" was given more bits, but {reason}')
        made = compile_with_vela(row, subgraph, scratch)
        for name in (SOURCE, OUTPUT):
            shutil.move(scratch / name, folder / name)
        return sdk.Compiled(
            files=(OUTPUT,),
            processor="npu",
            placement=sdk.Placement.leaving(
                made.on_cpu, quantized.source, is_allowed=row.allow_cpu_fallback
            ),
            details=details_of(subgraph, SIGNATURE) | {"memory": made.memory},
            costs=made.costs,
            layer_costs=made.layer_costs,
            estimate=self._latency(made),
        )

    def export(self, bundle: sdk.Bundle, folder: Path) -> sdk.Exported:
        inputs, outputs = ports_of(bundle.manifest.compiled.details)
        model = shutil.copyfile(bundle.path / OUTPUT, folder / OUTPUT)
        return sdk.Exported(
            file=OUTPUT,
            runs_with="LiteRT for Microcontrollers, with Arm's driver,",
            inputs=inputs,
            outputs=outputs,
            quantized_io=True,
            usage=write_c_sources(bundle, model, {"INPUT": inputs, "OUTPUT": outputs}),
        )

    def _unwritten(self, subgraph: Subgraph) -> dict[str, str]:
        """Return the reason for each node that Vela cannot even leave to the CPU."""
        family = TARGETS[str(self._row.target)]
        with_booleans = {
            operator.node: f"The {family.title} has no booleans."
            for operator in (() if family.has_booleans else subgraph.operators)
            if any(tensor.dtype == "bool" for tensor in (*operator.inputs, *operator.outputs))
        }
        return {**with_booleans, **missing_kernels(subgraph, "reference"), **subgraph.refused}

    def _latency(self, made: Compilation) -> sdk.Latency | None:
        system = " with ".join(sections_of(self._row).values())
        latency = sdk.Latency(
            source="vendor_estimate",
            p50_ms=made.milliseconds,
            estimated_for=self._row.target,
            is_partial=bool(made.on_cpu),
            warnings=(f"Vela's estimate is for {system}, at {made.megahertz:g} MHz.",),
        )
        return latency if made.milliseconds else None


class ReferenceKernels:
    """The Runtime. Arm holds its NPUs to the results of these kernels."""

    def open(self, bundle: sdk.Bundle) -> sdk.Session:
        litert = f"LiteRT {version('ai-edge-litert')}"
        execution = sdk.Execution(
            executed_on="reference_kernels",
            processor="npu",
            description=f"the reference kernels of {litert}, on Vela's input",
            warnings=(_NOT_RUN,),
        )
        details = bundle.manifest.compiled.details
        return LiteRtSession(bundle.path / SOURCE, details, execution, "reference", 1)
