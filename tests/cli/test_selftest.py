"""`npucore selftest`, against stand-ins for a phone, an SDK and a card."""

import json
import sys

import numpy as np
import pytest

import npucore
from npucore.commands import selftest as command
from npucore.commands.selftesting import routes
from npucore.commands.selftesting.checks import judge
from npucore.commands.selftesting.privacy import Redactor
from npucore.contracts.precision import Precision


@pytest.fixture(autouse=True)
def _no_real_phone(request):
    if not request.node.get_closest_marker("hardware"):
        if sys.platform != "linux":
            pytest.skip("the stand-ins are Linux scripts")
        request.getfixturevalue("stand_ins")


@pytest.fixture
def only_int8(monkeypatch):
    monkeypatch.setattr(routes, "_PRECISIONS", (Precision.W8A8,))


def by_place(result, route):
    return {check.executed_on: check for check in result.results if check.route == route}


@pytest.mark.slow
def test_without_hardware_it_says_what_is_absent_and_keeps_the_users_file(workspace):
    done = workspace.cli("selftest", "--backend", "ASCEND")
    assert done.returncode == 0, done.stderr
    assert "2 passed, 0 failed, 1 absent. No device was reached." in done.stdout
    assert max(map(len, done.stdout.splitlines())) <= 80
    absent, *passed = npucore.SelfTest.read(workspace.path / "npucore-selftest.json").results
    assert (absent.route, absent.status) == ("cann", "absent")
    assert "set_env.sh" in absent.detail
    assert [(c.precision, c.executed_on, c.latency) for c in passed] == [
        ("w8a8", "emulator", None),
        ("fp16", "emulator", None),
    ]
    with pytest.raises(npucore.InputError, match="npucore did not write it"):
        npucore.selftest(workspace.config())


@pytest.mark.slow
@pytest.mark.usefixtures("only_int8")
def test_a_card_is_found_and_held_to_the_emulator(stand_ins, tmp_path, monkeypatch):
    stand_ins.cann(card="Ascend310B4")
    result = npucore.selftest(tmp_path / "result.json", backends=["ascend"])
    card = by_place(result, "cann")["device"]
    assert (result.exit_code, card.status, card.target) == (0, "pass", "Ascend310B4")
    assert card.agreement_db["emulator"] > 30
    assert card.latency.source == "measured"
    assert "CANN" in card.versions

    monkeypatch.setenv("STAND_IN_ACL_FAULT", "mdl.execute_async:3")
    result = npucore.selftest(tmp_path / "result.json", backends=["ascend"])
    card = by_place(result, "cann")["device"]
    assert (result.exit_code, card.status) == (1, "fail")
    assert "execute_async gave error" in card.detail
    assert "execute_async gave error" in card.log_tail
    assert len(stand_ins.calls("atc")) == 2  # Nothing came from a cache.


@pytest.mark.slow
@pytest.mark.usefixtures("only_int8")
@pytest.mark.parametrize("is_wrong", [False, True])
def test_a_phone_passes_only_with_the_right_answers(is_wrong, stand_ins, tmp_path, monkeypatch):
    # The stand-in for a phone cannot read the real DLC that the wheel writes.
    def by_sdk(backend):
        return [route for route in routes.routes_of(backend) if route.name == "sdk"]

    monkeypatch.setattr(command, "routes_of", by_sdk)
    stand_ins.sdk("2.25.0")
    stand_ins.attach("sm8550", R5CT30ABCDE="device")
    if is_wrong:  # Each result that is pulled from the phone is a tenth too large.
        adb = stand_ins.folder / "bin/adb"
        real = adb.rename(adb.with_name("sound-adb"))
        adb.write_text(
            f"#!{sys.executable} -IS\nimport array, pathlib, subprocess, sys\n"
            f"code = subprocess.call([{str(real)!r}, *sys.argv[1:]])\n"
            "for file in pathlib.Path(sys.argv[-1]).rglob('*.raw') if 'pull' in sys.argv else ():\n"
            "    values = array.array('f', file.read_bytes())\n"
            "    file.write_bytes(array.array('f', [1.1 * value for value in values]))\n"
            "sys.exit(code)\n"
        )
        adb.chmod(0o755)
    result = npucore.selftest(tmp_path / "result.json", backends=["snpe"])
    places = by_place(result, "sdk")
    assert {place: check.status for place, check in places.items()} == {
        "device": "fail" if is_wrong else "pass",
        "vendor_simulator": "pass",
        "emulator": "pass",
    }
    assert (result.exit_code, places["device"].target) == (int(is_wrong), "sm8550")
    assert places["device"].agreement_db.keys() == {"float", "vendor_simulator", "emulator"}
    assert ("outputs are wrong" in places["device"].detail) == is_wrong
    text = (tmp_path / "result.json").read_text()
    assert json.loads(text) == result.model_dump(mode="json")
    assert "R5CT30ABCDE" not in text
    assert str(tmp_path) not in text


def test_a_device_fails_if_it_is_clearly_worse_than_its_models():
    generator = np.random.default_rng(0)
    exact = generator.normal(size=2000).astype(np.float32)

    def fault(device_db, **models_db):
        outputs = {"float": exact}
        for place, decibels in (models_db | {"device": device_db}).items():
            outputs[place] = exact + generator.normal(size=2000) * 10 ** (-decibels / 20)
        return judge("device", outputs)[1]

    assert fault(32, emulator=35) is None
    assert fault(50, emulator=70) is None
    assert "where the emulator has 3" in fault(26, emulator=35)
    assert "where the vendor simulator has" in fault(35, vendor_simulator=65)
    assert "25 is the least" in fault(10, emulator=10)
    assert "NaN" in fault(np.nan, emulator=35)


def test_names_folders_and_serials_are_taken_out(stand_ins, monkeypatch):
    stand_ins.attach(ZYPHONE="unauthorized")
    monkeypatch.setenv("HOME", "/data/staff/ann lee")
    monkeypatch.setenv("LOGNAME", "ann")
    monkeypatch.setattr("platform.node", lambda: "lab7.example.org")
    redactor = Redactor()
    for text, expected in {
        'File "/data/staff/ann lee/Secret plan/a.py", line 3': 'File "<home>/a.py", line 3',
        "in /home/bob/sdk/lib/libA.so: /Users/eve": "in <home>/libA.so: <home>",
        r"C:\\Users\\Bob Ray\\sdk\\a.dll": r"<home>\\a.dll",
        "ann@lab7 cannot plan; /opt/ann_sdk": "<user>@<host> cannot plan; /opt/<user>_sdk",
        "device ZYPHONE (serial 9A1X) 10.0.0.7:5555": "device <serial> (serial <serial>) <address>",
        "SDK 2.25.0.240728 in /opt/sdk has no serial or name": None,
    }.items():
        assert redactor.text(text) == (expected or text)
    monkeypatch.setenv("LOGNAME", "root")
    assert Redactor().text("Set SNPE_ROOT.") == "Set SNPE_ROOT."


@pytest.mark.hardware
def test_every_route_of_this_machine_passes_and_one_is_a_device(tmp_path):
    checks = npucore.selftest(tmp_path / "result.json").results
    assert [check for check in checks if check.status == "fail"] == []
    assert ("device", "pass") in {(check.executed_on, check.status) for check in checks}
