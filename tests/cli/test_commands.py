import json
import subprocess
import sys

import numpy as np
import onnx
import pytest
import yaml
from PIL import Image

import npucore
from support.models import parse


def imported_by(*arguments, cwd):
    command = [sys.executable, "-X", "importtime", "-m", "npucore", *map(str, arguments)]
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True, check=True)
    return {line.rpartition("|")[2].strip().partition(".")[0] for line in done.stderr.splitlines()}


@pytest.mark.slow
def test_help_and_a_cached_build_load_neither_onnx_nor_onnxruntime(workspace):
    npucore.build(config := workspace.config(), workspace.out)
    for arguments in (["--help"], ["build", config, "--out", "out"]):
        modules = imported_by(*arguments, cwd=workspace.path)
        assert "typer" in modules
        assert not modules & {"onnx", "onnxruntime"}


@pytest.mark.slow
def test_the_demo_fits_80_columns(workspace):
    done = workspace.cli("demo", "--out", "demo")
    assert done.returncode == 0, done.stderr
    assert max(map(len, done.stdout.splitlines())) <= 80
    report = json.loads((workspace.path / "demo" / "report.json").read_text())
    assert report["reference"]["metrics"]["top1"] > 95
    assert [row["name"] for row in report["results"]] == [
        status.name for status in npucore.backends().backends if status.usable
    ]
    assert all(row["metrics"]["sqnr_db"] > 25 for row in report["results"])


@pytest.mark.slow
@pytest.mark.usefixtures("faulty_plugins")
def test_json_is_alone_on_stdout_and_other_rows_are_still_written(workspace):
    done = workspace.cli("compare", workspace.config("faulty", "missing"), "--out", "out", "--json")
    assert done.returncode == 3
    assert json.loads(done.stdout) == json.loads((workspace.out / "report.json").read_text())
    assert [row["status"] for row in json.loads(done.stdout)["results"]] == ["ok", "unavailable"]


@pytest.mark.slow
def test_a_failed_gate_exits_1_and_says_which(workspace):
    config = workspace.config(gates={"min_sqnr_db": 99}, quantization={"precision": "w8a8"})
    done = workspace.cli("compare", config, "--out", "out")
    assert done.returncode == 1
    assert "gate min_sqnr_db is 99, but the row has" in " ".join(done.stdout.split())


def test_a_corrupt_model_exits_2_with_a_traceback_only_on_request(workspace):
    config, model = workspace.config(), workspace.path / "model.onnx"
    model.write_bytes(model.read_bytes()[:300])
    done = workspace.cli("check", config)
    assert done.returncode == 2
    assert "model.onnx: not an ONNX model, or damaged" in done.stderr
    assert "Traceback" not in done.stderr
    assert "Traceback" in workspace.cli("check", config, "--debug").stderr


@pytest.mark.slow
def test_from_init_to_run_on_a_folder_of_images(workspace):
    assert workspace.cli("init", "model.onnx").returncode == 0
    config = workspace.path / "npucore.yaml"
    config.write_text(yaml.safe_dump(yaml.safe_load(config.read_text()) | {"backends": ["ort"]}))
    assert "calibration does not exist yet" in npucore.check(config).notes[0]

    (workspace.path / "calibration").mkdir()
    for index, pixels in enumerate(
        np.random.default_rng(0).integers(0, 256, (5, 9, 12, 3), np.uint8)
    ):
        Image.fromarray(pixels).save(workspace.path / "calibration" / f"{index}.png")
    assert "Wrote out" in workspace.cli("build", config, "--out", "out").stdout
    done = workspace.cli("run", "out/ort", "--input", "calibration", "--output", "y.npz")
    assert "Ran 5 samples on host" in done.stdout
    assert np.load(workspace.path / "y.npz")["logits"].shape == (5, 1, 10)
    assert "precisions: w8a8 5" in workspace.cli("inspect", "out/ort").stdout


def test_init_quotes_odd_names_and_asks_for_dynamic_shapes(workspace):
    model = parse('(int64[B,T] "ids: #0") => (int64[B,T] y) { y = Neg ("ids: #0") }')
    onnx.save(model, path := workspace.path / "it's: #1.onnx")
    written = yaml.safe_load(npucore.init(path, workspace.path / "a" / "c.yaml").config.read_text())
    assert (written["model"], written["shapes"]) == ("../it's: #1.onnx", {"ids: #0": [1, 128]})


def test_inspect_counts_parameters_and_macs(workspace):
    found = npucore.inspect(workspace.path / "model.onnx")
    assert found.parameters == 8 * 27 + 8 + 1280 + 10
    assert found.macs == 8 * 64 * 27 + 1280
    assert found.operators["Conv"] == 1
