"""A backend that breaks the contract in one chosen way, for the kit to catch."""

import shutil
import tempfile
from pathlib import Path

import numpy as np
import onnxruntime

from npucore import sdk


class Options(sdk.Settings):
    fault: str = "none"
    precision: str = "fp32"


class Session(sdk.FunctionSession):
    fault = "none"

    def run(self, samples):
        return super().run(samples)[:: -1 if self.fault == "reverses" else 1]

    def time(self, sample, runs):
        return [0.42] * runs if self.fault == "invents_latency" else super().time(sample, runs)


class Stages:
    def __init__(self, fault):
        self.fault = fault
        self.unit = "npu" if fault in {"poses_as_npu", "falls_back"} else "cpu"

    def convert(self, model, folder):
        return model

    def check(self, quantized):
        nodes = quantized.source.nodes
        refused = [n for n in nodes if nodes[n] == "Det" or self.fault == "refuses_all"]
        return sdk.Review.of(quantized, "a table", dict.fromkeys(refused, "No."))

    def compile(self, quantized, folder):
        if self.fault == "promises_too_much" and "Sinh" in quantized.source.nodes.values():
            raise sdk.BackendError("no kernel for Sinh")
        if self.fault == "imports_blindly":
            import jsonschema  # noqa: F401
        details = {}
        if self.fault == "leaves_files_behind":
            details["path"] = shutil.copy(quantized.model.path, tempfile.mkdtemp())
        placement = sdk.Placement.all_on(self.unit, quantized.source)
        if self.fault == "falls_back":
            placement = sdk.Placement(accelerator_nodes=1, cpu_nodes=1)
        return sdk.Compiled(files=(), processor=self.unit, placement=placement, details=details)

    def open(self, bundle):
        path = bundle.manifest.compiled.details.get("path", bundle.path / "model.onnx")
        inner, buffers = onnxruntime.InferenceSession(Path(path)), {}
        names = [spec.name for spec in bundle.manifest.outputs]

        def infer(sample):
            outputs = dict(zip(names, inner.run(None, sample), strict=True))
            for name, array in outputs.items():
                outputs[name] = self.spoiled(array, buffers.setdefault(name, array.copy()), bundle)
            for array in sample.values() if self.fault == "scribbles" else ():
                array[...] = 0
            order = sorted(names) if self.fault == "sorts_names" else names
            return dict(zip(order, outputs.values(), strict=True))

        where = "device" if self.fault == "poses_as_npu" else "host"
        session = Session(
            infer, sdk.Execution(executed_on=where, processor=self.unit, description="")
        )
        session.fault = self.fault
        return session

    def spoiled(self, array, buffer, bundle):
        if self.fault == "reuses_buffer":
            buffer[...] = array
            return buffer
        if self.fault == "channels_last" and array.shape == (1, 3, 3, 3):
            return array.transpose(0, 2, 3, 1)
        if self.fault == "constant":
            return np.full_like(array, array.flat[0] if array.size else 0)
        if self.fault == "widens":
            return array.astype(np.float32)
        is_wrong = (
            self.fault == "bad_sigmoid" and b"Sigmoid" in (bundle.path / "model.onnx").read_bytes()
        )
        return array * 1.1 if is_wrong else array


class Nonconforming(sdk.Backend):
    api_version = 1
    options = Options
    executes_on = ("host", "device")

    def validate(self, row):
        if row.execute_on == ("host" if row.options.fault == "poses_as_npu" else "device"):
            raise sdk.InputError("execute_on does not fit.")

    def rules(self, row):
        return sdk.TargetRules(precisions=frozenset({row.options.precision}))

    def toolchain(self, row):
        if row.options.fault == "absent":
            raise sdk.UnavailableError("the Acme SDK is not installed. Get it from Acme.")
        return {}

    @sdk.hookimpl
    def npucore_converter(self, row):
        return Stages(row.options.fault)

    @sdk.hookimpl
    def npucore_compiler(self, row):
        return Stages(row.options.fault)

    @sdk.hookimpl
    def npucore_runtime(self, row):
        return Stages(row.options.fault)
