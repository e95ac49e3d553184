"""Define the `ethosu` backend."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from npucore import sdk
from npucore_ethosu.options import TARGETS, EthosuOptions, EthosuRow
from npucore_ethosu.systems import read_system
from npucore_litert.rules import INTEGER_RULES, multiply_by_reciprocals

_INSTALL = "Run `pip install ethos-u-vela~=5.2.0 ai-edge-litert` (npucore's `arm` extra)."


class EthosuBackend(sdk.Backend[EthosuOptions]):
    """Writes an integer .tflite file, and compiles it with Vela."""

    api_version = 1
    summary = "Arm's Ethos-U NPUs for microcontrollers, through Vela"
    options = EthosuOptions
    default_target = "ethos-u55-256"
    executes_on = ("reference_kernels", "emulator")
    compiles_drafts = True
    is_bare_metal = True

    def targets(self, options: EthosuOptions) -> Mapping[str, str]:
        return {
            name: f"{one.title}, by default with {one.memory_mode}" for name, one in TARGETS.items()
        }

    def validate(self, row: EthosuRow) -> None:
        read_system(row)

    def rules(self, row: EthosuRow) -> sdk.TargetRules:
        return INTEGER_RULES

    def cannot_fuse(self, row: EthosuRow, fusion: sdk.Fusion) -> str | None:
        first, *_ = (*fusion.before, *fusion.after)
        return f"{first.name} computes in float, which no Ethos-U has."

    def toolchain(self, row: EthosuRow) -> Mapping[str, str]:
        versions = sdk.package_version("ethosu", "ethos-u-vela", _INSTALL) | _kernels_version()
        config = row.options.config
        return versions | ({"system file": sdk.file_digest(config)[:12]} if config else {})

    @sdk.hookimpl
    def npucore_target_passes(self) -> list[Callable[[Any], bool]]:
        return [multiply_by_reciprocals]

    @sdk.hookimpl
    def npucore_rewrites(self) -> Mapping[str, Sequence["sdk.Rewrite"]]:
        from npucore_ethosu.rewrites import REWRITES  # ONNX is slow to import.

        return REWRITES

    @sdk.hookimpl
    def npucore_converter(self, row: EthosuRow) -> sdk.Converter:
        from npucore_ethosu.stages import EthosuCompiler

        return EthosuCompiler(row)

    @sdk.hookimpl
    def npucore_compiler(self, row: EthosuRow) -> sdk.Compiler:
        _kernels_version()  # `export` comes here without having asked for the toolchain.
        from npucore_ethosu.stages import EthosuCompiler

        return EthosuCompiler(row)

    @sdk.hookimpl
    def npucore_runtime(self, row: EthosuRow) -> sdk.Runtime:
        if row.execute_on == "emulator":
            return sdk.Emulator()
        _kernels_version()
        from npucore_ethosu.stages import ReferenceKernels

        return ReferenceKernels()


def _kernels_version() -> dict[str, str]:
    return sdk.package_version("ai_edge_litert", "ai-edge-litert", _INSTALL)
