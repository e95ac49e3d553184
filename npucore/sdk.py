"""Everything that a plugin may import from npucore, and nothing else."""

from importlib import import_module
from typing import TYPE_CHECKING

from npucore.contracts.artifacts import (
    Compiled,
    Execution,
    Latency,
    LayerTime,
    Model,
    Placement,
    Processor,
    Profile,
    Quantized,
    Review,
    Verdict,
)
from npucore.contracts.backend import Backend, Row
from npucore.contracts.bundle import Bundle
from npucore.contracts.errors import (
    BackendError,
    InputError,
    UnavailableError,
    listed,
    unknown_name,
)
from npucore.contracts.extension import Extension, Importer, Metric, SampleResult
from npucore.contracts.operators import Fusion, Geometry, Postprocess, Preprocess, Scene
from npucore.contracts.plan import Encoding, LayerMoments, Plan, RangeMethod, TensorStatistics
from npucore.contracts.recipe import Recipe, TargetRules
from npucore.contracts.results import Inspection
from npucore.contracts.sessions import FunctionSession, time_runs
from npucore.contracts.settings import ConfigPath, Settings
from npucore.contracts.stages import (
    Adopter,
    Calibration,
    Compiler,
    Converter,
    CostEstimator,
    Profiler,
    Quantizer,
    Runtime,
    Session,
)
from npucore.contracts.tensors import Array, Sample, TensorSpec
from npucore.discovery.hooks import hookimpl
from npucore.graph.sessions import OnnxSession, onnxruntime_version, session_options
from npucore.host.adb import AndroidDevice, NoDeviceError
from npucore.host.digests import file_digest
from npucore.host.files import read_text
from npucore.host.machine import cpu_name
from npucore.host.tensor_files import read_arrays
from npucore.host.tools import Tool, explain_failure
from npucore.host.worker import follow_log
from npucore.quant.emulator import Emulator
from npucore.vision.preprocess import YUV_MATRICES

if TYPE_CHECKING:
    from npucore.contracts.precision import Precision
    from npucore.graph.files import load_model, save_model
    from npucore.graph.old_opsets import lower_opset
    from npucore.graph.summary import count_macs
else:
    from npucore.contracts.released_precision import PRECISION_ALIAS as Precision  # noqa: N811

    def __getattr__(name: str) -> object:
        """ONNX takes seconds to import, so it loads only for the modules that ask for it."""
        modules = {"count_macs": "summary", "lower_opset": "old_opsets"}
        modules |= {"load_model": "files", "save_model": "files"}
        if name not in modules:
            raise AttributeError(f"module 'npucore.sdk' has no attribute {name!r}")
        return getattr(import_module(f"npucore.graph.{modules[name]}"), name)


__all__ = [
    "YUV_MATRICES",
    "Adopter",
    "AndroidDevice",
    "Array",
    "Backend",
    "BackendError",
    "Bundle",
    "Calibration",
    "Compiled",
    "Compiler",
    "ConfigPath",
    "Converter",
    "CostEstimator",
    "Emulator",
    "Encoding",
    "Execution",
    "Extension",
    "FunctionSession",
    "Fusion",
    "Geometry",
    "Importer",
    "InputError",
    "Inspection",
    "Latency",
    "LayerMoments",
    "LayerTime",
    "Metric",
    "Model",
    "NoDeviceError",
    "OnnxSession",
    "Placement",
    "Plan",
    "Postprocess",
    "Precision",
    "Preprocess",
    "Processor",
    "Profile",
    "Profiler",
    "Quantized",
    "Quantizer",
    "RangeMethod",
    "Recipe",
    "Review",
    "Row",
    "Runtime",
    "Sample",
    "SampleResult",
    "Scene",
    "Session",
    "Settings",
    "TargetRules",
    "TensorSpec",
    "TensorStatistics",
    "Tool",
    "UnavailableError",
    "Verdict",
    "count_macs",
    "cpu_name",
    "explain_failure",
    "file_digest",
    "follow_log",
    "hookimpl",
    "listed",
    "load_model",
    "lower_opset",
    "onnxruntime_version",
    "read_arrays",
    "read_text",
    "save_model",
    "session_options",
    "time_runs",
    "unknown_name",
]
