"""npucore deploys one ONNX model to several NPU stacks, and compares accuracy and latency.

The names below, `npucore.sdk` and `npucore.testing` are the whole public API. Each name loads on
first use, so that the command line starts quickly.
"""

import os
from typing import TYPE_CHECKING

from npucore.contracts.lazy import LazyExports

# This must be set before anything loads onnxruntime. Workers inherit it.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

if TYPE_CHECKING:
    from npucore import sdk as sdk
    from npucore import testing as testing
    from npucore.applications.open import Models as Models
    from npucore.applications.open import open_models as open_models
    from npucore.commands.backends import backends as backends
    from npucore.commands.bench import bench as bench
    from npucore.commands.build import build as build
    from npucore.commands.cache import cache as cache
    from npucore.commands.check import check as check
    from npucore.commands.compare import compare as compare
    from npucore.commands.compare_models import compare_models as compare_models
    from npucore.commands.demo import demo as demo
    from npucore.commands.diagnose import diagnose as diagnose
    from npucore.commands.env import env as env
    from npucore.commands.estimate import estimate as estimate
    from npucore.commands.export import export as export
    from npucore.commands.generate import generate as generate
    from npucore.commands.import_model import import_model as import_model
    from npucore.commands.init import init as init
    from npucore.commands.inspect import inspect as inspect
    from npucore.commands.plugin_new import plugin_new as plugin_new
    from npucore.commands.record import record as record
    from npucore.commands.run import run as run
    from npucore.commands.schema import schema as schema
    from npucore.commands.selftest import selftest as selftest
    from npucore.commands.tune import tune as tune
    from npucore.contracts.artifacts import Execution as Execution
    from npucore.contracts.artifacts import Latency as Latency
    from npucore.contracts.artifacts import LayerTime as LayerTime
    from npucore.contracts.artifacts import Placement as Placement
    from npucore.contracts.artifacts import Repair as Repair
    from npucore.contracts.artifacts import Rewritten as Rewritten
    from npucore.contracts.artifacts import Verdict as Verdict
    from npucore.contracts.assessment import Assessment as Assessment
    from npucore.contracts.assessment import Drop as Drop
    from npucore.contracts.assessment import Fitness as Fitness
    from npucore.contracts.assessment import GateResult as GateResult
    from npucore.contracts.assessment import OutputFidelity as OutputFidelity
    from npucore.contracts.assessment import SimulatorScores as SimulatorScores
    from npucore.contracts.assessment import Slice as Slice
    from npucore.contracts.errors import BackendError as BackendError
    from npucore.contracts.errors import InputError as InputError
    from npucore.contracts.errors import NpucoreError as NpucoreError
    from npucore.contracts.errors import UnavailableError as UnavailableError
    from npucore.contracts.errors import UnfitError as UnfitError
    from npucore.contracts.inspection import Inspection as Inspection
    from npucore.contracts.tensors import TensorSpec as TensorSpec
    from npucore.results.applications import EndToEnd as EndToEnd
    from npucore.results.applications import ModelsReport as ModelsReport
    from npucore.results.cache import CacheStatus as CacheStatus
    from npucore.results.comparison import Baseline as Baseline
    from npucore.results.comparison import Change as Change
    from npucore.results.comparison import ComparedRow as ComparedRow
    from npucore.results.comparison import Disagreement as Disagreement
    from npucore.results.comparison import Example as Example
    from npucore.results.comparison import Reference as Reference
    from npucore.results.comparison import Report as Report
    from npucore.results.comparison import SharedScores as SharedScores
    from npucore.results.comparison import StepReport as StepReport
    from npucore.results.comparison import Unfused as Unfused
    from npucore.results.comparison import VariantResult as VariantResult
    from npucore.results.diagnosis import Alarm as Alarm
    from npucore.results.diagnosis import Culprit as Culprit
    from npucore.results.diagnosis import DepthPoint as DepthPoint
    from npucore.results.diagnosis import DiagnosedRow as DiagnosedRow
    from npucore.results.diagnosis import Diagnosis as Diagnosis
    from npucore.results.diagnosis import Divergence as Divergence
    from npucore.results.diagnosis import Histogram as Histogram
    from npucore.results.diagnosis import Loss as Loss
    from npucore.results.diagnosis import StageResult as StageResult
    from npucore.results.estimates import EstimatedRow as EstimatedRow
    from npucore.results.estimates import Estimates as Estimates
    from npucore.results.estimates import LayerCost as LayerCost
    from npucore.results.files import Environment as Environment
    from npucore.results.files import ExportResult as ExportResult
    from npucore.results.files import ImportResult as ImportResult
    from npucore.results.files import InitResult as InitResult
    from npucore.results.generation import Generation as Generation
    from npucore.results.generation import TokenSpeed as TokenSpeed
    from npucore.results.plugins import BackendList as BackendList
    from npucore.results.plugins import BackendStatus as BackendStatus
    from npucore.results.plugins import CheckOutcome as CheckOutcome
    from npucore.results.plugins import Conformance as Conformance
    from npucore.results.plugins import NewPlugin as NewPlugin
    from npucore.results.rows import AutoChoice as AutoChoice
    from npucore.results.rows import BuildResult as BuildResult
    from npucore.results.rows import BuiltRow as BuiltRow
    from npucore.results.rows import CheckedRow as CheckedRow
    from npucore.results.rows import CheckResult as CheckResult
    from npucore.results.rows import Outcome as Outcome
    from npucore.results.running import Benchmark as Benchmark
    from npucore.results.running import RunResult as RunResult
    from npucore.results.selftest import RouteCheck as RouteCheck
    from npucore.results.selftest import SelfTest as SelfTest
    from npucore.results.tuning import Trial as Trial
    from npucore.results.tuning import TunedRow as TunedRow
    from npucore.results.tuning import Tuning as Tuning
    from npucore.runtime.language_model import LanguageModel as LanguageModel
    from npucore.runtime.loaded_bundle import LoadedBundle as LoadedBundle
    from npucore.runtime.open import open_bundle as open_bundle
    from npucore.testing.kit import plugin_test as plugin_test
else:
    _exports = LazyExports(__name__)
    __dir__ = _exports.names
    # `from npucore import *` leaves the two submodules out.
    __all__ = [name for name in _exports.names() if name not in {"sdk", "testing"}]

    def __getattr__(name: str) -> object:
        if name == "__version__":
            from importlib.metadata import version

            return version("npucore")
        return _exports.load(name)
