"""Drives the SNPE tools: convert, quantize, and prepare for HTP."""

from pathlib import Path

from npucore.sdk import BackendError, Compiled, Quantized
from npucore_qualcomm.formats.tensor_binding import Deployed
from npucore_qualcomm.precompiled import Adopting
from npucore_qualcomm.sdk.build import SdkBuild
from npucore_qualcomm.sdk.installation import Sdk
from npucore_qualcomm.sdk.quantizer_flags import quantizer_flags
from npucore_qualcomm.sdk.workdir import SOURCE
from npucore_qualcomm.target.options import QualcommRow, runtime_of, soc_of, vtcm_mb_of

CONVERTER = "snpe-onnx-to-dlc"
_PREPARER = "snpe-dlc-graph-prepare"
_DLC = "model.dlc"


def needs_snpe_1(row: QualcommRow) -> bool:
    return soc_of(row).soc_model == 0


class SdkCompiler(Adopting):
    def __init__(self, row: QualcommRow, sdk: Sdk | None) -> None:
        super().__init__(row)
        self._sdk = sdk
        self._is_snpe_1 = sdk.is_snpe_1 if sdk else needs_snpe_1(row)

    def compile(self, quantized: Quantized, folder: Path) -> Compiled:
        build = SdkBuild(self.row, self._sdk, quantized, folder)
        steps = [(self._convert, "float.dlc")]
        steps += [(self._quantize, "quantized.dlc")] * self.row.recipe.has_integers
        steps += [(self._prepare, _DLC)] * (runtime_of(self.row) == "htp")
        source = SOURCE
        for position, (step, result) in enumerate(steps, 1):
            step(build, source, source := _DLC if position == len(steps) else result)
        return build.finish(Deployed(kind="dlc", file=_DLC, toolchain="sdk"))

    def _convert(self, build: SdkBuild, source: str, result: str) -> None:
        bench = build.bench
        keep_layout = [] if self._is_snpe_1 else build.keep_layout(CONVERTER)
        flags = [
            *(bench.need(CONVERTER, "--input_network", "--model_path"), source),
            *(bench.need(CONVERTER, "--output_path", "--dlc_path"), result),
            *keep_layout,
        ]
        if build.overrides:
            if not bench.flag(CONVERTER, "--quantization_overrides"):
                raise BackendError(
                    f"this {CONVERTER} cannot take our encodings. Set quantizer: vendor."
                )
            flags += build.overrides
        if packages := self.row.options.op_packages:
            flags += ["--udo_config_paths", *(bench.bring(package.config) for package in packages)]
        bench.run(CONVERTER, *flags, makes=result)
        build.bind_dlc(result, swaps=not keep_layout)

    def _quantize(self, build: SdkBuild, source: str, result: str) -> None:
        bench, runtime = build.bench, runtime_of(self.row)
        tool = "snpe-dlc-quantize" if self._is_snpe_1 or runtime == "aip" else "snpe-dlc-quant"
        flags = quantizer_flags(
            bench, tool, self.row.recipe, build.inputs, per_channel=runtime == "htp"
        )
        if build.overrides:  # Without it, the quantizer ignores them and says nothing.
            flags.append(bench.need(tool, "--override_params"))
        if runtime == "aip":
            flags.append(bench.need(tool, "--enable_hta"))
        bench.run(
            tool,
            "--input_dlc",
            source,
            "--output_dlc",
            result,
            *flags,
            *self._udos(build),
            makes=result,
        )

    def _prepare(self, build: SdkBuild, source: str, result: str) -> None:
        bench = build.bench
        flags = ["--htp_socs", self.row.target, *self._udos(build)]
        wishes = {
            "--vtcm_override": vtcm_mb_of(self.row),
            "--optimization_level": self.row.options.optimization_level,
            # The cache is used only by a run that asks for the same outputs.
            "--set_output_tensors": ",".join(binding.vendor.name for binding in build.outputs),
        }
        for flag, value in wishes.items():
            if bench.flag(_PREPARER, flag):
                flags += [flag, value]
            else:
                bench.warnings.append(f"This {_PREPARER} has no {flag}, so its default holds.")
        bench.run(_PREPARER, "--input_dlc", source, "--output_dlc", result, *flags, makes=result)

    def _udos(self, build: SdkBuild) -> list[object]:
        packages = self.row.options.op_packages
        libraries = [build.bench.bring(p.host_library) for p in packages if p.host_library]
        return ["--udo_package_path", ",".join(libraries)] if libraries else []
