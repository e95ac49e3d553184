"""Define the `rknn` backend."""

from collections.abc import Callable, Mapping
from typing import Any

from npucore import sdk
from npucore_rknn.options import CHIPS, RknnOptions, RknnRow

_INSTALL = (
    "It is proprietary, and needs an old NumPy. Run `npucore env rknn` "
    "to give it an environment, or name yours in the row's python."
)
# The toolkit asks for torch 2.4 or older and for OpenCV's windows, and uses neither of them here.
# It does not ask for setuptools, whose pkg_resources it imports.
_ITS_NEEDS = """
    numpy<=1.26.4 onnx<=1.18.0 protobuf<=4.25.4 fast-histogram opencv-python-headless psutil
    ruamel.yaml scipy setuptools<81 torch==2.13.0 tqdm
"""


class RknnBackend(sdk.Backend[RknnOptions]):
    """Gives Rockchip's toolkit a model with npucore's encodings."""

    api_version = 1
    summary = "Rockchip's NPUs, through RKNN-Toolkit2"
    options = RknnOptions
    default_target = "rk3588"
    executes_on = ("device", "vendor_simulator", "emulator")
    compiles_drafts = True
    environment = (_ITS_NEEDS.split(), ("--no-deps", "rknn-toolkit2==2.5.0"))

    def targets(self, options: RknnOptions) -> Mapping[str, str]:
        return {name: str(chip) for name, chip in CHIPS.items()}

    def routes(self) -> list[sdk.Route]:
        return [sdk.Route(name="toolkit", executes_on=("vendor_simulator", "emulator"))]

    def validate(self, row: RknnRow) -> None:
        if row.options.cores == "all" and CHIPS[str(row.target)].cores == 1:
            raise sdk.InputError(f"options.cores: {row.target} has only one. Remove that key.")

    def rules(self, row: RknnRow) -> sdk.TargetRules:
        has_float16 = CHIPS[str(row.target)].has_float16
        floats = [sdk.Precision.FP16] if has_float16 else []
        return sdk.TargetRules(
            precisions=frozenset({sdk.Precision.W8A8, *floats}),
            schemes={8: sdk.Scheme(activations="signed")},
            float32_runs_as_float16=has_float16,
        )

    def cannot_fuse(self, row: RknnRow, fusion: sdk.Fusion) -> str | None:
        first, *_ = (*fusion.before, *fusion.after)
        return f"{first.name} stays on the host, as the toolkit chooses the types of a file's ends."

    def toolchain(self, row: RknnRow) -> Mapping[str, str]:
        return sdk.package_version("rknn", "rknn-toolkit2", _INSTALL)

    @sdk.hookimpl
    def npucore_target_passes(self) -> list[Callable[[Any], bool]]:
        from npucore_rknn.passes import pool_for_means  # ONNX is slow to import.

        return [pool_for_means]

    @sdk.hookimpl
    def npucore_converter(self, row: RknnRow) -> sdk.Converter:
        from npucore_rknn.compiler import RknnCompiler

        return RknnCompiler(row)

    @sdk.hookimpl
    def npucore_compiler(self, row: RknnRow) -> sdk.Compiler:
        from npucore_rknn.compiler import RknnCompiler

        return RknnCompiler(row)

    @sdk.hookimpl
    def npucore_runtime(self, row: RknnRow) -> sdk.Runtime:
        if row.execute_on == "emulator":
            return sdk.Emulator()
        try:
            self.toolchain(row)
        except sdk.UnavailableError as error:
            if row.execute_on or row.options.serial:
                raise
            return sdk.Emulator(f"Our emulator stood in, as {error}")
        from npucore_rknn.runtime import RknnRuntime

        return RknnRuntime(row)
