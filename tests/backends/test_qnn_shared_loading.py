"""How Qualcomm's provider loads a binary of several graphs, and when it raises the clocks.

Each case has a process of its own, since the provider's pool of graphs and its log level last.
"""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import npucore
from support.exported import description_of

pytestmark = [
    pytest.mark.skipif(sys.platform != "linux", reason="only Linux shares weights"),
    pytest.mark.usefixtures("qualcomm"),
]
TESTS = Path(__file__).parents[1]
START = """
import json, sys
from pathlib import Path
import numpy as np
from npucore_qualcomm.native import provider
from npucore_qualcomm.wheel.sharing import _LoadedBinary
from support.two_graphs import SHARE, write_two_graphs
provider.start(verbose=True)
folder = Path("two")
write_two_graphs(folder)
def mark(text):
    print("mark:", text, file=sys.stderr, flush=True)
def run(session):
    mark("run")
    return session.run(None, {session.get_inputs()[0].name: np.ones((1, 4), "f4")})[0]
open_session = provider.open_session
provider.open_session = lambda path, options, config: open_session(
    path, options | {"soc_model": 57}, config=config, verbose=True
)
"""
AFTER_A_FAILURE = """
try:
    _LoadedBinary(folder, {"a": "0.onnx", "missing": "none.onnx", "b": "1.onnx"}, "default")
except Exception:
    mark("failed")
binary = _LoadedBinary(folder, {"a": "0.onnx", "b": "1.onnx"}, "burst")
np.testing.assert_allclose(run(binary.sessions["b"]), np.tanh(1), atol=1e-3)
"""
AS_EXPORTED = """
exported = json.loads(sys.argv[1])
sessions = [provider.open_session(folder / f"{n}.onnx", exported["options"], SHARE) for n in (0, 1)]
for mode in (exported["resting_mode"], *exported["momentary_modes"]):
    sessions[0].set_ep_dynamic_options({exported["dynamic_performance_option"]: mode})
"""


def events_of(script, folder, *arguments):
    """Return the script's marks, and each mode that the provider voted for, in order."""
    command = [sys.executable, "-c", START + script, *arguments]
    environment = os.environ | {"PYTHONPATH": str(TESTS)}
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-2000:]
    return re.findall(r"(?:mark|Updating htp performance mode to): (\w+)", done.stderr)


@pytest.mark.slow
def test_a_binary_loads_after_a_failure_and_its_one_vote_serves_every_graph(tmp_path):
    assert events_of(AFTER_A_FAILURE, tmp_path) == ["failed", "burst", "run"]


@pytest.mark.slow
def test_the_option_that_an_export_names_changes_the_providers_vote(tmp_path):
    npucore.export(TESTS / "release/c5bf904/split/out/qnn", tmp_path / "app")
    parts = description_of(tmp_path / "app")["builds"][0]["stages"][0]["parts"]
    (exported,) = (part["provider"] for part in parts if part["processor"] == "npu")
    events = events_of(AS_EXPORTED, tmp_path, json.dumps(exported))
    assert events == ["burst", "low_power_saver", "burst", "high_performance"]
