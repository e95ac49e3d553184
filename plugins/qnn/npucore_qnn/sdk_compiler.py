"""This module builds with the SDK: through a DLC, or through a model library in older SDKs."""

import json
import shutil
from collections import defaultdict
from pathlib import Path

import npucore_qualcomm as qualcomm
from npucore.sdk import Compiled, Quantized
from npucore_qualcomm import HOST, QualcommRow, Sdk, SdkBuild, VendorTensor, host_library

QAIRT, CLASSIC = "qairt-converter", "qnn-onnx-converter"
_DLC = "model.dlc"
_INPUT, _OUTPUT = 0, 1


class SdkCompiler(qualcomm.QualcommCompiler):
    """This Compiler runs the QNN SDK's tools, or writes a script that does."""

    def __init__(self, row: QualcommRow, sdk: Sdk | None, converter: str) -> None:
        super().__init__(row)
        self._sdk = sdk
        self._converter = converter
        self._is_htp = qualcomm.runtime_of(row) == "htp"

    def compile(self, quantized: Quantized, folder: Path) -> Compiled:
        build = SdkBuild(self.row, self._sdk, quantized, folder)
        if self._converter == QAIRT:
            self._make_dlc(build)
            if not self._is_htp:
                return build.finish("dlc", _DLC)
            build.inputs = [binding.with_qnn_name() for binding in build.inputs]
            build.outputs = [binding.with_qnn_name() for binding in build.outputs]
            loader = host_library("QnnModelDlc")
            return self._make_context(build, "--model", loader, "--dlc_path", _DLC)
        library, *others = self._make_libraries(build)
        if not self._is_htp:
            return build.finish("library", library, *others)
        return self._make_context(build, "--model", library)

    def _make_dlc(self, build: SdkBuild) -> None:
        workdir = build.workdir
        converted = "float.dlc" if self.row.recipe.has_integers else _DLC
        # The graph takes its name from this file, so that a script can know it.
        build.graph = Path(converted).stem
        flags = self._converter_flags(build)
        workdir.run(QAIRT, *flags, "--output_path", converted, makes=converted)
        build.bind_dlc(converted, swaps=False)
        if self.row.recipe.has_integers:
            tool = "qairt-quantizer"
            flags = self._quantizer_flags(build, tool)
            workdir.run(tool, "--input_dlc", converted, "--output_dlc", _DLC, *flags, makes=_DLC)

    def _make_libraries(self, build: SdkBuild) -> list[str]:
        workdir = build.workdir
        keep_layout = build.keep_layout(CLASSIC)
        flags = [*self._converter_flags(build), *keep_layout, "--output_path", "model.cpp"]
        has_integers = self.row.recipe.has_integers
        # Calibration files must be in the converted layout, which only a conversion tells.
        if self._sdk is not None or not has_integers:
            workdir.run(CLASSIC, *flags, makes="model.cpp")
        described = _read_net(workdir.folder / "model_net.json") if self._sdk else None
        build.bind(described, swaps=not keep_layout)
        if has_integers:
            workdir.run(CLASSIC, *flags, *self._quantizer_flags(build, CLASSIC), makes="model.cpp")
        libraries = {HOST: f"{HOST}/{host_library('model')}"}
        if not self._is_htp and (self._sdk is None or shutil.which("ndk-build")):
            libraries["aarch64-android"] = qualcomm.ANDROID_MODEL
        has_weights = self._sdk is None or (workdir.folder / "model.bin").exists()
        weights = ["-b", "model.bin"] if has_weights else []
        workdir.run(
            "qnn-model-lib-generator",
            *("-c", "model.cpp", *weights, "-l", "model", "-o", ".", "-t", *libraries),
            makes=libraries[HOST],
        )
        return list(libraries.values())

    def _make_context(self, build: SdkBuild, *model: str) -> Compiled:
        workdir = build.workdir
        version = self._sdk.version if self._sdk else ""
        config = qualcomm.write_htp_config(self.row, build.graph, version, workdir.folder)
        workdir.run(
            "qnn-context-binary-generator",
            *(*model, "--backend", host_library("QnnHtp"), "--config_file", config),
            *("--output_dir", ".", "--binary_file", "context"),  # The tool adds the suffix.
            *self._host_packages(build, "--op_packages"),
            makes="context.bin",
        )
        return build.finish("context", "context.bin")

    def _converter_flags(self, build: SdkBuild) -> list[object]:
        workdir, packages = build.workdir, self.row.options.op_packages
        flags: list[object] = ["--input_network", qualcomm.SOURCE, *build.overrides]
        if qualcomm.runtime_of(self.row) == "gpu" and self.row.recipe.precision == "fp16":
            flags += [workdir.need(self._converter, "--float_bitwidth", "--float_bw"), 16]
        if packages:
            flags += ["--op_package_config", *(workdir.bring(p.config) for p in packages)]
        helpers = [workdir.bring(p.converter_library) for p in packages if p.converter_library]
        if helpers:
            flags += ["--converter_op_package_lib", ",".join(helpers)]
        return flags

    def _quantizer_flags(self, build: SdkBuild, tool: str) -> list[object]:
        flags = qualcomm.quantizer_flags(build, tool)
        return [*flags, *self._host_packages(build, "--op_package_lib")]

    def _host_packages(self, build: SdkBuild, flag: str) -> list[object]:
        packages = self.row.options.op_packages
        bring = build.workdir.bring
        named = [f"{bring(p.host_library)}:{p.interface}" for p in packages if p.host_library]
        return [flag, ",".join(named)] if named else []


def _read_net(path: Path) -> tuple[list[VendorTensor], list[VendorTensor]]:
    """Return the inputs and the outputs that the converter's model_net.json lists."""
    by_type = defaultdict(list)
    for name, facts in json.loads(path.read_bytes())["graph"]["tensors"].items():
        if facts["type"] in {_INPUT, _OUTPUT}:
            layout = facts.get("axis_format")
            is_moved = layout in {"NHWC", "NFC", "NDHWC"} and layout != facts.get("src_axis_format")
            tensor = VendorTensor(name=name, shape=facts["dims"], is_channels_last=is_moved)
            by_type[facts["type"]].append(tensor)
    return by_type[_INPUT], by_type[_OUTPUT]
