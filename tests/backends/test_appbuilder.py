"""Context binaries through a stand-in for qai_appbuilder."""

import os
import subprocess
import sys

import numpy as np
import pytest

import npucore
from npucore_qualcomm.native import appbuilder, c_api, provider
from npucore_qualcomm.target import host
from support.models import awkward_model, rows_of
from support.stand_ins import HERE

pytestmark = pytest.mark.usefixtures("qualcomm")
NAMED = {"toolchain": "appbuilder"}


@pytest.mark.slow
def test_it_gives_what_the_wheel_gives(workspace, monkeypatch):
    npucore.build(workspace.use(awkward_model()).config("qnn"), workspace.out)
    bundle, sample = workspace.out / "qnn", rows_of(workspace.evaluation)[0]
    with npucore.open_bundle(bundle) as model:
        expected = model.run(sample)
    with pytest.raises(npucore.UnavailableError, match="pip install qai-appbuilder"):
        npucore.open_bundle(bundle, options=NAMED)

    monkeypatch.syspath_prepend(HERE / "appbuilder")
    for version in ("2.46.0", "2.51.40"):
        monkeypatch.setenv("STAND_IN_APPBUILDER", version)
        sys.modules.pop("qai_appbuilder", None)
        appbuilder._library.cache_clear()
        with (
            npucore.open_bundle(bundle, options=NAMED) as model,
            npucore.open_bundle(bundle, options=NAMED | {"performance_mode": "balanced"}) as second,
        ):
            assert (
                model.execution.description
                == f"qai_appbuilder {version} on Qualcomm's HTP simulator"
            )
            assert "has no balanced mode" in second.execution.warnings[0]
            for name, array in model.run(sample).items():
                np.testing.assert_allclose(array, expected[name], atol=1e-5)

    # A Snapdragon that has only this library uses it unasked, also to look into a file.
    (binary,) = bundle.glob("*.bin")
    facts = c_api.describe_binary(binary).graphs[0]
    monkeypatch.setattr(provider, "is_installed", lambda: False)
    monkeypatch.setattr(host, "is_snapdragon", lambda: True)
    monkeypatch.setattr(host, "own_chip", lambda _: "sc8380xp")
    with pytest.raises(npucore.UnavailableError, match="this host is a sc8380xp, not a sm8650"):
        npucore.open_bundle(bundle, options=NAMED)
    monkeypatch.setattr(host, "own_chip", lambda _: "sm8650")
    with npucore.open_bundle(bundle) as model:
        assert (model.execution.executed_on, model.execution.description[:3]) == ("device", "qai")
    graph = appbuilder.describe_binary(binary).graphs[0]
    assert [t.spec for t in graph.inputs] == [t.spec for t in facts.inputs]
    (damaged := workspace.path / "damaged.bin").write_bytes(binary.read_bytes()[:64])
    with pytest.raises(npucore.BackendError, match=r"cannot load damaged\.bin"):
        appbuilder.describe_binary(damaged)
    del sys.modules["qai_appbuilder"]
    appbuilder._library.cache_clear()


def test_its_look_alike_does_not_replace_onnxruntime():
    code = "from npucore_qualcomm.native import appbuilder; appbuilder._library()\n"
    code += "import onnxruntime; onnxruntime.SessionOptions().add_session_config_entry('a', 'b')"
    path = os.pathsep.join([str(HERE / "appbuilder"), *sys.path])
    settings = {"PYTHONPATH": path, "STAND_IN_APPBUILDER": "2.51.40"}
    subprocess.run([sys.executable, "-c", code], env=os.environ | settings, check=True)
