"""What a row does on hosts that the tests cannot run on, with stand-ins for their facts."""

import ctypes
import os
import runpy
import struct
import sys
from contextlib import ExitStack
from typing import get_args

import pytest

import npucore
from npucore.sdk import BackendError, Recipe, Row
from npucore_qualcomm import SOCS, QualcommOptions, backend
from npucore_qualcomm.native import library, power, provider
from npucore_qualcomm.sdk.installation import find_sdk
from npucore_qualcomm.sdk.systems import build_system
from npucore_qualcomm.target import host
from npucore_qualcomm.target.options import PerformanceMode

pytestmark = [
    pytest.mark.usefixtures("qualcomm"),
    pytest.mark.skipif(sys.platform != "linux", reason="the stand-ins are Linux scripts"),
]


def row(stack, target, name=None, precision="w8a8", **options):
    keys = {"options": options, "quantization": {"precision": precision}, "samples": 1}
    return {"backend": stack, "target": target, "name": name, **keys}


@pytest.mark.slow
def test_a_snapdragon_checks_builds_and_times_only_for_its_own_chip(workspace, stand_ins):
    stand_ins.host("board")
    stand_ins.sdk("2.25.0")  # Its converters are for x86, so they are not taken.
    rows = [
        row("qnn", "sm8350", "own"),
        row("qnn", "sm8650", "phone"),
        row("snpe", "sm7325", "same-hexagon"),
    ]
    own, *others = npucore.compare(workspace.config(*rows), workspace.out).results
    assert (own.error, own.executed_on, own.latency.source) == (None, "device", "measured")
    assert (own.estimate, own.warnings) == (None, ())
    assert own.costs["ddr_read_bytes"] > 0
    for other in others:
        assert (other.status, other.stage) == ("unavailable", "convert")
        assert f"this host is a sm8350, not a {other.target}" in other.error
        assert not (workspace.out / other.name / "manifest.json").exists()


@pytest.mark.slow
def test_a_snapdragon_gives_no_estimate_under_another_chips_name(workspace, stand_ins):
    stand_ins.host("board")
    chips = ("sa8797", "nearest")
    rows = [{**row("qnn", "sm8350", estimate_for=chip), "name": chip} for chip in chips]
    named, nearest = npucore.build(workspace.config(*rows, verify=False), workspace.out).results
    assert (named.error, nearest.error) == (None, None)
    assert "one for sa8797 needs an x86 host" in named.warnings[0]
    assert "needs an x86 host" in nearest.warnings[0]


@pytest.mark.slow
def test_a_bundle_from_elsewhere_runs_only_on_its_own_chip(workspace, stand_ins, monkeypatch):
    both = row("snpe", ["sm7325", "sm8350"], estimate_for="none")
    npucore.build(workspace.config(both, verify=False), workspace.out)
    stand_ins.host("board")
    with npucore.open_bundle(workspace.out / "snpe-sm7325") as model:
        assert model.execution.executed_on == "emulator"
        assert "this host is a sm8350, not a sm7325" in model.execution.warnings[0]
    with pytest.raises(npucore.UnavailableError, match="Set target: sm8350"):
        npucore.open_bundle(workspace.out / "snpe-sm7325", execute_on="device")
    with pytest.raises(npucore.UnavailableError, match="needs x86 Linux or Windows"):
        npucore.open_bundle(workspace.out / "snpe-sm8350", execute_on="vendor_simulator")

    calls, call = [], power._call
    monkeypatch.setattr(power, "_call", lambda *words: calls.append(words[1]) or call(*words))
    library.interfaces.cache_clear()
    with npucore.open_bundle(workspace.out) as model:
        assert model.execution.executed_on == "device"
        assert calls == ["createPowerConfigId", "setPowerConfig"]
    assert calls[2:] == ["destroyPowerConfigId"]
    ours = provider.library_path("QnnHtp").parent
    assert os.environ["ADSP_LIBRARY_PATH"] == f"{ours};/usr/lib/rfsa/adsp"

    def refuse(*_):
        raise BackendError("error 1")

    monkeypatch.setattr(power, "_call", refuse)
    with npucore.open_bundle(workspace.out / "snpe-sm8350") as model:
        assert "refused burst mode" in model.execution.warnings[-1]


def test_the_library_takes_every_mode_and_burst_is_the_providers(monkeypatch):
    sent, call = [], power._call

    def record(functions, name, *arguments):
        if name == "setPowerConfig":
            sent.append(struct.unpack("17I", ctypes.string_at(arguments[1][0], 68)))
        call(functions, name, *arguments)

    monkeypatch.setattr(power, "_call", record)
    for mode in get_args(PerformanceMode):
        with ExitStack() as cleanup:
            power.hold_performance_mode(mode, 73, cleanup)
    burst, polling, *others = sent
    top_corners = (1, 0xA0, 0xA0, 0xA0)
    assert (burst[0], *burst[2:]) == (1, 1, 0, 0x10, 1, 40, 0, 0, *top_corners, *top_corners)
    assert polling[:2] == (3, 9999)
    assert [vote[11] for vote in others] == [0xA0, 0x80, 0x70, 0x60, 0x50, 0x40, 0x30, 0x10]


@pytest.mark.slow
def test_an_x64_python_on_a_snapdragon_does_not_call_the_simulator_a_device(workspace, stand_ins):
    stand_ins.host("laptop with x64 Python")
    (result,) = npucore.compare(workspace.config(row("qnn", "sc8380xp")), workspace.out).results
    assert (result.verified_on, result.latency.source) == ("vendor_simulator", "predicted")
    assert "Use an ARM64 Python" in result.warnings[0]


