"""The commands share one path through a row, so they must agree with each other."""

import subprocess
import sys

import numpy as np
import pytest
import yaml
from PIL import Image

import npucore
from support.models import parse
from support.pictures import noise
from support.planted import PLAIN

EASY_GATE = {"min_sqnr_db": 5}


def offset_model():
    """Adding 40 and taking it away again costs 20 dB in 8 bits, and nothing on the CPU."""
    return parse(
        """(float[1,16] x) => (float[1,16] y) {
            [mix] m = MatMul (x, w) [squash] t = Tanh (m)
            [up] high = Add (t, offset) [down] y = Sub (high, offset) }""",
        w=(16, 16),
        offset=np.full((1, 16), 40, np.float32),
    )


def plain(workspace):
    return workspace.config(gates=EASY_GATE)


def cut(workspace):
    row = {"backend": "ort", "cuts": ["squash"]}
    return workspace.use(offset_model()).config(row, quantization=PLAIN, gates={"min_sqnr_db": 30})


def fused(workspace):
    """A softmax of large logits has a far lower SQNR than the logits do."""
    for position in range(36):
        folder = workspace.path / ("calibration" if position < 24 else "evaluation")
        folder.mkdir(exist_ok=True)
        Image.fromarray(noise(8, 8, position)).save(folder / f"{position}.png")
    return workspace.config(
        {"backend": "ort", "fuse": "auto"},
        calibration="calibration",
        evaluation="evaluation",
        preprocess=[{"frame_size": 8}, {"normalize": {"mean": 128, "std": 128}}],
        postprocess=["softmax"],
        gates=EASY_GATE,
    )


def held_out(workspace):
    return workspace.config(evaluation=None, gates=EASY_GATE)


CONFIGS = pytest.mark.parametrize("write_config", [plain, cut, fused, held_out])


