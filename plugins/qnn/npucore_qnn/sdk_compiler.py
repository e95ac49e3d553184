"""Drives the SDK: `qairt-converter` and a DLC, or `qnn-onnx-converter` and a model library."""

import json
import shutil
from pathlib import Path

from npucore.sdk import Compiled, Quantized
from npucore_qualcomm.formats.tensor_binding import Deployed, VendorTensor
from npucore_qualcomm.precompiled import Adopting
from npucore_qualcomm.sdk.build import SdkBuild
from npucore_qualcomm.sdk.htp_config import write_htp_config
from npucore_qualcomm.sdk.installation import HOST, Sdk, host_library
from npucore_qualcomm.sdk.qnn_net_run import ANDROID_MODEL, HTP_EXTENSIONS
from npucore_qualcomm.sdk.quantizer_flags import quantizer_flags
from npucore_qualcomm.sdk.workdir import SOURCE
from npucore_qualcomm.target.options import QualcommRow, runtime_of

QAIRT, CLASSIC = "qairt-converter", "qnn-onnx-converter"
_DLC = "model.dlc"
_INPUT, _OUTPUT = 0, 1


class SdkCompiler(Adopting):
    def __init__(self, row: QualcommRow, sdk: Sdk | None, converter: str) -> None:
        super().__init__(row)
        self._sdk = sdk
        self._converter = converter
        self._is_htp = runtime_of(row) == "htp"

    def compile(self, quantized: Quantized, folder: Path) -> Compiled:
        build = SdkBuild(self.row, self._sdk, quantized, folder)
        if self._converter == QAIRT:
            self._make_dlc(build)
            if not self._is_htp:
                return build.finish(Deployed(kind="dlc", file=_DLC, toolchain="sdk"))
            build.inputs = [binding.as_composed() for binding in build.inputs]
            build.outputs = [binding.as_composed() for binding in build.outputs]
            return self._make_context(
                build, "--model", host_library("QnnModelDlc"), "--dlc_path", _DLC
            )
        library, *others = self._make_libraries(build)
        if not self._is_htp:
            return build.finish(Deployed(kind="library", file=library, toolchain="sdk"), *others)
        return self._make_context(build, "--model", library)

    def _make_dlc(self, build: SdkBuild) -> None:
        bench, tool = build.bench, "qairt-quantizer"
        converted = "float.dlc" if self.row.recipe.has_integers else _DLC
        # The graph takes its name from this file, so that a script can know it.
        build.graph = Path(converted).stem
        bench.run(QAIRT, *self._converter_flags(build), "--output_path", converted, makes=converted)
        build.bind_dlc(converted, swaps=False)
        if self.row.recipe.has_integers:
            flags = self._quantizer_flags(build, tool)
            bench.run(tool, "--input_dlc", converted, "--output_dlc", _DLC, *flags, makes=_DLC)

    def _make_libraries(self, build: SdkBuild) -> list[str]:
        bench, keep_layout = build.bench, build.keep_layout(CLASSIC)
        flags = [*self._converter_flags(build), *keep_layout, "--output_path", "model.cpp"]
        has_integers, described = self.row.recipe.has_integers, None
        # Calibration files must be in the converted layout, which only a conversion tells.
        if self._sdk is not None or not has_integers:
            bench.run(CLASSIC, *flags, makes="model.cpp")
        if self._sdk is not None:
            described = _read_net(bench.folder / "model_net.json")
        build.bind(described, swaps=not keep_layout)
        if has_integers:
            bench.run(CLASSIC, *flags, *self._quantizer_flags(build, CLASSIC), makes="model.cpp")
        libraries = {HOST: f"{HOST}/{host_library('model')}"}
        if not self._is_htp and (self._sdk is None or shutil.which("ndk-build")):
            libraries["aarch64-android"] = ANDROID_MODEL
        has_weights = self._sdk is None or (bench.folder / "model.bin").exists()
        weights = ["-b", "model.bin"] if has_weights else []
        bench.run(
            "qnn-model-lib-generator",
            *("-c", "model.cpp", *weights, "-l", "model", "-o", ".", "-t", *libraries),
            makes=libraries[HOST],
        )
        return list(libraries.values())

    def _make_context(self, build: SdkBuild, *model: str) -> Compiled:
        bench = build.bench
        version = self._sdk.version if self._sdk else ""
        config = write_htp_config(
            self.row, build.graph, version, host_library(HTP_EXTENSIONS), bench.folder
        )
        bench.run(
            "qnn-context-binary-generator",
            *(*model, "--backend", host_library("QnnHtp"), "--config_file", config),
            *("--output_dir", ".", "--binary_file", "context"),  # The tool adds the suffix.
            *self._host_packages(build, "--op_packages"),
            makes="context.bin",
        )
        return build.finish(Deployed(kind="context", file="context.bin", toolchain="sdk"))

    def _converter_flags(self, build: SdkBuild) -> list[object]:
        bench, packages = build.bench, self.row.options.op_packages
        flags: list[object] = ["--input_network", SOURCE, *build.overrides]
        if runtime_of(self.row) == "gpu" and self.row.recipe.precision == "fp16":
            flags += [bench.need(self._converter, "--float_bitwidth", "--float_bw"), 16]
        if packages:
            flags += ["--op_package_config", *(bench.bring(package.config) for package in packages)]
        if helpers := [bench.bring(p.converter_library) for p in packages if p.converter_library]:
            flags += ["--converter_op_package_lib", ",".join(helpers)]
        return flags

    def _quantizer_flags(self, build: SdkBuild, tool: str) -> list[object]:
        flags = quantizer_flags(
            build.bench, tool, self.row.recipe, build.inputs, per_channel=self._is_htp
        )
        return [*flags, *self._host_packages(build, "--op_package_lib")]

    def _host_packages(self, build: SdkBuild, flag: str) -> list[object]:
        packages = self.row.options.op_packages
        named = [
            f"{build.bench.bring(p.host_library)}:{p.interface}" for p in packages if p.host_library
        ]
        return [flag, ",".join(named)] if named else []


def _read_net(path: Path) -> tuple[list[VendorTensor], list[VendorTensor]]:
    tensors = json.loads(path.read_bytes())["graph"]["tensors"]

    def of_kind(kind: int) -> list[VendorTensor]:
        return [
            VendorTensor(
                name=name,
                shape=facts["dims"],
                is_channels_last=facts.get("axis_format") in {"NHWC", "NFC", "NDHWC"}
                and facts.get("src_axis_format") != facts["axis_format"],
            )
            for name, facts in tensors.items()
            if facts["type"] == kind
        ]

    return of_kind(_INPUT), of_kind(_OUTPUT)
