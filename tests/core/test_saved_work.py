"""Commands skip work that they do not need."""

import subprocess
import sys

import npucore
from npucore.host.worker import Worker
from npucore.runtime.workers import client
from support.models import parse


def test_estimate_stores_no_weights(workspace, cache_folder, qualcomm):
    text = "(float[1,512] x) => (float[1,512] y) { y = MatMul (x, w) }"
    workspace.use(parse(text, w=(512, 512)))
    config = workspace.config("qnn", quantization={"precision": "w8a8"})
    assert npucore.estimate(config).results[0].error is None
    assert sum(file.stat().st_size for file in cache_folder.rglob("*")) < 512 * 512


def test_sympy_loads_only_when_it_is_used():
    program = """
import sys
from npucore.host.slow_imports import defer_sympy
defer_sympy()
import onnx_ir
assert "sympy.core" not in sys.modules
assert (onnx_ir.SymbolicDim("n") + 1).evaluate({"n": 2}) == 3
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_a_rows_runs_share_a_worker_which_ends_with_the_command(workspace, monkeypatch):
    started, start = [], Worker.__init__

    def counted(self, *arguments, **keys):
        start(self, *arguments, **keys)
        started.append(self)

    monkeypatch.setattr(Worker, "__init__", counted)
    config = workspace.config("ort", quantization={"precision": "w8a8"})
    npucore.compare(config, workspace.out)
    assert not any(worker.folder.exists() for worker in started)
    with_reuse = len(started)
    monkeypatch.setattr(client, "_MOST_BYTES_KEPT", 0)
    monkeypatch.setenv("NPUCORE_CACHE_DIR", str(workspace.path / "another cache"))
    npucore.compare(config, workspace.out)
    assert 0 < with_reuse < len(started) - with_reuse
