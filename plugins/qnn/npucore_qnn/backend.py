from collections.abc import Mapping
from pathlib import Path

from npucore.sdk import Compiler, Converter, Inspection, Runtime, hookimpl
from npucore_qnn.inspection import inspect_binary
from npucore_qnn.sdk_compiler import CLASSIC, QAIRT, SdkCompiler
from npucore_qualcomm.backend import QualcommBackend
from npucore_qualcomm.runtime import QualcommRuntime
from npucore_qualcomm.sdk.dry_run import dry_run
from npucore_qualcomm.sdk.qnn_net_run import QnnNetRun
from npucore_qualcomm.target.options import QualcommOptions, QualcommRow, runtime_of
from npucore_qualcomm.wheel.compiler import WheelCompiler
from npucore_qualcomm.wheel.node_check import ask_htp

_ONLY_CLASSIC = {"enhanced", "adjusted", "bc", "bias_correction"}


class QnnBackend(QualcommBackend):
    summary = "Qualcomm QNN, as context binaries for the Hexagon NPU (HTP)"
    runtimes = ("htp", "dsp", "gpu", "cpu")
    toolchains = ("auto", "wheel", "sdk", "qairt", "classic", "script", "appbuilder")

    def targets(self, options: QualcommOptions) -> Mapping[str, str]:
        return {name: str(soc) for name, soc in options.all_socs.items() if soc.soc_model}

    def converters(self, row: QualcommRow) -> tuple[str, ...]:
        if named := {"qairt": QAIRT, "classic": CLASSIC}.get(row.options.toolchain):
            return (named,)
        wishes = {row.recipe.method.lower(), *map(str.lower, row.recipe.algorithms)}
        needs_classic = row.recipe.quantizer == "vendor" and wishes & _ONLY_CLASSIC
        return (CLASSIC, QAIRT) if needs_classic else (QAIRT, CLASSIC)

    def beyond_the_wheel(self, row: QualcommRow) -> str | None:
        return None if runtime_of(row) == "htp" else f"QNN's {runtime_of(row).upper()} library"

    @hookimpl
    def npucore_converter(self, row: QualcommRow) -> Converter:
        from npucore_qualcomm.converter import QualcommConverter  # ONNX is slow to import.

        if sdk := self.sdk_of(row):
            return QualcommConverter(row, dry_run(sdk, self.converter_of(row, sdk)))
        return QualcommConverter(row, *[ask_htp] * self.uses_wheel(row))

    @hookimpl
    def npucore_compiler(self, row: QualcommRow) -> Compiler:
        if self.uses_wheel(row):
            return WheelCompiler(row, as_dlc=False)
        sdk = self.sdk_of(row)
        return SdkCompiler(row, sdk, self.converter_of(row, sdk))

    @hookimpl
    def npucore_runtime(self, row: QualcommRow) -> Runtime:
        return QualcommRuntime(row, QnnNetRun)

    @hookimpl
    def npucore_inspect(self, path: Path) -> Inspection | None:
        return inspect_binary(path)
