import json

import numpy as np
import pytest

import npucore
from support.models import sqnr


@pytest.fixture
def labelled(workspace):
    """Labels on which the reference is right for exactly the even samples."""
    scores = workspace.expected()["logits"][:, 0]
    labels = np.where(np.arange(12) % 2, scores.argmin(1), scores.argmax(1))
    np.save(workspace.path / "labels.npy", labels)
    return {"path": "evaluation.npz", "labels": "labels.npy"}


@pytest.mark.slow
def test_figures_are_those_of_the_bundle_on_the_rows_own_samples(workspace, labelled):
    rows = ["ort", {"backend": "ort", "name": "half", "samples": 6}]
    npucore.compare(workspace.config(*rows, evaluation=labelled), workspace.out)
    report = json.loads((workspace.out / "report.json").read_text())
    whole, half = report["results"]

    expected = workspace.expected()["logits"]
    actual = npucore.run(workspace.out / "ort", workspace.path / "evaluation.npz").arrays["logits"]
    assert whole["metrics"]["sqnr_db"] == pytest.approx(sqnr(expected, actual), abs=0.01)
    assert half["metrics"]["sqnr_db"] == pytest.approx(sqnr(expected[::2], actual[::2]), abs=0.01)
    assert report["reference"]["metrics"]["top1"] == whole["drops"]["top1"]["reference"] == 50
    assert (half["samples"], half["drops"]["top1"]["reference"]) == (6, 100)
    latency = whole["latency"]
    assert (whole["executed_on"], whole["processor"]) == ("host", "cpu")
    assert (latency["source"], latency["runs"]) == ("measured", 5)
    assert 0 < latency["p50_ms"] <= latency["p90_ms"] <= latency["p99_ms"]
    assert whole["artifact_bytes"] == (workspace.out / "ort" / "model.onnx").stat().st_size


def test_gates_set_the_exit_code(workspace, labelled):
    def gated(**gates):
        config = workspace.config(
            evaluation=labelled, gates=gates, quantization={"precision": "w8a8"}
        )
        return npucore.compare(config, workspace.out)

    lenient = gated(min_sqnr_db=20, min_cosine=0.9, max_drop={"top1": 10}, max_latency_ms=1e4)
    assert lenient.exit_code == 0
    assert lenient.results[0].fitness.verdict == "doubtful"
    assert "gate max_drop.top1, but it would take" in lenient.results[0].fitness.reason
    strict = gated(min_sqnr_db=90, min_cosine=0.9, max_drop={"top1": -50})
    assert strict.exit_code == 1
    assert [gate.passed for gate in strict.results[0].gates] == [False, True, False]


def test_a_task_metric_without_labels_is_refused(workspace):
    with pytest.raises(npucore.InputError, match=r"top1 needs labels\. Set evaluation\.labels"):
        npucore.compare(workspace.config(gates={"max_drop": {"top1": 1}}), workspace.out)


@pytest.mark.slow
def test_a_baseline_shows_what_changed(workspace):
    npucore.compare(workspace.config("ort", {"backend": "ort", "name": "gone"}), workspace.out)
    path = workspace.out / "report.json"
    old = json.loads(path.read_text())
    old["results"][0]["versions"]["onnxruntime"] = "1.0"
    path.write_text(json.dumps(old))

    config = workspace.config(quantization={"precision": "w8a16"})
    report = npucore.compare(config, workspace.out, baseline=path)
    changes = {(change.row, change.what): change for change in report.baseline.changes}
    assert changes["ort", "sqnr_db"].after > changes["ort", "sqnr_db"].before
    assert changes["ort", "onnxruntime version"].before == "1.0"
    assert changes["gone", "status"].after == "absent"
    assert (None, "model") not in changes
    with pytest.raises(npucore.InputError, match="not a comparison report"):
        npucore.compare(config, workspace.out, baseline=workspace.out / "ort" / "manifest.json")
