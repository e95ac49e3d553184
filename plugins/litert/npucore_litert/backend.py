"""Define the `litert` backend."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypeAlias

from npucore import sdk
from npucore_litert.options import LiteRtOptions
from npucore_litert.rules import FLOAT_ONLY, INTEGER_RULES, multiply_by_reciprocals

if TYPE_CHECKING:
    from npucore_litert.stages import LiteRtStages

_Row: TypeAlias = sdk.Row[LiteRtOptions]
_INSTALL = "Run `pip install ai-edge-litert` (npucore's `litert` extra)."
_FLOATS = {sdk.Precision.FP16, sdk.Precision.FP32}


class LiteRtBackend(sdk.Backend[LiteRtOptions]):
    """Writes a .tflite file, and runs it in LiteRT on this machine's CPU."""

    api_version = 1
    summary = "LiteRT, once TensorFlow Lite, on this machine"
    options = LiteRtOptions

    def rules(self, row: _Row) -> sdk.TargetRules:
        return replace(
            INTEGER_RULES,
            precisions=INTEGER_RULES.precisions | _FLOATS,
            float_ops=INTEGER_RULES.float_ops | FLOAT_ONLY | {"Pow"},
            wants_samples=row.options.micro,
        )

    def toolchain(self, row: _Row) -> Mapping[str, str]:
        versions = sdk.package_version("ai_edge_litert", "ai-edge-litert", _INSTALL)
        with suppress(sdk.UnavailableError):  # It exists only for x86 Linux.
            versions |= sdk.package_version("tflite_micro", "tflite-micro", _INSTALL)
        return versions

    @sdk.hookimpl
    def npucore_target_passes(self) -> list[Callable[[Any], bool]]:
        return [multiply_by_reciprocals]

    @sdk.hookimpl
    def npucore_converter(self, row: _Row) -> sdk.Converter:
        return self._stages(row)

    @sdk.hookimpl
    def npucore_compiler(self, row: _Row) -> sdk.Compiler:
        return self._stages(row)

    @sdk.hookimpl
    def npucore_runtime(self, row: _Row) -> sdk.Runtime:
        return self._stages(row)

    def _stages(self, row: _Row) -> "LiteRtStages":
        self.toolchain(row)  # A bundle may have moved to a machine without LiteRT.
        from npucore_litert.stages import LiteRtStages

        return LiteRtStages(row.options)
