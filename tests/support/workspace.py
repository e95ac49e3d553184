"""A user's folder: a model, data and a config."""

import importlib.util
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
import yaml

from support.launching import cli_command
from support.models import rows_of, run_onnx, samples_for, small_cnn

COMMAND = [sys.executable, "-m", "npucore"]


def skip_unless(present, reason):
    """CI installs everything, so there a missing piece is a failure."""
    if not present:
        (pytest.fail if os.environ.get("NPUCORE_TEST_REQUIRE_ALL") else pytest.skip)(reason)


def require_qualcomm():
    skip_unless(importlib.util.find_spec("onnxruntime_qnn"), "needs the qualcomm extra")


def rknn_python():
    python = Path(__file__).parents[2] / ".venv-rknn/bin/python"
    skip_unless(python.exists(), "needs Rockchip's toolkit: make rknn")
    return python


class Workspace:
    def __init__(self, path, model=None):
        self.path = path
        self.out = path / "out"
        path.mkdir(exist_ok=True)
        self.use(model or small_cnn())

    def use(self, model):
        self.model = model
        onnx.save(model, self.path / "model.onnx")
        self.evaluation = samples_for(model, 12, seed=1)
        np.savez(self.path / "calibration.npz", **samples_for(model, 48))
        np.savez(self.path / "evaluation.npz", **self.evaluation)
        return self

    def expected(self):
        return run_onnx(self.model, rows_of(self.evaluation))

    def config(self, *backends, **keys):
        content = {
            "model": "model.onnx",
            "calibration": "calibration.npz",
            "evaluation": "evaluation.npz",
            "backends": list(backends) or ["ort"],
            "timing": {"warmup": 1, "runs": 5},
        } | keys
        path = self.path / "config.yaml"
        path.write_text(yaml.safe_dump(content, sort_keys=False))
        return path

    def cli(self, *arguments, **options):
        command = [*cli_command(), *map(str, arguments)]
        return subprocess.run(command, cwd=self.path, capture_output=True, text=True, **options)
