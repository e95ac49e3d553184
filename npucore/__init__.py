"""Deploy one ONNX model to several NPU stacks, and compare accuracy and latency.

These names, `npucore.sdk` and `npucore.testing` are the whole public API. They load on first use,
so that the command line starts quickly.
"""

import importlib
import os
from typing import TYPE_CHECKING

# Ahead of anything that could load onnxruntime. Workers inherit it.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

if TYPE_CHECKING:
    from npucore.commands.backends import backends
    from npucore.commands.bench import bench
    from npucore.commands.build import build
    from npucore.commands.check import check
    from npucore.commands.compare import compare
    from npucore.commands.compare_models import compare_models
    from npucore.commands.demo import demo
    from npucore.commands.diagnose import diagnose
    from npucore.commands.import_model import import_model
    from npucore.commands.init import init
    from npucore.commands.inspect import inspect
    from npucore.commands.plugin_new import plugin_new
    from npucore.commands.record import record
    from npucore.commands.run import run
    from npucore.commands.schema import schema
    from npucore.commands.tune import tune
    from npucore.contracts.errors import BackendError, InputError, NpucoreError, UnavailableError
    from npucore.multimodel.open import Models, open_models
    from npucore.runtime.open import open_bundle
    from npucore.testing.kit import plugin_test

__all__ = [
    "BackendError",
    "InputError",
    "Models",
    "NpucoreError",
    "UnavailableError",
    "backends",
    "bench",
    "build",
    "check",
    "compare",
    "compare_models",
    "demo",
    "diagnose",
    "import_model",
    "init",
    "inspect",
    "open_bundle",
    "open_models",
    "plugin_new",
    "plugin_test",
    "record",
    "run",
    "schema",
    "tune",
]

_ELSEWHERE = {
    "Models": "multimodel.open",
    "open_bundle": "runtime.open",
    "open_models": "multimodel.open",
    "plugin_test": "testing.kit",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name == "__version__":
            return importlib.import_module("importlib.metadata").version("npucore")
        if name not in __all__:
            raise AttributeError(f"module 'npucore' has no attribute {name!r}")
        home = "contracts.errors" if name.endswith("Error") else f"commands.{name}"
        return getattr(importlib.import_module(f"npucore.{_ELSEWHERE.get(name, home)}"), name)

    def __dir__() -> list[str]:
        return __all__