@pytest.mark.parametrize(
    ("processor", "chip"),
    [
        ("Snapdragon(R) X Elite - X1E78100 - Qualcomm(R) Oryon(TM) CPU", "sc8380xp"),
        ("Snapdragon(R) X 10-core X1P64100 @ 3.40 GHz", "sc8380xp"),
        ("Snapdragon(R) X2 Elite Extreme - X2E96100 - Qualcomm Oryon(TM) CPU", "sc8480xp"),
        ("Snapdragon(TM) 8cx Gen 3 @ 3.0 GHz", "mine"),
        ("Snapdragon(TM) 7c @ 2.40 GHz", None),
    ],
)
def test_windows_names_the_chip(processor, chip, stand_ins, monkeypatch):
    stand_ins.host("laptop")
    monkeypatch.setattr(host, "_processor_name", lambda: processor)
    assert (
        host.own_chip({"mine": SOCS["sm8350"].model_copy(update={"product": "8cx Gen 3"})}) == chip
    )


def test_the_librarys_number_decides_and_the_systems_name_tells_twins_apart(monkeypatch):
    def require(target, named, number):
        monkeypatch.setattr(host, "own_chip", lambda _: named)
        asked = Row(backend="qnn", target=target, options=QualcommOptions(), recipe=Recipe())
        host.require_own_chip(asked, "so no.", number)

    require("qcs6490", "qcs6490", 35)
    require("qcs9075", None, 77)
    require("sm8550", "sm8550", 66)
    for facts, message in [
        (("qcs9100", "qcs9075", 77), "this host is a qcs9075"),
        (("sm8650", "sm8650", 43), "this host is a sm8550"),
        (("sm8650", None, 999), "options.socs with soc_model: 999"),
        (("sm8650", None, None), "not in the table"),
    ]:
        with pytest.raises(npucore.UnavailableError, match=message):
            require(*facts)


@pytest.mark.parametrize(
    ("name", "chip"), [("laptop", "sc8380xp"), ("board", "sm8350"), ("pc", "sm8650")]
)
def test_the_default_target_of_a_snapdragon_is_its_own_chip(name, chip, stand_ins):
    stand_ins.host(name)
    assert runpy.run_path(backend.__file__)["QualcommBackend"].default_target == chip


def test_an_op_package_on_windows_has_no_drive_ahead_of_its_colon(stand_ins):
    stand_ins.host("pc")
    assert build_system().package("C:/ops/Swirl.dll", "Provider") == "Swirl.dll:Provider"


def test_no_two_chips_share_a_linux_id():
    ids = [number for soc in SOCS.values() for number in soc.linux_ids]
    assert len(ids) == len(set(ids))


def test_a_mac_has_none_of_the_sdks_tools(stand_ins):
    stand_ins.sdk("2.25.0")
    stand_ins.host("mac")
    assert find_sdk(QualcommOptions(), "qairt-converter", "qnn-net-run") is None


@pytest.mark.slow
def test_the_classic_route_on_windows(workspace, stand_ins):
    stand_ins.sdk("2.25.0")
    stand_ins.host("pc")
    config = workspace.config(row("qnn", "sm8650", toolchain="classic"), verify=False)
    (result,) = npucore.compare(config, workspace.out).results
    assert (result.error, result.executed_on) == (None, "emulator")
    assert result.simulator.metrics["sqnr_db"] > 25
    assert stand_ins.calls("qnn-context-binary-generator")[0]["model"] == "x64/model.dll"


@pytest.mark.slow
def test_the_sdk_on_a_laptop_builds_for_any_chip_and_runs_its_own(workspace, stand_ins):
    stand_ins.sdk("2.25.0")
    stand_ins.host("laptop")
    rows = [
        row("qnn", "sc8380xp", "gpu", "fp16", runtime="gpu", toolchain="classic"),
        row("snpe", "sc8380xp", "snpe"),
        row("qnn", "sm8650", "phone"),
    ]
    gpu, snpe, phone = npucore.compare(workspace.config(*rows, verify=False), workspace.out).results
    for result in (gpu, snpe):
        assert (result.error, result.executed_on) == (None, "device")
        assert result.latency.source == "measured"
        assert result.executor.endswith("on this host's sc8380xp")
    assert (phone.executed_on, phone.latency.source) == ("emulator", "predicted")
    assert phone.simulator.metrics["sqnr_db"] > 25
    folders = {call["tool"]: call["folder"] for call in stand_ins.calls() if "folder" in call}
    assert folders["qairt-converter"] == "arm64x-windows-msvc"
    assert folders["qnn-context-binary-generator"] == "x86_64-windows-msvc"
    assert folders["snpe-net-run"] == "aarch64-windows-msvc"


@pytest.mark.slow
def test_a_board_runs_an_sdks_dlc_with_its_own_libsnpe(workspace, stand_ins):
    stand_ins.sdk("2.25.0")
    npucore.build(workspace.config(row("snpe", "sm8350"), verify=False), workspace.out)
    stand_ins.host("board")
    result = npucore.run(workspace.out / "snpe", workspace.path / "evaluation.npz")
    assert (result.executed_on, result.warnings) == ("device", ())
    assert stand_ins.calls("snpe-net-run")[0]["folder"] == "aarch64-ubuntu-gcc9.4"
