from pathlib import Path

from npucore.sdk import Compiler, Converter, Inspection, Runtime, UnavailableError, hookimpl
from npucore_qualcomm.backend import QualcommBackend
from npucore_qualcomm.formats.dlc import read_dlc
from npucore_qualcomm.runtime import QualcommRuntime
from npucore_qualcomm.sdk.dry_run import dry_run
from npucore_qualcomm.sdk.installation import Sdk
from npucore_qualcomm.target.options import QualcommRow, runtime_of, soc_of
from npucore_qualcomm.wheel.compiler import WheelCompiler
from npucore_qualcomm.wheel.node_check import ask_htp
from npucore_snpe.net_run import SnpeNetRun
from npucore_snpe.operators import ask_table
from npucore_snpe.sdk_compiler import CONVERTER, SdkCompiler, needs_snpe_1


class SnpeBackend(QualcommBackend):
    summary = "Qualcomm SNPE, as DLC files"
    runtimes = ("htp", "dsp", "aip", "gpu", "cpu")
    toolchains = ("auto", "wheel", "sdk", "script")

    def converters(self, row: QualcommRow) -> tuple[str, ...]:
        return (CONVERTER,)

    def beyond_the_wheel(self, row: QualcommRow) -> str | None:
        if needs_snpe_1(row):
            return f"{row.target}, which only SNPE 1 supports,"
        return "the AIP runtime" if runtime_of(row) == "aip" else None

    def sdk_of(self, row: QualcommRow) -> Sdk | None:
        sdk = super().sdk_of(row)
        if sdk is not None and needs_snpe_1(row) and not sdk.is_snpe_1:
            raise UnavailableError(
                f"{row.target} needs an SNPE 1 SDK, and this one is {sdk.version}."
            )
        if sdk is not None and sdk.is_snpe_1 and soc_of(row).has_htp:
            raise UnavailableError(
                f"{row.target} needs an SNPE 2 SDK, and this one is {sdk.version}."
            )
        return sdk

    @hookimpl
    def npucore_converter(self, row: QualcommRow) -> Converter:
        from npucore_qualcomm.converter import QualcommConverter  # ONNX is slow to import.

        if sdk := self.sdk_of(row):
            return QualcommConverter(row, ask_table, dry_run(sdk, CONVERTER))
        can_ask = self.uses_wheel(row) and runtime_of(row) == "htp"
        return QualcommConverter(row, ask_htp if can_ask else ask_table)

    @hookimpl
    def npucore_compiler(self, row: QualcommRow) -> Compiler:
        if self.uses_wheel(row):
            return WheelCompiler(row, as_dlc=True)
        return SdkCompiler(row, self.sdk_of(row))

    @hookimpl
    def npucore_runtime(self, row: QualcommRow) -> Runtime:
        return QualcommRuntime(row, SnpeNetRun)

    @hookimpl
    def npucore_inspect(self, path: Path) -> Inspection | None:
        if path.suffix.lower() != ".dlc":
            return None
        dlc = read_dlc(path)
        details = {
            "converter": dlc.converter,
            "quantized": "yes" if dlc.is_quantized else "no",
            "graph": dlc.graph,
            "caches": dlc.caches,
        }
        return Inspection(
            format=f"DLC, format {dlc.version} (SNPE {1 if dlc.version == 3 else 2})",
            inputs=tuple(tensor.spec for tensor in dlc.inputs),
            outputs=tuple(tensor.spec for tensor in dlc.outputs),
            encodings={t.name: t.encoding for t in (*dlc.inputs, *dlc.outputs) if t.encoding},
            operators=dlc.operators,
            details={key: value for key, value in details.items() if value},
        )