def files_in(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*.*")}


@pytest.mark.slow
@CONFIGS
def test_compare_diagnose_and_tune_measure_the_same_row(write_config, workspace):
    config = write_config(workspace)
    (compared,) = npucore.compare(config, workspace.out).results
    (diagnosed,) = npucore.diagnose(config, workspace.out, samples=12).results
    (tuned,) = npucore.tune(config, workspace.out).results
    decibels = compared.metrics["sqnr_db"]

    assert diagnosed.gates == compared.gates
    assert diagnosed.stages[-1].sqnr_db == pytest.approx(decibels, abs=0.01)
    assert diagnosed.stages[-2].sqnr_db == pytest.approx(decibels, abs=1)

    assert tuned.chosen.kind == "start"
    # tune searches on one half of the samples and confirms on the other.
    halves = [tuned.chosen.metrics["sqnr_db"], tuned.confirmed.metrics["sqnr_db"]]
    assert min(halves) - 1 < decibels < max(halves) + 1
    assert np.mean(halves) == pytest.approx(decibels, abs=1)
    for field in ("quantizer", "artifact_bytes", "versions", "costs", "placement", "precisions"):
        assert getattr(tuned.confirmed, field) == getattr(compared, field), field


@pytest.mark.slow
@CONFIGS
def test_build_ships_the_bytes_that_compare_measured(write_config, workspace, monkeypatch):
    config = write_config(workspace)
    npucore.compare(config, workspace.path / "compared")
    monkeypatch.setenv("NPUCORE_CACHE_DIR", str(workspace.path / "another cache"))
    (built,) = npucore.build(config, workspace.path / "built").results
    assert not built.cached
    assert files_in(workspace.path / "built/ort") == files_in(workspace.path / "compared/ort")


@pytest.mark.slow
def test_a_tuned_config_builds_the_bundle_that_tune_confirmed(workspace):
    config = workspace.use(offset_model()).config(evaluation=None, gates={"min_sqnr_db": 30})
    (tuned,) = npucore.tune(config, workspace.out).results
    assert tuned.chosen.kind != "start"
    (built,) = npucore.build(workspace.out / "tuned.yaml", workspace.path / "built").results
    assert built.cached


@pytest.mark.slow
def test_a_tuned_config_passes_on_the_samples_that_compare_uses(workspace):
    workspace.use(parse("(float[1,16] x) => (float[1,16] y) { y = MatMul (x, w) }", w=(16, 16)))
    # `compare` takes only the first sample, which is too faint for 8 bits. The others hide that.
    workspace.evaluation["x"][0] *= 0.02
    np.savez(workspace.path / "evaluation.npz", **workspace.evaluation)
    row = {"backend": "ort", "samples": 1, "quantization": {"precision": "w8a8"}}
    config = workspace.config(row, gates={"min_sqnr_db": 30})
    assert npucore.compare(config, workspace.out).exit_code == 1
    (tuned,) = npucore.tune(config, workspace.out).results
    assert "as a bundle, the gate min_sqnr_db" in tuned.trials[0].rejected
    assert npucore.compare(workspace.out / "tuned.yaml", workspace.out).exit_code == 0


def test_build_says_that_it_held_samples_out(workspace):
    (note,) = npucore.build(held_out(workspace), workspace.out).notes
    assert "9 calibration samples were held out, and 39 calibrate" in note


def test_check_and_build_leave_the_same_nodes_to_the_cpu(workspace):
    config = cut(workspace)
    (checked,) = npucore.check(config).results
    (built,) = npucore.build(config, workspace.out).results
    assert built.placement.fallback == ("up", "down")
    assert checked.warnings == built.warnings


@pytest.mark.slow
@pytest.mark.parametrize(
    "gates",
    [
        {"min_worst_slice_sqnr_db": 90},
        {"min_cosine": 0.99999999},
        {"max_drop": {"top1": -1}},
        {"max_latency_ms": 1e-9},
    ],
)
def test_diagnose_names_every_kind_of_gate_that_compare_fails(gates, workspace):
    np.save(workspace.path / "labels.npy", np.zeros(12, int))
    evaluation = {"path": "evaluation.npz", "labels": "labels.npy"}
    config = workspace.config(
        evaluation=evaluation, gates=gates, quantization={"precision": "w8a8"}
    )
    report = npucore.compare(config, workspace.out)
    (diagnosed,) = npucore.diagnose(config, workspace.out).results
    assert report.exit_code == 1
    assert "No fault found" not in " ".join(diagnosed.summary)
    assert diagnosed.alarms[-1].cause == "gate"
    assert report.results[0].gates[0].gate in diagnosed.alarms[-1].text


@pytest.mark.parametrize("name", ["label", "classes", "scores", "boxes"])
def test_the_name_of_an_output_changes_no_metric(name, workspace):
    text = f"""(float[1,16] x) => (float[1,10] logits, int64[1] {name}) {{
        logits = MatMul (x, w) {name} = ArgMax <axis = 1, keepdims = 0> (logits) }}"""
    workspace.use(parse(text, w=(16, 10)))
    second_best = np.argsort(workspace.expected()["logits"][:, 0])[:, -2]
    np.save(workspace.path / "labels.npy", second_best)
    config = workspace.config(
        evaluation={"path": "evaluation.npz", "labels": "labels.npy"},
        quantization={"precision": "fp32"},
        gates={"max_drop": {"top5": 1}},
    )
    report = npucore.compare(config, workspace.out)
    assert report.results[0].metrics["top1"] == 0
    assert report.results[0].metrics["top5"] == 100
    assert [gate.passed for gate in report.results[0].gates] == [True]


@pytest.mark.slow
def test_an_application_of_one_model_scores_as_the_model_does(workspace):
    (compared,) = npucore.compare(workspace.config(), workspace.out).results
    entry = {"model": "model.onnx", "calibration": "calibration.npz", "backend": "ort"}
    entry["evaluation"] = "evaluation.npz"
    config = workspace.path / "models.yaml"
    config.write_text(yaml.safe_dump({"models": {"only": entry}}))

    def application(models, image):
        return models["only"].run({"image": image})

    cases = list(workspace.evaluation["image"])
    (alone,) = npucore.compare_models(config, application, cases, workspace.path / "app").results
    assert alone.metrics == pytest.approx({name: compared.metrics[name] for name in alone.metrics})
    assert alone.metrics.keys() >= {"sqnr_db", "cosine", "worst_slice_sqnr_db"}
    assert files_in(workspace.path / "app/only") == files_in(workspace.out / "ort")


def run(bundle, **choices):
    npucore.run(bundle, [{"image": np.zeros((1, 3, 8, 8), np.float32)}], **choices)


@pytest.mark.slow
@pytest.mark.parametrize("command", [run, npucore.bench, npucore.open_bundle])
def test_a_bundle_refuses_the_options_and_targets_that_a_config_does(command, workspace):
    row = {"backend": "qnn", "target": "sm8650", "options": {"toolchain": "script"}}
    npucore.build(workspace.config(row, quantization={"precision": "fp16"}), workspace.out)
    for choice in (
        {"options": {"toolchain": "script", "runtime": "aip"}},
        {"options": {"toolchain": "script", "vtcm_mb": 999}},
        {"target": "no-such-chip"},
    ):
        with pytest.raises(npucore.InputError) as by_config:
            npucore.check(workspace.config(row | choice))
        with pytest.raises(npucore.InputError) as at_run_time:
            command(workspace.out / "qnn", **choice)
        assert str(at_run_time.value) in str(by_config.value)
    with pytest.raises(npucore.InputError, match="is for sm8650, not sm8550"):
        command(workspace.out / "qnn", target="sm8550")


@pytest.mark.slow
def test_an_application_loads_nothing_that_builds(workspace):
    npucore.build(workspace.config(), workspace.out)
    program = "import sys, npucore; npucore.open_bundle(sys.argv[1]).close(); print(*sys.modules)"
    command = [sys.executable, "-c", program, workspace.out / "ort"]
    modules = set(subprocess.check_output(command, text=True).split())
    assert "npucore.runtime.loaded_bundle" in modules
    unwanted = {"building", "project", "evaluation", "commands", "report", "quant.engine"}
    assert not modules & {"onnx", "onnx_ir", *(f"npucore.{name}" for name in unwanted)}
