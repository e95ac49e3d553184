import subprocess
import sys

import pytest

import npucore
from npucore.testing.kit import CHECKS
from npucore.testing.server import KitServer
from support.tflite import require_litert
from support.workspace import rknn_python

FEATURES = ["variants", "state", "export"]
QUICK = [c for c in CHECKS if c not in {"accuracy", "truthful_check", "missing_sdk", *FEATURES}]


def statuses(fault, checks):
    result = npucore.plugin_test("nonconforming", options={"fault": fault}, checks=checks)
    return result, {(outcome.check, outcome.status) for outcome in result.results}


@pytest.mark.slow
@pytest.mark.usefixtures("faulty_plugins")
@pytest.mark.parametrize(
    ("fault", "check"),
    [
        ("sorts_names", "names_and_layouts"),
        ("channels_last", "names_and_layouts"),
        ("widens", "types"),
        ("reverses", "sample_order"),
        ("scribbles", "inputs_unchanged"),
        ("leaves_files_behind", "moved_bundle"),
        ("poses_as_npu", "executed_on"),
        ("invents_latency", "latency"),
        ("imports_blindly", "missing_sdk"),
        ("promises_too_much", "truthful_check"),
        ("reuses_buffer", "outputs_not_aliased"),
    ],
)
def test_each_fault_fails_its_own_check(fault, check):
    result, found = statuses(fault, list(dict.fromkeys([*QUICK, check])))
    failed = {name for name, status in found if status == "fail"}
    # One buffer for all results also spoils a call with several samples.
    assert failed == {check} | ({"sample_order"} if fault == "reuses_buffer" else set())
    assert result.exit_code == 1


@pytest.mark.slow
@pytest.mark.usefixtures("faulty_plugins")
def test_the_five_outcomes_stay_distinct():
    result, _ = statuses("bad_sigmoid", ["accuracy", "truthful_check"])
    assert {o.subject: o.status for o in result.results if o.status != "pass"} == {
        "Sigmoid fp32": "fail",
        "Det": "unsupported",
    }
    for fault, status, code in (("falls_back", "fell_back", 0), ("absent", "unavailable", 3)):
        result, found = statuses(fault, ["types"])
        assert (found, result.exit_code) == ({("types", status)}, code)
    assert npucore.plugin_test("unimportable").results[0].check == "loads"


@pytest.mark.slow
@pytest.mark.usefixtures("faulty_plugins")
def test_a_check_that_ran_no_case_fails():
    result, found = statuses("refuses_all", ["accuracy", "sample_order"])
    assert {name for name, status in found if status == "fail"} == {"accuracy", "sample_order"}
    assert result.exit_code == 1


@pytest.mark.slow
@pytest.mark.usefixtures("faulty_plugins")
@pytest.mark.parametrize(("fault", "status"), [("none", "pass"), ("constant", "fail")])
def test_onnx_cases_test_a_backend_that_has_only_integers(fault, status, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("NPUCORE_CACHE_DIR", str(tmp_path))  # The server changes it.
    server, options = KitServer(), {"fault": fault, "precision": "w8a8"}
    server.start({"backend": "nonconforming", "options": options}, ["w8a8"])
    found = {"Add": set(), "ArgMax": set(), "Conv": set(), "GRU": set(), "Softmax": set()}
    for subject in server.subjects("onnx_cases"):
        if (operator := subject.split()[0]) in found:
            found[operator].add(server.run("onnx_cases", subject).status)
    assert found == {name: {status} for name in found} | {"GRU": {"unsupported"}}


@pytest.mark.slow
@pytest.mark.usefixtures("faulty_plugins")
@pytest.mark.parametrize(("fault", "check"), [("sorts_names", "state"), ("constant", "variants")])
def test_a_fault_shows_with_state_and_variants(fault, check):
    assert statuses(fault, [check])[1] == {(check, "fail")}


@pytest.mark.slow
@pytest.mark.usefixtures("qualcomm")
@pytest.mark.parametrize("backend", ["ort", "qnn", "snpe", "ascend", "litert", "ethosu", "rknn"])
def test_the_built_in_backends_conform(backend, monkeypatch):
    if backend == "rknn":
        monkeypatch.setenv("NPUCORE_RKNN_PYTHON", str(rknn_python()))
    if backend in {"litert", "ethosu"}:
        require_litert("ethosu")
    # The sweep in test_htp_sweep.py already holds qnn's operators to the simulator.
    checks = [check for check in CHECKS if (backend, check) != ("qnn", "accuracy")]
    results = npucore.plugin_test(backend, checks=checks).results
    assert [o for o in results if o.status not in {"pass", "unsupported"}] == []
    refused = {"ascend": {"export"}, "ethosu": {"types"}, "rknn": {"types"}}.get(backend, set())
    assert {o.check for o in results if o.status == "pass"} == set(checks) - refused


@pytest.mark.slow
def test_a_new_plugin_installs_conforms_and_joins_every_workflow(workspace, tmp_path, monkeypatch):
    assert workspace.cli("plugin", "new", "my-npu", "--out", "mine").returncode == 0
    source, site = workspace.path / "mine", tmp_path / "site"
    assert len((source / "npucore_my_npu/__init__.py").read_text().splitlines()) < 120
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target", site, source]
    subprocess.run(pip, check=True)
    monkeypatch.setenv("PYTHONPATH", str(site))
    done = subprocess.run(
        [sys.executable, "-m", "pytest"], cwd=source, capture_output=True, text=True
    )
    assert f"{len(CHECKS)} passed" in done.stdout, done.stdout
    workspace.config("my-npu", gates={"min_sqnr_db": 60}, quantization={"precision": "w8a8"})
    codes = [
        workspace.cli(command, "config.yaml", "--out", "out").returncode
        for command in ("compare", "diagnose", "tune")
    ]
    assert codes == [1, 0, 0]
    assert "File " in workspace.cli("estimate", "config.yaml").stdout


def test_a_new_plugin_replaces_nothing(tmp_path):
    (tmp_path / "README.md").write_text("mine")
    for name, words in (
        ("acme", "README.md: already"),
        ("../x", "cannot name"),
        ("ort", "installed"),
    ):
        with pytest.raises(npucore.InputError, match=words):
            npucore.plugin_new(name, tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["README.md"]
