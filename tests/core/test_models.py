"""Applications of several models."""

import json

import numpy as np
import onnx
import pytest
import yaml

import npucore
from support.models import parse
from support.variants import line_config, line_of

STEPS = 3
LOUD = np.diag([300, *[1] * 7]).astype(np.float32)


def application(models, seed):
    """`step` runs in a loop, and `head` hides a quiet signal beside a loud one."""
    state = np.random.default_rng(seed).normal(size=(1, 8))
    for _ in range(STEPS):
        state = models["step"].run({"x": state})["y"]
    return models["head"].run({"x": state})["y"][:, 1:]


@pytest.fixture
def write(workspace):
    text = "(float[1,8] x) => (float[1,8] y) { y = MatMul (x, w) }"
    onnx.save(parse(text, w=(8, 8)), workspace.path / "step.onnx")
    onnx.save(parse(text, w=LOUD), workspace.path / "head.onnx")

    def write(step=(), head=(), **keys):
        models = {
            name: entry
            if isinstance(entry, str)
            else {"model": f"{name}.onnx", "backend": "ort"} | dict(entry)
            for name, entry in (("step", step), ("head", head))
        }
        path = workspace.path / "models.yaml"
        path.write_text(yaml.safe_dump({"models": models, "calibration": "recorded"} | keys))
        return path

    return write


@pytest.mark.slow
def test_record_compare_and_ship(write, workspace):
    config = write(quantization={"precision": "w8a8", "algorithms": [], "per_channel": False})
    with pytest.raises(npucore.InputError, match=r"models\.head: it is quantized.*npucore\.record"):
        npucore.open_models(config)
    assert npucore.record(config, application, [*range(30), 0]) == {"step": 30 * STEPS, "head": 30}
    first = np.load(workspace.path / "recorded/step/call-000000.npz")["x"]
    np.testing.assert_allclose(first, np.random.default_rng(0).normal(size=(1, 8)), rtol=1e-6)

    report = npucore.compare_models(config, application, range(100, 108), workspace.out)
    sqnr = {row.name: row.metrics["sqnr_db"] for row in report.results}
    assert sqnr["head"] < 10 < 20 < sqnr["step"] < 60
    assert report.together.metrics["sqnr_db"] < 10
    assert report.exit_code == 1
    assert report.summary[1].startswith("head: Not fit to ship.")
    assert report.summary[-2].startswith("Only head on ort (host):")
    assert json.loads((workspace.out / "models.json").read_text())["cases"] == 8
    assert "Only head" in (workspace.out / "models.html").read_text()

    built = npucore.build(config, workspace.path / "shipped")
    assert [row.cached for row in built.results] == [True, True]
    with npucore.open_models(config) as models:
        expected = application(models, 5)
        with pytest.raises(npucore.InputError, match='Did you mean "head"'):
            models["haed"]
        with pytest.raises(npucore.InputError, match=r"models\.step: shape \(3,\)"):
            models["step"].run({"x": np.zeros(3)})
    with npucore.open_models(write("shipped/step", "shipped/head")) as models:
        np.testing.assert_array_equal(application(models, 5), expected)


def test_a_build_checks_the_calibration_data_of_each_model(write, workspace):
    config = write(quantization={"precision": "w8a16"})
    npucore.record(config, application, range(8))
    (workspace.path / "recorded/head/call-9.npz.part").write_text("cut short")
    built = npucore.build(config, workspace.out)
    head, step = built.results
    assert (step.data_faults, step.fitness.verdict) == ((), "fit")
    assert "only 7 different samples" in head.data_faults[0]
    assert any(note.startswith("head: ") and "skipped 1 file" in note for note in built.notes)


def test_a_recording_replaces_only_a_recording_and_only_when_whole(write, workspace):
    config, folder = write(), workspace.path / "recorded/head"
    npucore.record(config, application, range(4))
    (folder / "notes.txt").write_text("mine")
    with pytest.raises(ValueError, match="negative"):
        npucore.record(config, application, [9, -1])
    assert len(list(folder.iterdir())) == 5
    npucore.record(config, application, [9])
    assert sorted(file.name for file in folder.iterdir()) == ["call-000000.npz", "notes.txt"]
    np.savez(folder / "call-000000.npz", x=np.ones((1, 8)))
    with pytest.raises(npucore.InputError, match="npucore did not record this"):
        npucore.record(config, application, [9])
    assert np.load(folder / "call-000000.npz")["x"].all()
    assert sorted(path.name for path in folder.parent.iterdir()) == ["head", "step"]


