import os
import sys
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import pytest
from hypothesis import settings

from support import launching
from support.stand_ins import StandIns
from support.workspace import Workspace, require_qualcomm, skip_unless

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True, scope="session")
def _fork_server():
    with launching.fork_server():
        yield


@pytest.fixture(autouse=True)
def _fresh_interpreters_if_marked(request, monkeypatch):
    if any(map(request.node.get_closest_marker, ["fresh_interpreters", "hardware"])):
        launching.use_fresh_interpreters(monkeypatch)


@pytest.fixture(autouse=True)
def cache_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("NPUCORE_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("COLUMNS", "80")
    return tmp_path / "cache"


@pytest.fixture(autouse=True)
def _no_sdk_of_the_developers(request, monkeypatch, tmp_path):
    if not request.node.get_closest_marker("hardware"):
        monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
        monkeypatch.delenv("NPUCORE_RKNN_PYTHON", raising=False)
        qualcomm = ("QAIRT_SDK_ROOT", "QNN_SDK_ROOT", "SNPE_ROOT", "ANDROID_SERIAL")
        for name in (*qualcomm, "ASCEND_HOME_PATH", "ASCEND_TOOLKIT_HOME"):
            monkeypatch.delenv(name, raising=False)


@pytest.fixture
def stand_ins(tmp_path, monkeypatch):
    if sys.platform == "win32":
        pytest.skip("the stand-ins for vendors' tools and for the phone need #! scripts and sh")
    return StandIns(tmp_path / "vendor", monkeypatch)


@pytest.fixture
def workspace(tmp_path):
    return Workspace(tmp_path / "my models é")


@pytest.fixture
def faulty_plugins(monkeypatch):
    folder = Path(__file__).parent / "support" / "plugins"
    monkeypatch.syspath_prepend(folder)
    monkeypatch.setenv("PYTHONPATH", str(folder), prepend=os.pathsep)


@pytest.fixture
def qualcomm():
    require_qualcomm()


@pytest.fixture
def real_data():
    folder = Path(os.environ.get("NPUCORE_TEST_DATA", "unset")).absolute()
    skip_unless((folder / "models").is_dir(), "set NPUCORE_TEST_DATA to the real models and images")
    return folder
