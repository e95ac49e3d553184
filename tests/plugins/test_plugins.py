import json
from pathlib import Path

import pytest

import npucore

pytestmark = pytest.mark.usefixtures("faulty_plugins")


def faulty(fault, **keys):
    return {"backend": "faulty", "name": fault, "options": {"fault": fault}, **keys}


@pytest.mark.slow
def test_each_kind_of_fault_is_one_failed_row(workspace):
    expected = {
        "crash": ("failed", "compile", "SIGSEGV"),
        "raise": ("failed", "compile", "the compiler gave up"),
        "no_node": ("failed", "compile", "took no node"),
        "transpose": ("failed", "run", "float32 [10, 1], but the model has float32 [1, 10]"),
        "nan": ("failed", "verify", "NaN"),
        "exit": ("failed", "run", "exit code 7"),
        "substitute": ("failed", "run", "asked to execute on device, but it chose emulator"),
        "missing": ("unavailable", "setup", "Get it from Acme"),
        "unimportable": ("failed", "setup", "no_such_module"),
    }
    rows = [faulty(fault) for fault in list(expected)[:6]]
    rows += [faulty("substitute", execute_on="device"), "missing", "unimportable", faulty("none")]
    report = npucore.compare(workspace.config(*rows), workspace.out)

    *failed, sound = report.results
    for row, (status, stage, words) in zip(failed, expected.values(), strict=True):
        assert (row.status, row.stage) == (status, stage)
        assert words in row.error
    assert "native chatter" in Path(failed[0].log).read_text()
    assert not (workspace.out / "crash").exists()
    assert (sound.status, sound.samples, sound.latency) == ("ok", 12, None)
    assert report.exit_code == 3
    assert "<b>the compiler" not in (workspace.out / "report.html").read_text()
    assert not Path("litter.txt").exists()


def test_a_broken_plugin_is_listed_with_its_cause_and_harms_no_other():
    statuses = {status.name: status for status in npucore.backends().backends}
    assert statuses["ort"].usable
    assert "no_such_module" in statuses["unimportable"].problem
    assert "api_version 0" in statuses["outdated"].problem
    assert 'Did you mean "npucore_compiler"' in statuses["misspelt"].problem
    assert 'several plugins are named "twice"' in statuses["twice"].problem
    extensions = {status.name: status for status in npucore.backends().extensions}
    assert extensions["tools"].usable
    assert "no_such_module" in extensions["broken"].problem


@pytest.mark.parametrize(("extensions", "executed_on"), [([], "host"), (["emulate"], "emulator")])
def test_an_extension_replaces_a_stage_only_when_named(extensions, executed_on, workspace):
    report = npucore.compare(workspace.config(extensions=extensions), workspace.out)
    assert report.results[0].executed_on == executed_on


@pytest.mark.slow
def test_an_extension_adds_a_pass_and_a_metric_and_its_bundle_does_not_need_it(workspace):
    (plain,) = npucore.compare(workspace.config(), workspace.out).results
    (row,) = npucore.compare(workspace.config(extensions="tools"), workspace.out).results
    assert "max_error" not in plain.metrics
    assert 0 < row.metrics["max_error"] < 1
    assert "LeakyRelu" in npucore.inspect(workspace.out / "ort").operators
    assert json.loads((workspace.out / "ort/manifest.json").read_text())["extensions"] == {}
    with pytest.raises(npucore.InputError, match=r"changed output.*without the extensions"):
        npucore.check(workspace.config(extensions={"tools": {"replacement": "HardSigmoid"}}))
    with pytest.raises(npucore.InputError, match=r'extensions\.tools.*"replacement"'):
        npucore.check(workspace.config(extensions={"tools": {"replacment": "Elu"}}))


@pytest.mark.parametrize("operator", ["Tanh", "Sigmoid"])
def test_an_importer_is_checked_against_its_own_model(operator, workspace):
    text = f"g (float[1,3,8,8] x) => (float[1,3,8,8] y) {{ y = {operator} (x) }}"
    (workspace.path / "a.onnxtxt").write_text(f'<ir_version: 10, opset_import: ["" : 17]> {text}')
    config = workspace.config(
        model="a.onnxtxt", calibration=None, evaluation=None, extensions="tools"
    )
    if operator == "Tanh":
        assert npucore.check(config).notes[0].startswith("Imported from ONNX text")
    else:
        with pytest.raises(npucore.InputError, match='output "y" agrees with the original to only'):
            npucore.check(config)


@pytest.mark.parametrize(("file", "extra"), [("a.pt2", "torch"), ("a.tflite", "tensorflow")])
def test_a_missing_framework_names_its_extra(file, extra, workspace, monkeypatch):
    for module in ("torch", "tf2onnx"):
        (workspace.path / f"{module}.py").write_text("raise ImportError('not installed')")
    monkeypatch.syspath_prepend(workspace.path)
    (workspace.path / file).touch()
    with pytest.raises(npucore.InputError, match=rf'pip install "\.\[{extra}\]"'):
        npucore.check(workspace.config(model=file))
