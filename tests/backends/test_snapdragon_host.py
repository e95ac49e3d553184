"""What a row says on hosts that the tests cannot run on. Only the host's facts are replaced."""

from types import SimpleNamespace

import pytest

import npucore
from npucore_qualcomm.native import provider

pytestmark = pytest.mark.usefixtures("qualcomm")


def test_the_npu_comes_first_and_nothing_stands_in_unsaid(workspace, monkeypatch):
    npucore.build(workspace.config({"backend": "qnn", "target": "sc8380xp"}), workspace.out)
    bundle, asked = workspace.out / "qnn", {}
    monkeypatch.setattr(provider, "has_simulator", lambda: False)
    opened = SimpleNamespace(get_outputs=list)
    monkeypatch.setattr(
        provider, "open_session", lambda _, options: asked.update(options) or opened
    )

    monkeypatch.setattr(provider, "host_npu", lambda: "Hexagon NPU")
    assert npucore.open_bundle(bundle).execution.executed_on == "device"
    assert asked == {"htp_performance_mode": "burst"}
    with pytest.raises(npucore.UnavailableError, match="needs x86 Linux"):
        npucore.open_bundle(bundle, execute_on="vendor_simulator")

    monkeypatch.setattr(provider, "host_npu", lambda: None)
    execution = npucore.open_bundle(bundle).execution
    assert execution.executed_on == "emulator"
    assert "stood in" in execution.warnings[0]