@pytest.mark.slow
@pytest.mark.usefixtures("faulty_plugins")
@pytest.mark.parametrize("fault", ["exit", "nan"])
def test_a_model_that_fails_is_one_row(fault, write, workspace):
    config = write(
        {"backend": "faulty", "options": {"fault": fault}}, quantization={"precision": "fp32"}
    )
    report = npucore.compare_models(config, application, [1], workspace.out)
    assert {row.name: row.status for row in report.results} == {"step": "failed", "head": "ok"}
    assert (report.exit_code, report.together.error) == (3, "step did not run.")


def test_what_would_make_the_figures_meaningless_is_said(write, workspace):
    config = write("step.onnx", quantization={"precision": "fp32"})
    with pytest.raises(npucore.InputError, match="Seed its randomness"):
        npucore.compare_models(config, application, [None], workspace.out)
    with pytest.raises(npucore.InputError, match="returned None"):
        npucore.compare_models(config, lambda models, case: None, [1], workspace.out)
    (row,) = npucore.compare_models(config, lambda models, case: case, [1], workspace.out).results
    assert "never called it" in row.warnings[-1]


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"backend": "qnm"}, r'models\.head: unknown backend "qnm". Did you mean "qnn"'),
        ({"backend": None, "target": "sm8650"}, "without a backend it stays float"),
        ({"bundle": "b", "quantization": {"precision": "w8a16"}}, "remove quantization"),
        ({"model": None}, "give a model"),
        ({"tagret": "x"}, 'Did you mean "target"'),
        ("absent.bin", r"absent\.bin does not exist"),
    ],
)
def test_a_mistake_names_its_entry(entry, message, write):
    with pytest.raises(npucore.InputError, match=message):
        npucore.open_models(write(head=entry, quantization={"precision": "fp32"}))


def test_the_two_kinds_of_config_are_told_apart(write, workspace):
    with pytest.raises(npucore.InputError, match="give one of model and models"):
        npucore.check(write(model="step.onnx"))
    with pytest.raises(npucore.InputError, match="has no models key"):
        npucore.open_models(workspace.config())
    with pytest.raises(npucore.InputError, match="cannot be a folder"):
        npucore.open_models({"models": {"../up": "a.onnx"}})


@pytest.fixture
def several(workspace):
    """A key at the top serves each model that does not set its own."""
    lines = line_config(workspace.path)
    own = {key: lines[key] for key in ("model", "variants", "calibration", "evaluation")}
    return {
        "backends": ["ort"],
        "quantization": {"precision": "w8a16"},
        "calibration": workspace.path / "calibration.npz",
        "timing": {"warmup": 0, "runs": 2},
        "models": {
            "reader": own | {"backends": ["ort", "ascend"], "quantization": {"precision": "w8a8"}},
            "cnn": {"model": workspace.path / "model.onnx", "gates": {"min_sqnr_db": 45}},
        },
    }


@pytest.mark.slow
@pytest.mark.parametrize("command", ["check", "estimate", "build", "compare", "diagnose", "tune"])
def test_every_command_takes_several_models(command, several, workspace):
    out = [] if command in {"check", "estimate"} else [workspace.out]
    result = getattr(npucore, command)(several, *out)
    assert [row.name for row in result.results] == ["reader-ort", "reader-ascend", "cnn"]
    assert result.exit_code == 0
    if command in {"build", "compare"}:
        assert [row.precision for row in result.results] == ["w8a8", "w8a8", "w8a16"]
        assert [len(row.gates) for row in result.results] == [0, 0, 1]
        with npucore.open_bundle(workspace.out / "reader-ort") as reader:
            assert len(reader.variants) == 3
    if command == "compare":
        assert [one.samples for one in result.references.values()] == [5, 9]
    if command == "tune":
        rebuilt = npucore.build(workspace.out / "tuned.yaml", workspace.path / "tuned").results
        assert [row.name for row in rebuilt] == [row.name for row in result.results]
        assert [row.metrics for row in rebuilt] == [row.confirmed.metrics for row in result.results]


@pytest.mark.slow
def test_an_application_takes_one_row_of_each_model(several):
    with pytest.raises(npucore.InputError, match=r"models\.reader: an application runs one row"):
        npucore.open_models(several)
    several["models"]["reader"]["backends"] = "ort"
    with npucore.open_models(several) as models:
        assert models["reader"].run({"x": line_of(32)})["y"].shape == (1, 16, 24)
