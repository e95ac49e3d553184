"""Backends that go wrong in a chosen way, written as an outsider would write them."""

import ctypes
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

from npucore import sdk


class Options(sdk.Settings):
    fault: str = "none"
    pid_file: sdk.ConfigPath | None = None


class Stages:
    def __init__(self, options):
        self.options = options

    def compile(self, quantized, folder):
        os.write(1, b"native chatter on stdout\n")
        fault = self.options.fault
        if fault == "crash":
            ctypes.string_at(0)
        if fault == "raise":
            raise RuntimeError("<b>the compiler gave up</b>")
        if fault == "hang":
            (folder / "half.bin").write_bytes(b"half")
            child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(300)"])
            self.options.pid_file.write_text(f"{os.getpid()} {child.pid}")
            time.sleep(300)
        if fault == "miscompute":
            # Kept apart from the simulation, which stays right.
            model = sdk.load_model(quantized.model)
            for node in model.graph:
                node.op_type = "Sigmoid" if node.op_type == "Tanh" else node.op_type
            sdk.save_model(model, folder / "compiled.onnx")
        taken = 0 if fault == "no_node" else len(quantized.source.nodes)
        placement = sdk.Placement(accelerator_nodes=taken, cpu_nodes=0)
        return sdk.Compiled(files=("model.onnx",), processor="npu", placement=placement)

    def open(self, bundle):
        if self.options.fault == "miscompute":
            manifest = bundle.manifest.model_copy(update={"simulation": "compiled.onnx"})
            bundle = sdk.Bundle(bundle.path, manifest)
        self.inner = sdk.Emulator().open(bundle)
        return self

    def describe(self):
        return self.inner.describe().model_copy(update={"batch_size": 3})

    def run(self, samples):
        spoil = {
            "transpose": np.transpose,
            "nan": lambda array: array * np.nan,
            "exit": lambda array: os._exit(7),
        }.get(self.options.fault, np.asarray)
        Path("litter.txt").write_text("vendor tools write into the working folder")
        return [{n: spoil(a) for n, a in outputs.items()} for outputs in self.inner.run(samples)]

    def time(self, sample, runs):
        raise AssertionError("an emulator must never be timed")

    def close(self):
        self.inner.close()


class Faulty(sdk.Backend):
    api_version = 1
    options = Options
    executes_on = ("device", "emulator")

    @sdk.hookimpl
    def npucore_compiler(self, row):
        return Stages(row.options)

    @sdk.hookimpl
    def npucore_runtime(self, row):
        return Stages(row.options)


class Missing(Faulty):
    def toolchain(self, row):
        raise sdk.UnavailableError("the Acme SDK is not installed. Get it from Acme.")


class Outdated(Faulty):
    api_version = 0


class Misspelt(Faulty):
    @sdk.hookimpl
    def npucore_compilr(self, row):
        return None


class Emulate:
    api_version = 1

    @sdk.hookimpl
    def npucore_runtime(self):
        return sdk.Emulator()


class Forgetful:
    """A converter that drops the first layer's bias."""

    api_version = 1

    @sdk.hookimpl
    def npucore_converter(self):
        return self

    def convert(self, model, folder):
        changed = sdk.load_model(model)
        changed.graph[0].resize_inputs(2)
        return sdk.save_model(changed, folder / "converted.onnx")

    def check(self, quantized):
        return sdk.Review(verdicts=())


class Dim(sdk.Preprocess):
    shorthand = "factor"
    factor: float

    def __call__(self, pixels):
        return pixels * self.factor


class DimByFile(sdk.Preprocess):
    file: sdk.ConfigPath

    def __call__(self, pixels):
        return pixels * float(self.file.read_text())


class Steps:
    api_version = 1

    @sdk.hookimpl
    def npucore_operators(self):
        return {"dim": Dim, "dim_by_file": DimByFile}


class MaxError:
    worst = 0.0

    def add(self, expected, actual):
        self.worst = max(self.worst, *(np.abs(expected[n] - actual[n]).max() for n in expected))

    def result(self):
        return self.worst


class TextImporter:
    def takes(self, path):
        return path.suffix == ".onnxtxt"

    def convert(self, path, shapes, onnx):
        import onnx_ir

        onnx_ir.save(onnx_ir.from_onnx_text(path.read_text()), onnx)
        return lambda sample: [np.tanh(sample["x"])]


class ToolOptions(sdk.Settings):
    replacement: str = "LeakyRelu"


class Tools(sdk.Extension):
    api_version = 1
    options = ToolOptions

    @sdk.hookimpl
    def npucore_passes(self):
        import onnx_ir

        def replace_relu(model):
            for node in model.graph:
                if node.op_type == "Relu":
                    node.op_type = self.settings.replacement
                    node.attributes.add(onnx_ir.AttrFloat32("alpha", 0.0))

        return [replace_relu]

    @sdk.hookimpl
    def npucore_metrics(self):
        return {"max_error": MaxError()}

    @sdk.hookimpl
    def npucore_importers(self):
        return {"ONNX text": TextImporter()}


class Misrounding:
    """Has HTP's arithmetic, but for a Gemm that is one step low."""

    api_version = 1

    @sdk.hookimpl
    def npucore_arithmetic(self):
        from npucore_qualcomm.arithmetic.operators import compute

        def one_step_low(tape, operation, operands):
            computed = compute(tape, operation, operands)
            if operation.op_type != "Gemm":
                return computed
            return sdk.Computed([tape("Relu", tape("Sub", computed.results[0], np.float32(1)))])

        return one_step_low
